package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

func quickly() backoff.BackOff { return backoff.NewConstantBackOff(200 * time.Millisecond) }

// Ann's withdrawal waits while her deposit is retried. Bob's does not.
func ExampleConfig_key() {
	ctx, b, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue: "accounts",
		Key:   func(e *envelope.Envelope) string { return strings.Fields(string(e.Body))[0] },
		Retry: retry.Policy{BackOff: quickly},
	})
	check(err)

	send(ctx, conn, "", "accounts", "ann deposits", "ann withdraws", "bob withdraws")
	runUntilIdle(ctx, b, c, func(ctx context.Context, e *envelope.Envelope) error {
		if string(e.Body) == "ann deposits" && e.Attempt == 1 {
			return errors.New("the bank timed out")
		}
		return printAndAck(ctx, e)
	})
	// Output:
	// bob withdraws
	// ann deposits
	// ann withdraws
}

func ExampleConsumer_RunBatch() {
	ctx, _, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "rows", BatchSize: 3, BatchWait: time.Minute})
	check(err)

	send(ctx, conn, "", "rows", "1", "two", "3")
	ctx, done := context.WithCancel(ctx)
	defer done()
	check(c.RunBatch(ctx, envelope.DecodeBatch(envelope.UnmarshalJSON,
		func(_ context.Context, batch []*envelope.Envelope, rows []int) (err error) {
			defer done()                  // one batch is enough here
			fmt.Println("inserted", rows) // "two" has been dead-lettered
			for _, e := range batch {
				err = errors.Join(err, e.Ack())
			}
			return err
		})))
	// Output: inserted [1 3]
}

func ExampleConsumer_NextBatch() {
	ctx, _, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "rows", BatchSize: 100, BatchWait: 50 * time.Millisecond})
	check(err)

	send(ctx, conn, "", "rows", "the only row")
	batch, err := c.NextBatch(ctx)
	check(err)
	for _, e := range batch {
		check(printAndAck(ctx, e))
	}
	check(c.Close(ctx))
	// Output: the only row
}

func ExampleConfig_rateLimit() {
	ctx, b, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "texts", Workers: 4, RateLimit: rate.NewLimiter(20, 1)})
	check(err)

	send(ctx, conn, "", "texts", "a", "b", "c")
	began := time.Now()
	runUntilIdle(ctx, b, c, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
	fmt.Println("paced:", time.Since(began) >= 100*time.Millisecond)
	// Output: paced: true
}

func ExampleConsumer_Pause() {
	ctx, b, conn, stop := start()
	defer stop()

	payments := newPayments(ctx, conn, "card")
	payments.Pause()
	fmt.Println(payments.Status().State)
	payments.Resume()
	runUntilIdle(ctx, b, payments, printAndAck)
	// Output:
	// paused
	// card
}

// The outage lasts for more runs than the message has attempts, and it survives.
func ExampleBreaker() {
	ctx, b, conn, stop := start()
	defer stop()

	c, err := consumer.New(ctx, conn, consumer.Config{
		Queue:   "payments",
		Retry:   retry.Policy{MaxAttempts: 3, BackOff: quickly},
		Breaker: &retry.Breaker{Sample: 2, ProbeInterval: 50 * time.Millisecond},
	})
	check(err)

	send(ctx, conn, "", "payments", "card")
	runs := 0
	runUntilIdle(ctx, b, c, func(_ context.Context, e *envelope.Envelope) error {
		if runs++; runs < 6 {
			return errors.New("the bank is down")
		}
		fmt.Println("run", runs, "is attempt", e.Attempt)
		return e.Ack()
	})
	// Output: run 6 is attempt 2
}

// With nothing configured, a message that keeps killing the process is parked.
func Example_crashLoop() {
	ctx, b, conn, stop := start()
	defer stop()

	// What three crashes leave behind, once a message is being run alone.
	runUntilIdle(ctx, b, newPayments(ctx, conn, "card"), printAndAck)
	send(ctx, conn, "", "payments.suspects", "a zip bomb")
	for range 3 {
		check(conn.WithChannel(ctx, func(ch *amqp.Channel) error {
			_, _, err := ch.Get("payments.suspects", false)
			return err
		}))
	}

	runUntilIdle(ctx, b, newPayments(ctx, conn, "another card"), printAndAck)
	parked, err := b.Messages("payments.dlq")
	check(err)
	fmt.Printf("%s: %.69s\n", parked[0].Body, parked[0].Error)
	// Output:
	// card
	// another card
	// a zip bomb: the process ended 3 times while this message was the only one running
}
