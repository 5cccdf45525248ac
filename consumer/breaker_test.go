package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

// outage runs n messages through ten minutes in which every handler fails.
func outage(t *testing.T, n int, breaker *retry.Breaker) (handled, failed, dead int) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		conn, err := broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, b.URL)
		check(err)
		defer conn.Close()
		c, err := consumer.New(ctx, conn, consumer.Config{Queue: "q", Workers: 8, Breaker: breaker})
		check(err)
		pub, err := publisher.New(ctx, conn, publisher.Config{})
		check(err)
		for range n {
			_, err := pub.Send(ctx, "q", envelope.Message{})
			check(err)
		}
		check(pub.Close(ctx))

		var acks, failures atomic.Int32
		over := time.Now().Add(10 * time.Minute)
		go func() {
			_ = c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
				if time.Sleep(5 * time.Millisecond); time.Now().Before(over) {
					failures.Add(1)
					return errors.New("the database is down")
				}
				acks.Add(1)
				return e.Ack()
			})
		}()
		check(errors.Join(b.WaitIdle(ctx, "q"), c.Close(ctx)))
		letters, err := b.Messages("q.dlq")
		check(err)
		handled, failed, dead = int(acks.Load()), int(failures.Load()), len(letters)
	})
	return handled, failed, dead
}

func TestTheBreakerCarriesABacklogThroughAnOutage(t *testing.T) {
	handled, failed, dead := outage(t, 10_000, &retry.Breaker{})
	if t.Log(failed, "runs failed"); handled != 10_000 || dead != 0 || failed < 100 || failed > 150 {
		t.Errorf("%d were handled and %d dead-lettered, after %d failures", handled, dead, failed)
	}
	if handled, _, dead := outage(t, 100, nil); handled != 0 || dead != 100 {
		t.Errorf("with no breaker, %d were handled and %d dead-lettered", handled, dead)
	}
}
