package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/retry"
)

func TestAPolicyMakesNoRetryEarly(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		policy definition
		blames string
	}{
		"message-ttl": {definition{"message-ttl": 300}, "message-ttl"},
		"drop-head":   {definition{"max-length": 2, "overflow": "drop-head"}, "drop-head"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newPolicyBed(t)
			mq.SetPolicy(t, b.vhost, rig.Policy{Pattern: `\.retry\.`, Definition: tc.policy})
			const delay, n = 6500 * time.Millisecond, 5 // long enough to be early on a busy broker too
			var failed, again journal[time.Time]
			w := b.run(func(_ context.Context, e *envelope.Envelope) error {
				if e.Attempt == 1 {
					failed.add(time.Now())
					return e.RetryAfter(delay, errBoom)
				}
				i, _ := strconv.Atoi(e.ID)
				if waited := time.Since(failed.all()[i]); waited < delay-time.Millisecond || e.Attempt != 2 || len(e.Headers) > 0 {
					t.Errorf("attempt %d at %s ran after %v, with the headers %v", e.Attempt, e.ID, waited, e.Headers)
				}
				again.add(time.Now())
				return e.Ack()
			})
			for i := range n {
				b.send(strconv.Itoa(i))
				failed.wait(t, i+1)
			}
			again.wait(t, n)
			b.must(w.stop(t))
			if s := w.Status(); s.HandedOut != 2*n || s.Postponed != 0 || b.logs.Count(tc.blames) == 0 {
				t.Errorf("the counters are %+v, and the log is\n%s", s.Counters, b.logs)
			}
		})
	}
}

func TestASendersClockAddsNoMoreThanTheDelay(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	var ran journal[int]
	b.run(func(_ context.Context, e *envelope.Envelope) error { ran.add(e.Attempt); return e.Ack() })
	mq.Publish(t, "", b.queue, amqp.Publishing{Headers: amqp.Table{
		"ackq-queue": b.queue, "ackq-attempt": int64(1), "ackq-due": "2999-01-01T00:00:00.000Z", "ackq-delay": int64(1200),
	}})
	if attempt := ran.wait(t, 1)[0]; attempt != 2 {
		t.Errorf("it ran as attempt %d", attempt)
	}
}

func TestAHighPriorityRetryHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	var ran journal[string]
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		ran.add(fmt.Sprint(e.ID, "/", e.Priority))
		switch {
		case e.Attempt > 1:
			return e.Ack()
		case e.Priority == 0:
			return e.RetryAfter(4100*time.Millisecond, errBoom)
		}
		return e.RetryAfter(8*time.Second, errBoom) // the same tier
	})
	mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "normal"})
	b.holds(b.queue+".retry.8s", 1)
	mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "urgent", Priority: 9})
	rig.Eventually(t, "both are counted as waiting", func() bool {
		tiers, err := retry.Inspect(b.ctx, b.conn, b.queue)
		b.must(err)
		return len(tiers) > 0 && tiers[len(tiers)-1].Ready == 3-len(tiers) || len(ran.all()) > 2
	})
	if got, want := ran.wait(t, 4), []string{"normal/0", "urgent/9", "normal/0", "urgent/9"}; !slices.Equal(got, want) {
		t.Errorf("they ran as %v, want %v", got, want)
	}
	b.must(w.stop(t))
	b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
	if mq.Exists(t, b.queue+".retry.high.8s") {
		t.Error("DeleteQueue left a delay queue")
	}
}

func TestAHighPriorityRetryNeedsNoQueueBeyondTheVhostsLimit(t *testing.T) {
	b := newPolicyBed(t)
	b.cfg.Retry = every(time.Second, 2)
	var ran journal[string]
	b.run(func(_ context.Context, e *envelope.Envelope) error {
		if e.Attempt == 1 {
			return errBoom
		}
		ran.add(e.ID)
		return e.Ack()
	})
	b.send("normal")
	ran.wait(t, 1)
	mq.CallManagementAPI(t, "PUT", map[string]int{"value": 1}, "vhost-limits", b.vhost, "max-queues")
	b.mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: "urgent", Priority: 9})
	ran.wait(t, 2)
}
