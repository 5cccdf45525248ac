package integration_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/stream"
)

// policyOf returns the name of the policy that the broker applies to a queue.
func policyOf(t *testing.T, vhost, queue string) string {
	t.Helper()
	var queues []struct{ Name, Policy string }
	if err := json.Unmarshal(mq.QueryManagementAPI(t, "disable_stats=true", "queues", vhost), &queues); err != nil {
		t.Fatal(err)
	}
	return queues[slices.IndexFunc(queues, func(q struct{ Name, Policy string }) bool { return q.Name == queue })].Policy
}

// start runs a worker until the test ends.
func (s *site) start(run func(context.Context, envelope.Handler) error, h envelope.Handler) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = run(s.Context(), h)
	}()
	s.Cleanup(func() { <-done })
}

// work retries and dead-letters a message of the first queue.
func (s *site) work(conn *broker.Conn) {
	s.Helper()
	q := s.cfg.Queues[0]
	c, err := consumer.New(s.Context(), conn, consumer.Config{Queue: q.Name, QueueOptions: q.Options, Retry: every(time.Millisecond, 2)})
	s.must(err)
	var runs atomic.Int32
	s.start(c.Run, func(context.Context, *envelope.Envelope) error { runs.Add(1); return errBoom })
	s.mq.Fill(s.T, q.Name, 1)
	rig.Eventually(s, "it is retried and dead-lettered", func() bool { return runs.Load() == 2 && s.mq.Ready(s, q.Name+".dlq") == 1 })
}

// What mends the dangers must be enough to work with, and what mends the warnings enough for the rest.
func TestCheckMendsPermissions(t *testing.T) {
	s := newSite(t)
	s.must(s.mq.Channel(t).ExchangeDeclare("events", "topic", true, false, false, false, nil))
	s.cfg.Queues = []check.Queue{{Name: "q", Options: broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "events", Key: "order.#"}}}}}
	s.cfg.Streams = []check.Stream{{Name: "s", Group: "g", Options: stream.Options{Partitions: 2}}}
	user := s.asWorker("-worker")
	if dangers := s.findings(check.Danger); len(dangers) == 0 {
		t.Fatal("a user with no permissions passes")
	}
	s.permit(user, "^theirs$")
	mq.CallManagementAPI(t, "PUT", map[string]string{"exchange": "events", "write": "^w", "read": "^r"}, "topic-permissions", s.vhost, user)
	s.obey(s.findings(check.Danger))
	s.finds(check.Danger)

	conn := s.dial()
	s.work(conn)
	r, err := stream.New(t.Context(), conn, stream.Config{Stream: "s", Group: "g", Options: s.cfg.Streams[0].Options, Store: &memStore{kept: map[string]int64{}}})
	s.must(err)
	s.start(r.Run, func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	s.mq.Fill(t, "s-1", 1)
	rig.Eventually(t, "the reader has dead-lettered", func() bool { return s.mq.Ready(t, "s@g.dlq") == 1 })

	s.obey(s.findings(""))
	s.finds("")
	letters, err := dlx.New(t.Context(), s.dial(), dlx.Config{Queue: "q"})
	s.must(err)
	if n, err := letters.Purge(t.Context(), dlx.Filter{}); n != 1 || err != nil || !s.mq.Exists(t, "q.dlq.changes") {
		t.Errorf("purged %d: %v", n, err)
	}
	kept := string(mq.CallManagementAPI(t, "GET", nil, "permissions", s.vhost, user)) + string(mq.CallManagementAPI(t, "GET", nil, "topic-permissions", s.vhost, user))
	if strings.Count(kept, `"^theirs$|`) != 3 || !strings.Contains(kept, `"^w"`) || !strings.Contains(kept, `"^r|`) {
		t.Errorf("the permissions are now %s", kept)
	}
}

func TestCheckMendsLimits(t *testing.T) {
	s := newSite(t, "q")
	user := s.asWorker("worker")
	s.permit(user, ".*")
	for _, limit := range []struct {
		value int
		path  []string
	}{
		{2, []string{"vhost-limits", s.vhost, "max-queues"}}, {77, []string{"vhost-limits", s.vhost, "max-connections"}},
		{1, []string{"user-limits", user, "max-connections"}}, {2, []string{"user-limits", user, "max-channels"}},
	} {
		mq.CallManagementAPI(t, "PUT", map[string]int{"value": limit.value}, limit.path...)
	}
	s.obey(s.finds(check.Danger, "max-queues", "max-connections", "max-channels"))
	s.finds("")
	if kept := mq.CallManagementAPI(t, "GET", nil, "vhost-limits", s.vhost); !strings.Contains(string(kept), `"max-connections":77`) {
		t.Errorf("the limits are now %s", kept)
	}
	s.work(s.dial())
	rig.Eventually(t, "a second worker has no room", func() bool {
		return slices.ContainsFunc(s.findings(check.Warning), func(f check.Finding) bool { return f.Key == "max-connections" })
	})
}

// ackq names the type of each queue that it declares, so the default has no say.
func TestCheckUnderADefaultQueueType(t *testing.T) {
	for _, kind := range []string{"quorum", "stream"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t, "q", "new")
			_, err := s.mq.Channel(t).QueueDeclare("q", true, false, false, false, amqp.Table{})
			s.must(err)
			mq.CallManagementAPI(t, "PUT", map[string]string{"default_queue_type": kind}, "vhosts", s.vhost)
			_, err = s.mq.Channel(t).QueueDeclare("untyped", true, false, false, false, nil)
			s.must(err)
			if got := mq.CallManagementAPI(t, "GET", nil, "queues", s.vhost, "untyped"); !strings.Contains(string(got), `"type":"`+kind+`"`) {
				t.Fatalf("the default is not in force: %s", got)
			}
			s.finds("")
			conn := s.dial()
			s.must(conn.DeclareQueue(t.Context(), "new", broker.QueueOptions{}))
			s.work(conn)
			s.finds("")
		})
	}
}
