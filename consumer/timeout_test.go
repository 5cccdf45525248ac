package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/stream"
)

// never is longer than any timeout here.
const never = 70 * time.Minute

// timeToStale returns how long the first handler run lasts if it hangs, up to never.
func (f *fleet) timeToStale() time.Duration {
	f.t.Helper()
	took := make(chan time.Duration, 1)
	f.start(func(ctx context.Context, _ string, run int) error {
		if began := time.Now(); run == 1 {
			select {
			case <-ctx.Done():
			case <-time.After(never):
			}
			took <- time.Since(began)
		}
		return nil
	})
	f.publish(0, 0)
	return <-took
}

func TestTheAckTimeoutInForceOn43(t *testing.T) {
	const none = 0
	for name, test := range map[string]struct {
		kind             broker.QueueType
		has, asked, want time.Duration
		autoDelete       bool
	}{
		"the queue's shorter one":     {has: time.Minute, asked: time.Hour, want: time.Minute},
		"the queue's longer one":      {has: time.Hour, asked: time.Minute, want: time.Hour},
		"the queue's, with no option": {has: time.Minute, asked: none, want: time.Minute},
		"a short option":              {has: none, asked: time.Minute, want: time.Minute},
		"an option beyond 30 minutes": {has: none, asked: time.Hour, want: time.Hour},
		"the broker's":                {has: none, asked: none, want: 30 * time.Minute},
		"classic":                     {kind: broker.Classic, has: time.Hour, asked: time.Minute, want: time.Minute},
		"classic, with no option":     {kind: broker.Classic, want: never},
		"auto-delete":                 {kind: broker.Classic, autoDelete: true, asked: time.Minute, want: never},
	} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, server.V43, func(t *testing.T, f *fleet) {
				opts := broker.QueueOptions{Type: test.kind, AckTimeout: test.has, AutoDelete: test.autoDelete}
				f.must(f.dial().DeclareQueue(t.Context(), "q", opts))
				opts.AckTimeout = test.asked
				f.must(f.dial().DeclareQueue(t.Context(), "q", opts))
				f.cfg.QueueOptions = broker.QueueOptions{AckTimeout: test.asked, AutoDelete: test.autoDelete} // the type is adopted too
				if got := f.timeToStale(); got > test.want || got < test.want/100*95 {
					t.Errorf("the handler was stopped after %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestAWaitInPlaceFitsTheAckTimeoutInForce(t *testing.T) {
	for name, test := range map[string]struct {
		has     broker.QueueOptions
		asked   time.Duration
		refused bool
	}{
		"shorter": {broker.QueueOptions{AckTimeout: time.Minute}, 2 * time.Hour, true},
		"longer":  {broker.QueueOptions{AckTimeout: 2 * time.Hour}, time.Minute, false},
		"none":    {broker.QueueOptions{Type: broker.Classic}, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, server.V43, func(t *testing.T, f *fleet) {
				test.has.SingleActiveConsumer = true
				f.must(f.dial().DeclareQueue(t.Context(), "q", test.has))
				f.cfg.Key, f.cfg.QueueOptions.AckTimeout = oneKey, test.asked
				c := f.consumer()
				f.publish(0, 0)
				e, err := c.Next(t.Context())
				f.must(err)
				began := time.Now()
				if err := e.Postpone(time.Hour); errors.Is(err, envelope.ErrDelayTooLong) != test.refused {
					t.Fatalf("Postpone returned %v", err)
				} else if test.refused {
					return
				}
				if e, err = c.Next(t.Context()); err != nil || e.Redelivered || time.Since(began) < time.Hour {
					t.Errorf("it came again after %v, with error %v", time.Since(began), err)
				}
			})
		})
	}
}

func TestAutoModeAcksWithinTheAckTimeoutInForce(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		f.must(f.dial().DeclareQueue(t.Context(), "q", broker.QueueOptions{AckTimeout: time.Minute, SingleActiveConsumer: true}))
		f.publish(0, 1199) // past the mark, by less than a window
		f.cfg.Acking, f.cfg.Key = acking.Auto, oneKey
		c := f.consumer()
		_, err := c.Next(t.Context())
		f.must(err)
		time.Sleep(5 * time.Minute)
		if s := c.Status(); s.Waiting != 1199 || s.LastErr != nil {
			t.Errorf("%d wait, and the last error is %v", s.Waiting, s.LastErr)
		}
	})
}

func TestAckTimeoutStopsNoDeclarationOn43(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		conn := f.dial()
		f.must(stream.Declare(t.Context(), conn, "s", stream.Options{Args: map[string]any{"x-consumer-timeout": 1000}}))
		long := strings.Repeat("n", 200) // the broker's reply is cut before the value
		for _, timeout := range []time.Duration{time.Minute, time.Hour, 0} {
			f.must(f.dial().DeclareQueue(t.Context(), long, broker.QueueOptions{AckTimeout: timeout, SingleActiveConsumer: true}))
		}
	})
}

func TestAnUpgradeUnderARunningConsumer(t *testing.T) {
	for _, kind := range []broker.QueueType{broker.Classic, broker.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			onFleet(t, server.V42, func(t *testing.T, f *fleet) {
				f.cfg.Key, f.cfg.QueueOptions = oneKey, broker.QueueOptions{Type: kind, AckTimeout: time.Minute}
				f.must(f.start(hang(0)).Close(t.Context())) // which leaves q.suspects with that timeout too
				f.cfg.QueueOptions.AckTimeout = 2 * time.Minute
				f.start(hang(1))
				f.SetVersion(server.V43)
				f.publish(0, 9)
				f.finish(3 * time.Minute)
				f.wantAcked(ids(0, 9))
			})
		})
	}
}

