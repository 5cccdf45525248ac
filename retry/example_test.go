package retry_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

func ExamplePolicy() {
	var policy retry.Policy
	for attempt := 1; attempt <= 5; attempt++ {
		if delay, again := policy.Delay(attempt); again {
			fmt.Println("attempt", attempt, "fails: wait", delay)
		} else {
			fmt.Println("attempt", attempt, "fails: dead-letter")
		}
	}
	// Output:
	// attempt 1 fails: wait 1s
	// attempt 2 fails: wait 2s
	// attempt 3 fails: wait 4s
	// attempt 4 fails: wait 8s
	// attempt 5 fails: dead-letter
}

func ExamplePolicy_backOff() {
	policy := retry.Policy{
		MaxAttempts: 4,
		BackOff: func() backoff.BackOff {
			return backoff.NewExponentialBackOff(
				backoff.WithInitialInterval(time.Minute),
				backoff.WithMultiplier(10),
				backoff.WithMaxInterval(time.Hour),
				backoff.WithMaxElapsedTime(0),      // the default stops at a delay over 15 minutes
				backoff.WithRandomizationFactor(0), // the default adds jitter
			)
		},
	}
	for attempt := 1; attempt < policy.MaxAttempts; attempt++ {
		delay, _ := policy.Delay(attempt)
		fmt.Println(delay)
	}
	// Output:
	// 1m0s
	// 10m0s
	// 1h0m0s
}

func ExamplePermanent() {
	ctx, b, conn, stop := start()
	defer stop()
	orders, err := consumer.New(ctx, conn, consumer.Config{Queue: "orders"})
	check(err)
	send(ctx, conn, "orders", "not JSON")

	runUntilIdle(ctx, b, orders, func(_ context.Context, e *envelope.Envelope) error {
		var order struct{ Item string }
		if err := json.Unmarshal(e.Body, &order); err != nil {
			return retry.Permanent(err) // it will not parse next time either
		}
		return e.Ack()
	})
	parked, err := b.Messages("orders.dlq")
	check(err)
	fmt.Println("parked on attempt", parked[0].Attempts)
	// Output: parked on attempt 1
}

// An administrator prepares a queue for a consumer that sets NoDeclare.
func ExampleDeclare() {
	ctx, b, conn, stop := start()
	defer stop()

	check(conn.DeclareQueue(ctx, "orders", broker.QueueOptions{}))
	check(retry.Declare(ctx, conn, "orders", 8*time.Second)) // the longest delay of any consumer

	orders, err := consumer.New(ctx, conn, consumer.Config{
		Queue:     "orders",
		NoDeclare: true,
		Retry: retry.Policy{
			BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(50 * time.Millisecond) },
		},
	})
	check(err)
	send(ctx, conn, "orders", "order 42")
	runUntilIdle(ctx, b, orders, func(_ context.Context, e *envelope.Envelope) error {
		if e.Attempt == 1 {
			return e.Retry(errors.New("warehouse is busy"))
		}
		fmt.Println("done on attempt", e.Attempt)
		return e.Ack()
	})
	// Output: done on attempt 2
}
