package integration_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// policy sets p with these keys and values. By default it matches the first queue alone.
func (r *raw) policy(p rig.Policy, definition ...any) {
	r.t.Helper()
	if p.Definition = pairs(definition...); p.Pattern == "" {
		p.Pattern = "^" + regexp.QuoteMeta(r.q) + "$"
	}
	mq.SetPolicy(r.t, mq.Vhost(r.t), p)
}

func TestProtocolPolicyPrecedence(t *testing.T) {
	t.Parallel()
	type policy struct {
		rig.Policy
		definition []any
	}
	length := func(n int, p rig.Policy, more ...any) policy { return policy{p, append(more, "max-length", n)} }
	var plain rig.Policy
	high, operator := rig.Policy{Priority: 1}, rig.Policy{Operator: true}

	for name, c := range map[string]struct {
		arg             int // x-max-length, unless 0
		policies        []policy
		classic, quorum int // how many of 5 messages stay
	}{
		"smaller policy":    {4, []policy{length(2, plain)}, 2, 2},
		"smaller argument":  {2, []policy{length(4, plain)}, 2, 2},
		"highest priority":  {0, []policy{length(4, high), length(2, plain)}, 4, 4},
		"no merging":        {0, []policy{length(2, plain), {high, []any{"message-ttl", 600_000}}}, 5, 5},
		"smaller operator":  {0, []policy{length(2, operator), length(4, high)}, 2, 2},
		"larger operator":   {0, []policy{length(4, operator), length(2, plain)}, 2, 2},
		"highest operator":  {0, []policy{length(2, operator), length(4, rig.Policy{Operator: true, Priority: 1})}, 4, 4},
		"replaced":          {0, []policy{length(2, rig.Policy{Name: "same"}), length(4, rig.Policy{Name: "same"})}, 4, 4},
		"other names":       {0, []policy{length(2, rig.Policy{Pattern: "^no-test-has-this-name$"})}, 5, 5},
		"quorum queues":     {0, []policy{length(2, rig.Policy{ApplyTo: "quorum_queues"})}, 5, 2},
		"classic queues":    {0, []policy{length(2, rig.Policy{ApplyTo: "classic_queues"})}, 2, 5},
		"exchanges":         {0, []policy{length(2, rig.Policy{ApplyTo: "exchanges"})}, 5, 5},
		"all":               {0, []policy{length(2, rig.Policy{ApplyTo: "all"})}, 2, 2},
		"a quorum-only key": {0, []policy{length(2, high, "delivery-limit", 5), length(3, plain)}, 3, 2},
		"a stream's key":    {0, []policy{length(2, plain, "max-age", "1h")}, 5, 5},
		"bytes":             {0, []policy{{plain, []any{"max-length-bytes", 3900}}}, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			eachRaw(t, func(t *testing.T, r *raw) {
				for _, p := range c.policies {
					if p.Name != "" {
						p.Name = r.q
					}
					r.policy(p.Policy, p.definition...)
				}
				if c.arg == 0 {
					r.must(r.declare())
				} else {
					r.must(r.declare("x-max-length", c.arg))
				}
				ids := strings.Fields("a b c d e")
				for _, id := range ids {
					mq.Publish(t, "", r.q, amqp.Publishing{MessageId: id, Body: make([]byte, 1000)})
				}
				kept := map[string]int{"classic": c.classic, "quorum": c.quorum}[r.kind]
				r.holds(r.q, strings.Join(ids[5-kept:], " "))
			})
		})
	}
}

func TestProtocolPolicyReachesAnExistingQueueAndLeavesIt(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		mq.Declare(t, r.d, "classic", nil)
		r.must(r.declare())
		r.send("a b")
		t.Run("while it is set", func(t *testing.T) {
			r := *r
			r.t = t
			r.policy(rig.Policy{}, "max-length", 1, "dead-letter-exchange", "", "dead-letter-routing-key", r.d)
			r.holds(r.d, "a")
			r.must(r.declare()) // a policy is not among the arguments
		})
		rig.Eventually(t, "the limit is gone", func() bool { r.send("c"); return mq.Ready(t, r.q) > 1 })
	})
}

func TestProtocolPolicyOverflow(t *testing.T) {
	t.Parallel()
	for name, p := range map[string]rig.Policy{"policy": {}, "operator policy": {Operator: true}} {
		t.Run(name, func(t *testing.T) {
			eachRaw(t, func(t *testing.T, r *raw) {
				if p.Operator {
					r.policy(rig.Policy{Priority: 9}, "overflow", "reject-publish")
				}
				r.policy(p, "overflow", "drop-head")
				r.must(errors.Join(r.declare("x-max-length", 1, "x-overflow", "reject-publish"), r.Confirm(false)))
				for _, id := range []string{"a", "b", "c", "d"} {
					confirm, err := r.PublishWithDeferredConfirm("", r.q, true, false, amqp.Publishing{MessageId: id})
					r.must(err)
					confirm.Wait()
				}
				// The policy wins on a quorum queue, and the argument on a classic one.
				r.holds(r.q, map[string]string{"classic": "a", "quorum": "d"}[r.kind])
			})
		})
	}
}

