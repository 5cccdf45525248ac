package integration_test

import (
	"context"
	"testing"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
)

// What check asks for must be enough to consume, to dead-letter, and to be heard by the group.
func TestCheckMendsThePermissionsOfPartitions(t *testing.T) {
	s := newSite(t)
	s.cfg.Queues = []check.Queue{{Name: "q", Partitions: 2}}
	user := s.asWorker("-worker")
	s.permit(user, "^theirs$")
	mq.CallManagementAPI(t, "PUT", map[string]int{"value": 1}, "user-limits", user, "max-channels")
	s.obey(s.findings(""))
	s.finds("")

	c, err := consumer.New(t.Context(), s.dial(), consumer.Config{Queue: "q", Partitions: 2})
	s.must(err)
	s.start(c.Run, func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	s.mq.Fill(t, "q-0", 1)
	s.mq.Fill(t, "q-1", 1)
	rig.Eventually(t, "both are dead-lettered, and the member has heard itself", func() bool {
		status := c.Status()
		return s.mq.Ready(t, "q.dlq") == 2 && status.Err == nil && len(status.Group.Members) == 1
	})
	s.cfg.Queues[0].Partitions = 1
	s.finds(check.Danger, "q partitions")
}
