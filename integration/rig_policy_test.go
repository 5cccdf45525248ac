package integration_test

import (
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

func TestRigPolicyAppliesInItsVhost(t *testing.T) {
	t.Parallel()
	for name, operator := range map[string]bool{"policy": false, "operator policy": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			vhost, _ := mq.OwnVhost(t)
			mq.SetPolicy(t, vhost, rig.Policy{Pattern: ".*", Operator: operator, Definition: map[string]any{"max-length": 2}})
			own, queue := mq.InVhost(t, vhost), mq.Queue(t)
			own.Declare(t, queue, "classic", nil)
			own.Fill(t, queue, 5)
			rig.Eventually(t, "the queue is cut to its limit", func() bool { return own.Ready(t, queue) == 2 })
			if mq.Exists(t, queue) {
				t.Fatal("the queue is in the shared vhost")
			}
		})
	}
}
