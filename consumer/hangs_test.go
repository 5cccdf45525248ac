package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/retry"
)

const hangCause = "it hangs its handler"

func TestAMessageThatAlwaysHangsIsParked(t *testing.T) {
	for name, test := range map[string]struct {
		replicas, maxRuns int
		adjust            func(*consumer.Config)
	}{
		"plain":            {1, 3, func(*consumer.Config) {}},
		"classic":          {1, 3, func(cfg *consumer.Config) { cfg.QueueOptions.Type = broker.Classic }},
		"keyed":            {1, 3, func(cfg *consumer.Config) { cfg.Key = oneKey }},
		"keyed replicas":   {2, 6, func(cfg *consumer.Config) { cfg.Key = oneKey }},
		"replicas":         {3, 9, func(cfg *consumer.Config) { cfg.Workers = 4 }},
		"batches":          {1, 4, func(cfg *consumer.Config) { cfg.BatchSize = 5 }},
		"default timeout":  {1, 3, func(cfg *consumer.Config) { cfg.QueueOptions.AckTimeout = 0 }},
		"keyed by default": {2, 6, func(cfg *consumer.Config) { cfg.Key, cfg.QueueOptions.AckTimeout = oneKey, 0 }},
		"a delivery limit": {1, 3, func(cfg *consumer.Config) { cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 3} }},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, func(t *testing.T, f *fleet) {
				f.cfg.QueueOptions.AckTimeout, f.cfg.Prefetch = time.Minute, prefetch.Fixed(10)
				test.adjust(&f.cfg)
				for range test.replicas {
					f.start(hang(always))
				}
				f.publish(0, 19)
				f.finish(8 * time.Hour)
				f.wantParked(hangCause)
				f.wantAcked(ids(1, 19))
				if runs := f.runsOf("0"); runs < 3 || runs > test.maxRuns {
					t.Errorf("it ran %d times, want 3 to %d", runs, test.maxRuns)
				}
			})
		})
	}
}

func TestAMessageThatHangsPastAPolicysTimeoutIsParked(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.setTimeoutPolicy(time.Minute)
		f.start(hang(always))
		f.publish(0, 9)
		f.finish(5 * time.Minute)
		f.wantParked(hangCause)
		f.wantAcked(ids(1, 9))
	})
}

func TestAKeyedJobThatAPolicyAllowsForIsNotParked(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.setTimeoutPolicy(3 * time.Hour)
		f.cfg.Key, f.cfg.Prefetch = oneKey, prefetch.Fixed(1)
		f.start(func(ctx context.Context, _ string, _ int) error {
			select {
			case <-ctx.Done():
			case <-time.After(40 * time.Minute):
			}
			return ctx.Err()
		})
		f.publish(0, 2)
		f.finish(3 * time.Hour)
		f.wantAcked(ids(0, 2))
		if runs := f.runsOf("2"); runs != 1 {
			t.Errorf("the last message ran %d times", runs)
		}
	})
}

func TestAMessageThatHangsTwiceIsNotParked(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout = time.Minute
		f.start(func(ctx context.Context, id string, run int) error { return hang(2)(ctx, id, (run-1)%3+1) })
		for range 3 { // equal messages do not add up
			f.publish(0, 0)
			f.finish(time.Hour)
		}
		f.wantAcked([]string{"0", "0", "0"})
	})
}

func TestSlowMessagesInTooLargeAWindowAreNotParked(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Prefetch = time.Minute, prefetch.Fixed(20)
		for range 2 {
			f.start(func(ctx context.Context, _ string, _ int) error {
				select {
				case <-time.After(31 * time.Second):
				case <-ctx.Done():
				}
				return ctx.Err()
			})
		}
		f.publish(0, 39)
		f.finish(5 * time.Hour)
		f.wantAcked(ids(0, 39))
		if d, ok, _ := f.plain().Get("q.dlq", true); ok {
			t.Errorf("%s was parked: %v", d.MessageId, d.Headers["ackq-error"])
		}
	})
}

func TestAMessageIsParkedThoughItsHandlerKeepsTheWorkerAndTheKey(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key = time.Minute, oneKey
		f.start(func(context.Context, string, int) error { <-f.done; return nil })
		f.publish(0, 3)
		time.Sleep(time.Hour)
		f.wantParked(hangCause)
	})
}

