package integration_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

// parkAll runs a worker that dead-letters n new messages, one after another.
func (b *policyBed) parkAll(n int) *worker {
	b.t.Helper()
	w := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	for i := range n {
		b.send(strconv.Itoa(i))
		rig.Eventually(b.t, "it has its verdict", func() bool { return w.Status().DeadLettered > int64(i) })
	}
	return w
}

func (b *policyBed) parked(n int) {
	b.t.Helper()
	rig.Eventually(b.t, strconv.Itoa(n)+" are parked", func() bool { return b.mq.Ready(b.t, b.dlq) == n })
}

func TestAFullDeadLetterQueueRefuses(t *testing.T) {
	b := newPolicyBed(t)
	b.policy(definition{"max-length": 5})
	b.cfg.Workers = 12
	w := b.parkAll(12)
	b.await(w.Consumer, health.Stalled)
	if err := w.Status().Err; err == nil || !strings.Contains(err.Error(), "max-length") {
		t.Errorf("the status says %v", err)
	}
	seen := map[string]bool{}
	rig.Eventually(t, "all 12 have been through the queue", func() bool {
		_, err := b.dead().Purge(b.ctx, dlx.Filter{Match: func(l *dlx.Letter) bool { seen[l.ID] = true; return true }})
		b.must(err)
		return len(seen) == 12
	})
	b.reportsNothing(w.Consumer)
}

func TestAReleasedDeadLetterQueueThatDropsIsReported(t *testing.T) {
	b := newPolicyBed(t)
	b.releasedParking()
	b.policy(definition{"max-length": 5})
	w := b.parkAll(12)
	b.reports(w.Consumer, b.dlq, "max-length")
	if s := w.Status(); !s.Ready() || s.LastErr == nil {
		t.Errorf("the status is %+v", s)
	}
}

func TestAnOperatorsWorkIsNoLoss(t *testing.T) {
	b := newPolicyBed(t)
	w := b.parkAll(8)
	b.parked(8)
	// Each new letter makes the worker count, and nothing shows a count that finds no loss.
	counted := func() {
		b.send("fresh")
		time.Sleep(1500 * time.Millisecond)
	}
	b.browse(dlx.Filter{Limit: 2, Match: func(*dlx.Letter) bool { counted(); return true }})
	for _, remove := range []func(context.Context, dlx.Filter) (int, error){b.dead().Purge, b.dead().Replay} {
		_, err := remove(b.ctx, dlx.Filter{Limit: 2})
		b.must(err)
		b.browse(dlx.Filter{})
		counted()
	}
	b.reportsNothing(w.Consumer)

	// They do not excuse what another client takes afterwards.
	ch := b.mq.Channel(t)
	rig.Eventually(t, "a loss is reported", func() bool {
		_, _, err := ch.Get(b.dlq, true)
		b.must(err)
		counted()
		return w.Status().Losses > 0
	})
	b.reports(w.Consumer, "another client")
}

func TestADeletedQueueIsReported(t *testing.T) {
	t.Parallel()
	for _, deleted := range []string{"payments", "payments.dlq", "ackq.delay.retry.32s"} {
		t.Run(deleted, func(t *testing.T) {
			b := newPolicyBed(t)
			w := b.run(func(_ context.Context, e *envelope.Envelope) error {
				if e.ID == "later" {
					return e.RetryAfter(time.Minute, errBoom)
				}
				return e.DeadLetter(errBoom)
			})
			fill := func() {
				b.send("later")
				b.send("bad")
				for _, queue := range []string{"ackq.delay.retry.32s", b.dlq} {
					rig.Eventually(t, queue+" has a message", func() bool { return b.mq.Exists(t, queue) && b.mq.Ready(t, queue) > 0 })
				}
			}
			fill()
			rig.Eventually(t, "the copies are confirmed", func() bool { return w.Status().WaitingFor == "" })
			b.mq.Delete(t, deleted)
			b.reports(w.Consumer, deleted, "was deleted", "expires")
			b.await(w.Consumer, health.Subscribed)
			fill()
			b.must(w.stop(t))
			if n := w.Status().Losses; n != 1 {
				t.Errorf("one deletion made %d reports", n)
			}
		})
	}
}

func TestALossReachesTheMetrics(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	s := newScope(b)
	w := b.run(acker(new(rig.Ledger)))
	b.await(w.Consumer, health.Subscribed)
	mq.Delete(t, b.dlq)
	s.reaches("ackq.losses", "", 1)
}
