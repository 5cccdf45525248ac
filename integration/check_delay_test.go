package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/publisher"
)

// retriesInLevels lets a new worker retry a message of q after a delay. It reports whether that used the shared queues.
func (s *site) retriesInLevels(wait time.Duration) bool {
	s.Helper()
	conn := s.dial()
	defer func() { _ = conn.Close() }()
	c, err := consumer.New(s.Context(), conn, consumer.Config{Queue: "q"})
	s.must(err)
	s.start(c.Run, func(_ context.Context, e *envelope.Envelope) error { return e.RetryAfter(wait, errBoom) })
	s.mq.Fill(s.T, "q", 1)
	waitsIn := func(queue string) bool { return s.mq.Exists(s, queue) && s.mq.Ready(s, queue) > 0 }
	var shared bool
	rig.Eventually(s, "the retry waits", func() bool {
		shared = slices.ContainsFunc(delay.LevelsFor(wait), waitsIn) // it starts lower if declaring took long
		return shared || waitsIn("q.retry."+wait.String())
	})
	return shared
}

// A worker must be kept from the shared queues exactly when the check says so.
func TestCheckKnowsThePermissionsOfSharedQueues(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		without [3]string // the names that configure, write and read do not cover
		want    []string
		mend    bool
	}{
		"the least":   {without: [3]string{"none", `ackq\.delay\.count|q$`, `ackq\.delay\.(count|dlq|hold)`}, want: []string{"ackq.delay.count.retry.16s read"}},
		"not to exit": {without: [3]string{"none", `ackq\.delay\.to`, "none"}, want: []string{delay.QueueExit("q").Name + " write"}},
		"mended": {without: [3]string{"ackq", "ackq", "ackq"}, mend: true,
			want: []string{"ackq.delay.in configure", "ackq.delay.in read", "ackq.delay.in write"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "q")
			grant := map[string]string{}
			for i, permission := range []string{"configure", "write", "read"} {
				grant[permission] = "^(?!" + c.without[i] + ")"
			}
			mq.CallManagementAPI(t, "PUT", grant, "permissions", s.vhost, s.asWorker("worker"))
			findings := s.finds(check.Warning, c.want...)
			if c.mend {
				s.obey(findings)
				findings = s.finds("")
			}
			denied := slices.ContainsFunc(findings, func(f check.Finding) bool { return strings.Contains(f.Problem, "twice its delay") })
			if s.retriesInLevels(2*time.Second) == denied {
				t.Errorf("the worker does not do as the check says: %v", findings)
			}
		})
	}
}

func TestCheckCountsTheSharedQueues(t *testing.T) {
	s := newSite(t, "q")
	limit := func(n int) {
		mq.CallManagementAPI(t, "PUT", map[string]int{"value": n}, "vhost-limits", s.vhost, "max-queues")
	}
	limit(12)
	s.finds(check.Danger, "max-queues")
	limit(13)
	s.finds(check.Danger)
	if !s.retriesInLevels(8 * time.Second) {
		t.Error("the default policy's longest retry has no room")
	}
	s.finds(check.Danger)
}

func TestCheckMendsSharedQueuesAndFindsUndeliveredMessages(t *testing.T) {
	s := newSite(t, "q")
	conn, ch := s.dial(), s.mq.Channel(t)
	s.must(conn.DeclareQueue(t.Context(), "q", broker.QueueOptions{}))
	s.must(ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	schedule := func(exchange, key string) {
		p, err := publisher.New(t.Context(), conn, publisher.Config{Exchange: exchange})
		s.must(err)
		s.must(p.PublishAt(t.Context(), key, envelope.Message{}, time.Now().Add(time.Second)))
	}
	schedule("", "q")
	schedule("events", "k") // which nothing is bound for
	s.must(ch.ExchangeDelete("events", false, false))
	s.mq.Take(t, "q", 1)
	s.mq.Delete(t, "q")
	s.mq.Fill(t, delay.QueueExit("q").Name, 1)
	s.mq.Publish(t, "ackq.delay.dlx", "q", amqp.Publishing{})

	for _, want := range []string{`past due for queue "q"`, `1 message past due for exchange "events"`, "ackq dlq replay ackq.delay"} {
		rig.Eventually(t, "a warning says "+want, func() bool { return strings.Contains(fmt.Sprint(s.findings(check.Warning)), want) })
	}

	mq.SetPolicy(t, s.vhost, rig.Policy{Name: "p", Pattern: `^ackq\.`, Definition: map[string]any{"expires": 1 << 30, "target-group-size": 1}})
	s.obey(s.finds(check.Danger, "ackq.delay.retry.125ms expires p", "ackq.delay.dlq expires p"))
	s.finds(check.Danger)
}