// No process sees two timeouts, so only the record in q.suspects can add them up.
func TestAMessageThatHangsIsParkedAcrossRestarts(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key, f.cfg.Drain = time.Minute, oneKey, time.Millisecond
		f.consumer()
		f.publish(0, 9)
		for range 8 {
			c := f.start(hang(always))
			time.Sleep(70 * time.Second)
			_ = c.Close(t.Context())
		}
		f.finish(time.Second)
		f.wantParked(hangCause)
		f.wantAcked(ids(1, 9))
	})
}

func TestAttemptsInPlaceOutlastAnAckTimeout(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key, f.cfg.HandlerTimeout = time.Minute, oneKey, 20*time.Second
		f.start(hang(always)) // 5 attempts take longer than the ack timeout
		f.publish(0, 9)
		f.finish(3 * time.Minute)
		f.wantParked(context.DeadlineExceeded.Error())
		f.wantAcked(ids(1, 9))
	})
}

func TestAnAckTimeoutMakesNoRetryInPlaceEarly(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		const delay = 25 * time.Second
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key = time.Minute, oneKey
		f.cfg.Retry = retry.Policy{MaxAttempts: 2, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(delay) }}
		var failed, again time.Time
		f.start(func(_ context.Context, id string, run int) error {
			switch {
			case id == "0": // so that the timeout comes while the next one waits
				time.Sleep(45 * time.Second)
			case id == "1" && run == 1:
				failed = time.Now()
				return errors.New("failed")
			case id == "1":
				again = time.Now()
			}
			return nil
		})
		f.publish(0, 2)
		f.finish(2 * time.Minute)
		f.wantAcked(ids(0, 2))
		if waited := again.Sub(failed); waited != delay {
			t.Errorf("it ran again after %v, want %v", waited, delay)
		}
	})
}

func TestAnAckTimeoutMakesNoRetryOfAWatchedMessageEarly(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		const delay = 25 * time.Second
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key = time.Minute, oneKey
		f.cfg.Retry = retry.Policy{MaxAttempts: 2, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(delay) }}
		first := f.start(hang(0)) // declares q.suspects
		time.Sleep(time.Second)
		f.must(first.Close(t.Context()))
		f.must(f.plain().Publish("", "q.suspects", false, false, amqp.Publishing{MessageId: "0"}))
		f.publish(1, 1) // waits behind it, until the timeout
		var failed, again time.Time
		f.start(func(_ context.Context, id string, run int) error {
			switch {
			case id == "0" && run == 1:
				time.Sleep(45 * time.Second)
				failed = time.Now()
				return errors.New("failed")
			case id == "0":
				again = time.Now()
			}
			return nil
		})
		f.finish(2 * time.Minute)
		f.wantAcked(ids(0, 1))
		if waited := again.Sub(failed); waited != delay {
			t.Errorf("it ran again after %v, want %v", waited, delay)
		}
	})
}

func TestAKeyWaitsUntilItsHangingMessageIsParked(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Key = time.Minute, oneKey
		f.start(hang(always))
		f.publish(0, 3)
		f.NackPublishes(true)
		time.Sleep(210 * time.Second) // half way from the third timeout to the fourth
		f.wantAcked(nil)
		f.NackPublishes(false)
		f.finish(time.Hour)
		f.wantParked(hangCause)
		f.wantAcked(ids(1, 3))
	})
}

func TestAMessageThatHangsIsKeptWithNowhereToParkIt(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions = broker.QueueOptions{AckTimeout: time.Minute, NoDeadLetter: true}
		f.start(hang(6))
		f.publish(0, 0)
		f.finish(time.Hour)
		f.wantAcked(ids(0, 0))
	})
}

func TestAHandlerThatWaitsOutAMemoryAlarmDoesNotHang(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fleet) {
		f.cfg.QueueOptions.AckTimeout, f.cfg.Workers = time.Minute, 2
		f.start(func(ctx context.Context, id string, run int) error {
			if id == "1" && run == 1 {
				f.BlockPublishers(true)
				return errors.New("its retry is the publish that meets the alarm")
			}
			return hang(5)(ctx, id, run)
		})
		f.publish(0, 1)
		time.Sleep(200 * time.Second) // three timeouts; a longer alarm would also stop the parking
		f.BlockPublishers(false)
		f.finish(time.Hour)
		if letters, _ := f.Messages("q.dlq"); len(letters) > 0 {
			t.Errorf("%d were parked", len(letters))
		}
	})
}
