package integration_test

import (
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

func TestABindingOnIgnoredHeadersDrawsAWarning(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind   string
		args   map[string]any
		advice string // empty for no warning
		routed bool   // a message of another tenant
	}{
		"all":         {"headers", map[string]any{"x-match": "all", "x-tenant": "a"}, "all-with-x", true},
		"no x-match":  {"headers", map[string]any{"x-tenant": "a"}, "all-with-x", true},
		"any":         {"headers", map[string]any{"x-match": "any", "x-tenant": "b"}, "any-with-x", false},
		"all-with-x":  {"headers", map[string]any{"x-match": "all-with-x", "x-tenant": "a"}, "", false},
		"any-with-x":  {"headers", map[string]any{"x-match": "any-with-x", "x-tenant": "b"}, "", true},
		"plain names": {"headers", map[string]any{"x-match": "all", "tenant": "a"}, "", false},
		"fanout":      {"fanout", map[string]any{"x-match": "all", "x-tenant": "a"}, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, source := newBed(t, "classic"), mq.Exchange(t)
			b.foreignExchange(source, c.kind)
			bindings := []broker.Binding{{Exchange: source, Args: c.args}}
			b.cfg.QueueOptions = plainQueue(bindings...)
			b.consumer()
			b.must(b.conn.DeclareQueue(b.ctx, mq.Queue(t), plainQueue(bindings...)))
			b.must(b.conn.DeclareExchange(b.ctx, mq.Exchange(t), broker.ExchangeOptions{Bindings: bindings}))

			err := pubNew(t, b.conn, publisher.Config{Exchange: source}).Publish(b.ctx, "", envelope.Message{Headers: map[string]any{"x-tenant": "b"}})
			if (err == nil) != c.routed {
				t.Errorf("Publish returned %v", err)
			}
			n := b.logs.Warnings()
			if c.advice == "" && n > 0 || c.advice != "" && (n != 3 || b.logs.Count(c.advice) != 3 || b.logs.Count("x-tenant") != 3) {
				t.Errorf("%d warnings, want one for each declaration that names %q", n, c.advice)
			}
		})
	}
}

func TestPriorityOnADefaultQueue(t *testing.T) {
	t.Parallel()
	queue, pub := topoQueue(t, broker.QueueOptions{})
	for _, m := range []envelope.Message{{ID: "none"}, {ID: "4", Priority: 4}, {ID: "5", Priority: 5}} {
		dialMust(t, pub.Publish(dialCtx(t, rig.Timeout), queue, m))
	}
	if mq.AtLeast(t, 4, 0) {
		pubWantIDs(t, queue, "5", "none", "4")
	} else {
		pubWantIDs(t, queue, "none", "4", "5")
	}
}