func TestProtocolPolicyTTLAndDeadLetters(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		r.deadLettering("x-message-ttl", 600_000)
		r.send("old")
		r.policy(rig.Policy{}, "message-ttl", 20, "dead-letter-exchange", r.x, "dead-letter-routing-key", "elsewhere")
		r.send("new")
		time.Sleep(100 * time.Millisecond)
		if d, _, err := r.Get(r.q, true); d.MessageId != "old" { // it keeps the TTL that it came with
			t.Fatalf("got %q: %v", d.MessageId, err)
		}
		r.holds(r.d, "new") // the arguments say where it goes
	})
}

func TestProtocolPolicyDeliveryLimit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ arg, policy, deliveries, on313 int }{
		{5, 2, 3, 3}, {2, 5, 3, 3}, {2, -1, 3, 0}, {-1, 2, 3, 1},
	} {
		t.Run(fmt.Sprint("argument ", c.arg, " policy ", c.policy), func(t *testing.T) {
			r := newRaw(t, "quorum")
			if !mq.AtLeast(t, 4, 0) {
				if c.deliveries = c.on313; c.policy < 0 {
					t.Skip("RabbitMQ 3.13 refuses a negative limit in a policy")
				}
			}
			r.policy(rig.Policy{}, "delivery-limit", c.policy)
			r.deadLettering("x-delivery-limit", c.arg)
			r.send("a")
			deliveries := r.consume("t", 0)
			for range c.deliveries {
				r.must(r.expect(deliveries, "a")[0].Reject(true))
			}
			r.holds(r.d, "a")
		})
	}
}

func TestProtocolOnlyConsumingKeepsAQuorumQueue(t *testing.T) {
	r := newRaw(t, "quorum")
	polled, subscribed := r.d, mq.Queue(t)
	r.policy(rig.Policy{Pattern: "^(" + strings.Join([]string{r.q, polled, subscribed}, "|") + ")$"}, "expires", 3000)
	mq.Declare(t, subscribed, "quorum", nil)
	r.must(second(r.Consume(subscribed, "", false, false, false, false, nil)))
	mq.Declare(t, polled, "quorum", nil)
	r.must(r.declare())
	r.send("a")

	// A queue that is deleted while it is used can close the channel, or the connection.
	declarer := mq.Channel(t)
	rig.Eventually(t, "the queue that is only declared and published to has expired", func() bool {
		_, _, err := r.Get(polled, true)
		r.must(err)
		_ = declarer.Publish("", r.q, false, false, amqp.Publishing{})
		time.Sleep(50 * time.Millisecond)
		return second(declarer.QueueDeclarePassive(r.q, true, false, false, false, nil)) != nil ||
			second(declarer.QueueDeclare(r.q, true, false, false, false, pairs("x-queue-type", "quorum"))) != nil
	})
	if !mq.Exists(t, polled) || !mq.Exists(t, subscribed) {
		t.Error("a queue that is in use has expired")
	}
}

func TestProtocolPolicyTimeout(t *testing.T) {
	mq.ChannelTick(t)
	r := newRaw(t, "quorum")
	r.policy(rig.Policy{}, "consumer-timeout", 200)
	r.must(r.declare("x-consumer-timeout", 600_000))
	r.send("a")
	cancels := r.NotifyCancel(make(chan string, 1))
	r.expect(r.consume("t", 1), "a")
	if !mq.AtLeast(t, 4, 3) {
		r.refusedWith("Timeout value used: 200 ms")
	} else if tag := rig.Receive(t, "the broker's cancel", cancels); tag != "t" {
		t.Errorf("cancelled %q", tag)
	}
	r.holds(r.q, "a")
}

func TestProtocolPolicyOnAStream(t *testing.T) {
	t.Parallel()
	t.Run("size", func(t *testing.T) {
		r := newRaw(t, "stream")
		r.policy(rig.Policy{}, "max-length-bytes", 60000) // which wins, though it is larger
		r.must(r.declare(rawSegment, 25000, "x-max-length-bytes", 1))
		r.fill("a b c d e f g h i j")
		r.startsAt("g")
	})
	t.Run("age", func(t *testing.T) {
		r := newRawStream(t, rawSegment, 25000)
		r.fill("a b c d")
		time.Sleep(1100 * time.Millisecond)
		r.policy(rig.Policy{ApplyTo: "streams"}, "max-age", "1s")
		r.startsAt("d")
	})
	t.Run("a queue's key", func(t *testing.T) {
		r := newRaw(t, "stream")
		r.policy(rig.Policy{}, "max-length-bytes", 60000)
		r.policy(rig.Policy{Priority: 1}, "max-length-bytes", 600_000, "expires", 1)
		r.must(r.declare(rawSegment, 25000))
		r.fill("a b c d e f g h i j")
		r.startsAt("g")
	})
}

func TestProtocolPolicyOnAnExchange(t *testing.T) {
	r := newRaw(t, "classic")
	spare := mq.Exchange(t)
	r.must(errors.Join(r.declare(), r.ExchangeDeclare(r.x, "direct", true, false, false, false, nil),
		r.ExchangeDeclare(spare, "fanout", true, false, false, false, nil), r.QueueBind(r.q, "", spare, false, nil)))
	r.policy(rig.Policy{Pattern: "^" + r.x + "$", ApplyTo: "exchanges"}, "alternate-exchange", spare)
	mq.Publish(t, r.x, "unbound", amqp.Publishing{MessageId: "a"})
	r.holds(r.q, "a")
}