func TestAnAckTimeoutKeepsKeyOrder(t *testing.T) {
	for name, test := range map[string]struct {
		has, asked, policy time.Duration
		noDeclare          bool
	}{
		"the option":            {has: 4 * time.Second, asked: 4 * time.Second},
		"the queue's own":       {has: 4 * time.Second},
		"the broker's default":  {},
		"one that is not known": {has: 4 * time.Second, noDeclare: true},
		"a policy":              {policy: 4 * time.Second},
		"a shorter policy":      {has: time.Minute, asked: time.Minute, policy: 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, func(t *testing.T, f *fleet) {
				f.must(f.dial().DeclareQueue(t.Context(), "q", broker.QueueOptions{AckTimeout: test.has, SingleActiveConsumer: true}))
				if test.policy > 0 {
					f.setTimeoutPolicy(test.policy)
				}
				f.cfg.Key, f.cfg.Prefetch, f.cfg.NoDeclare = oneKey, prefetch.Fixed(10), test.noDeclare
				f.cfg.QueueOptions.AckTimeout, f.cfg.Retry.MaxAttempts = test.asked, 1
				f.start(hang(1))
				f.start(hang(1))
				f.publish(0, 0)
				time.Sleep(2 * time.Second)
				f.publish(1, 19)
				f.finish(time.Hour)
				f.wantAcked(ids(0, 19))
			})
		})
	}
}

// With no AckTimeout and no key the broker's own timeout applies, and it only cancels.
func TestABrokersCancelMakesAllThatIsHeldStale(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		c := f.consumer()
		var held []*envelope.Envelope
		for i := range 2 { // only the first will be overdue
			f.publish(i, i)
			e, err := c.Next(t.Context())
			f.must(err)
			held = append(held, e)
			time.Sleep(16 * time.Minute)
		}
		for i, e := range held {
			if err := e.Ack(); !errors.Is(err, envelope.ErrStale) {
				t.Errorf("the ack of %d returned %v", i, err)
			}
			if again, err := c.Next(t.Context()); err != nil || again.ID != e.ID {
				t.Errorf("%v came again in place of %d, with error %v", again, i, err)
			}
		}
	})
}

func TestNoDeclareWithAckTimeoutOnAClassicQueue(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		f.must(f.dial().DeclareQueue(t.Context(), "q", broker.QueueOptions{Type: broker.Classic}))
		f.cfg.NoDeclare, f.cfg.QueueOptions.AckTimeout = true, time.Minute
		if got := f.timeToStale(); got > time.Minute {
			t.Errorf("the handler was stopped after %v", got)
		}
	})
}

func TestAKeyedQueueWaitsBrieflyForALostNode(t *testing.T) {
	for _, returns := range []int{0, 5} { // after 5 the first message is watched, and held in q.suspects
		onFleet(t, server.V43, func(t *testing.T, f *fleet) {
			f.cfg.Key = oneKey
			f.consumer()
			f.publish(0, 9)
			f.handBack(returns)
			f.start(hang(1))
			time.Sleep(time.Minute)
			f.LoseNode()
			f.finish(10 * time.Second)
			f.wantAcked(ids(0, 9))
		})
	}
}

// A nack raises only x-acquired-count on 4.3, as do a timeout and a lost node.
func TestEveryReturnCountsTowardWatchingAMessage(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.consumer()
		f.publish(0, 0)
		f.handBack(4)
		f.start(hang(1))
		time.Sleep(time.Second)
		if held := f.Counts()["q.suspects"].Unacked; held != 1 {
			t.Errorf("q.suspects holds %d", held)
		}
	})
}

// handBack returns the queue's first message n times, by a nack.
func (f *fleet) handBack(n int) {
	for range n {
		ch := f.plain()
		f.must(ch.Qos(1, 0, false))
		deliveries, err := ch.Consume("q", "tag", false, false, false, false, nil)
		f.must(err)
		d := <-deliveries
		f.must(errors.Join(ch.Cancel("tag", false), d.Nack(false, true), ch.Close()))
	}
}

func (f *fleet) setTimeoutPolicy(d time.Duration) {
	f.must(f.SetPolicy(server.Policy{Name: "p", Pattern: ".*", ApplyTo: "queues", Definition: map[string]any{"consumer-timeout": d.Milliseconds()}}))
}

// A worker that does not know the argument must be able to read its value from the broker's reply.
func TestTheLostNodeTimeoutCanBeAdoptedWhateverTheName(t *testing.T) {
	onFleet(t, server.V43, func(t *testing.T, f *fleet) {
		for n := 70; n < 110; n++ {
			name := strings.Repeat("n", n)
			f.must(f.dial().DeclareQueue(t.Context(), name, broker.QueueOptions{SingleActiveConsumer: true, MaxLength: 5}))
			f.must(f.dial().DeclareQueue(t.Context(), name, broker.QueueOptions{MaxLength: 5}))
		}
	})
}

func TestAKeyedQueueFromBeforeTheUpgradeDrawsNoWarning(t *testing.T) {
	onFleet(t, server.V42, func(t *testing.T, f *fleet) {
		f.cfg.Key = oneKey
		f.must(f.start(hang(0)).Close(t.Context()))
		f.SetVersion(server.V43)
		f.start(hang(0))
		f.publish(0, 0)
		if f.finish(time.Minute); f.logged("other arguments") {
			t.Error("there was a warning")
		}
	})
}
