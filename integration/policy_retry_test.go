package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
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
	for wait, queues := range map[time.Duration][2]string{
		900 * time.Millisecond: {".retry.1s", ".retry.high.1s"}, 2 * time.Second: {"ackq.delay.retry.2s", "ackq.delay.retry.high.2s"},
	} {
		b := newBed(t, "quorum")
		b.cfg.Retry = every(wait, 2)
		c := b.consumer()
		mq.Publish(t, "", b.queue, amqp.Publishing{}, amqp.Publishing{Priority: 9})
		for range 2 {
			e := b.next(c)
			b.must(errors.Join(e.Retry(errBoom), e.Commit(b.ctx)))
		}
		b.must(c.Close(b.ctx))
		for _, d := range mq.Take(t, b.queue, 2) {
			want := queues[0]
			if d.Priority > 4 && (wait > time.Second || mq.AtLeast(t, 4, 0) && !mq.AtLeast(t, 4, 3)) {
				want = queues[1]
			}
			// The first level is a lower one if declaring took long.
			if got := fmt.Sprint(d.Headers["x-first-death-queue"]); strings.Contains(got, ".high.") != strings.Contains(want, ".high.") || wait < time.Second && got != b.queue+want {
				t.Errorf("priority %d waited in %s, want %s", d.Priority, got, want)
			}
		}
		b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
		if mq.Exists(t, b.queue+".retry.high.1s") || mq.Exists(t, delay.QueueExit(b.queue).Name) {
			t.Error("DeleteQueue left a delay queue")
		}
	}
}

func TestAHighPriorityRetryNeedsNoQueueBeyondTheVhostsLimit(t *testing.T) {
	b := newPolicyBed(t)
	b.cfg.Retry = every(900*time.Millisecond, 2)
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
