package stream_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// takeOver starts a member that can have only partition 1, so the group moves that one.
func (f *fleet) takeOver(h envelope.Handler) *member {
	f.cfg.Assign = []int{1}
	return f.run(h)
}

func TestAHandoverWaitsForItsOwnHandlersOnly(t *testing.T) {
	for _, mode := range []acking.Mode{acking.Manual, acking.Auto} {
		onFleet(t, 2, func(t *testing.T, f *fleet) {
			f.cfg.Workers, f.cfg.Acking = 2, mode
			f.publish(1, "slow")
			first := f.run(func(ctx context.Context, e *envelope.Envelope) error {
				if e.Type == "slow" {
					if time.Sleep(10 * time.Second); ctx.Err() != nil {
						t.Error("the handover ended a handler's context")
					}
				}
				return f.ack(ctx, e)
			})
			time.Sleep(time.Second)
			next := f.takeOver(f.ack)
			time.Sleep(time.Second)
			f.publishToAll(5)
			time.Sleep(time.Second)
			if n, _ := f.handled(); n != 5 || first.Status().WaitingFor != "handover" || len(next.reading()) > 0 {
				t.Errorf("%d are handled, want the 5 of the partition that stays; the status is %+v", n, first.Status())
			}
			f.wantReading(8*time.Second, next, 1)
			f.wantAllHandled(0)
		})
	}
}

func TestAHandoverRunsWhatOtherKeysHavePassed(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.cfg.Workers, f.cfg.Key = 4, byType
		for range 150 {
			f.publish(1, "hot")
		}
		for i := range 2000 {
			f.publish(1, fmt.Sprint(i))
		}
		h := f.ackAfter(5 * time.Millisecond)
		f.run(h)
		f.within(time.Second, "work has begun", func() bool { n, _ := f.handled(); return n > 0 })
		f.wantReading(2*time.Second, f.takeOver(h), 1)
		f.wantAllHandled(0)
	})
}

func TestALongRetryDoesNotHoldAHandoverUp(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.cfg.Key = byType
		f.publish(1, "a", "fails", "b")
		f.run(func(ctx context.Context, e *envelope.Envelope) error {
			if e.Type == "fails" {
				return e.RetryAfter(time.Hour, errors.New("not yet"))
			}
			return f.ack(ctx, e)
		})
		time.Sleep(time.Second)
		f.wantReading(500*time.Millisecond, f.takeOver(f.ack), 1)
		f.wantAllHandled(1)
	})
}

func TestAHandoverWaitsForADeadLetter(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.publish(1, "")
		f.cfg.NoDeclare = true // so the letter has nowhere to go yet
		f.run(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errors.New("bad")) })
		time.Sleep(time.Second)
		next := f.takeOver(f.ack)
		time.Sleep(5 * time.Second)
		f.cfg.NoDeclare = false
		f.newMember()
		f.wantReading(10*time.Second, next, 1)
		time.Sleep(time.Second)
		letters, err := f.Messages("s@g.dlq")
		if n, _ := f.handled(); n > 0 || len(letters) != 1 {
			t.Errorf("it was repeated %d times, and there are %d dead letters (%v)", n, len(letters), err)
		}
	})
}

func TestAHandoverEndsHandlersAfterDrain(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.cfg.Drain = 3 * time.Second
		f.publish(1, "")
		f.run(func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return ctx.Err() })
		time.Sleep(time.Second)
		f.wantReading(4*time.Second, f.takeOver(f.ack), 1)
		f.wantAllHandled(0)
		if f.logged("has waited for Config.Drain") != 1 {
			t.Errorf("the log is\n%s", &f.log)
		}
	})
}

func TestAKeyThatOutlastsDrainKeepsTheLock(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.cfg.Drain, f.cfg.Key = time.Second, byType
		f.publish(1, "k")
		var returned atomic.Bool
		first := f.run(func(context.Context, *envelope.Envelope) error {
			time.Sleep(time.Minute)
			returned.Store(true)
			return nil
		})
		time.Sleep(time.Second)
		f.takeOver(func(ctx context.Context, e *envelope.Envelope) error {
			if !returned.Load() {
				t.Error("the key ran in two members at once")
			}
			return f.ack(ctx, e)
		})
		time.Sleep(10 * time.Second)
		if s := first.Status(); s.State != health.Stalled {
			t.Errorf("the status is %+v", s)
		}
		f.wantAllHandled(0)
		if s := first.Status(); s.State != health.Subscribed {
			t.Errorf("afterwards the status is %+v", s)
		}
	})
}

func TestCloseOrUnassignDuringAHandoverStoresThePosition(t *testing.T) {
	for _, end := range []func(*member) error{
		func(m *member) error { return m.Close(context.Background()) },
		func(m *member) error { return m.Unassign(context.Background(), 1) },
	} {
		onFleet(t, 2, func(t *testing.T, f *fleet) {
			f.cfg.FlushInterval = time.Hour
			f.publish(1, "", "", "")
			first := f.run(f.ackAfter(4 * time.Second))
			time.Sleep(5 * time.Second)
			f.takeOver(f.ack)
			time.Sleep(2 * time.Second)
			f.must(end(first))
			f.wantAllHandled(1)
			if f.runs["0"] != 1 {
				t.Error("the first message was repeated")
			}
		})
	}
}

func TestAHandoverThatWaitsForTheStoreSaysSo(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		slow := &lateStore{Store: f.store}
		f.cfg.Store, f.cfg.FlushInterval = slow, time.Hour
		f.publishToAll(3)
		first := f.run(f.ack)
		f.wantAllHandled(0)
		slow.delay.Store(int64(8 * time.Second))
		f.cfg.Store = f.store
		next := f.takeOver(f.ack)
		time.Sleep(5 * time.Second)
		if s := first.Status(); s.WaitingFor != "store" {
			t.Errorf("the status is %+v", s)
		}
		slow.delay.Store(0)
		f.wantReading(5*time.Second, next, 1)
		f.wantAllHandled(0)
	})
}
