package envelope_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
)

// An Envelope built by hand records its verdict, so a handler can be tested
// without a broker.
func ExampleHandler() {
	var handle envelope.Handler = func(_ context.Context, e *envelope.Envelope) error {
		if len(e.Body) == 0 {
			return e.DeadLetter(errors.New("empty order"))
		}
		return e.Ack()
	}

	for _, body := range []string{"2 coffees", ""} {
		e := &envelope.Envelope{Message: envelope.Message{Body: []byte(body)}}
		_ = handle(context.Background(), e)
		fmt.Println(e.Verdict().Outcome, e.Verdict().Cause)
	}
	// Output:
	// acked <nil>
	// dead-lettered empty order
}

func ExampleEnvelope_Ack() {
	e := new(envelope.Envelope)
	fmt.Println(e.Ack())
	fmt.Println(e.Retry(errors.New("too late"))) // the first verdict wins
	// Output:
	// <nil>
	// envelope: already has a verdict
}

// A server that names its own delay overrides the retry policy's.
func ExampleEnvelope_RetryAfter() {
	e := new(envelope.Envelope)
	_ = e.RetryAfter(30*time.Second, errors.New("429 Too Many Requests"))
	fmt.Printf("%+v\n", e.Verdict())
	// Output: {Outcome:retried Cause:429 Too Many Requests Delay:30s}
}

// A message that is only early has not failed, and spends no attempt.
func ExampleEnvelope_Postpone() {
	e := new(envelope.Envelope)
	_ = e.Postpone(time.Hour)
	fmt.Println(e.Verdict().Outcome, "for", e.Verdict().Delay)
	// Output: postponed for 1h0m0s
}

// Requeue leaves a message to any consumer, such as a newer release.
func ExampleEnvelope_Requeue() {
	e := &envelope.Envelope{Message: envelope.Message{Type: "order.v2"}}
	if e.Type != "order.v1" {
		_ = e.Requeue()
	}
	fmt.Println(e.Verdict().Outcome)
	// Output: requeued
}

func ExampleEnvelope_Commit() {
	e := new(envelope.Envelope)
	if err := e.Commit(context.Background()); err != nil {
		fmt.Println("it may be delivered again:", err)
		return
	}
	fmt.Println(e.Verdict().Outcome)
	// Output: acked
}

// Middleware is a function from one Handler to another.
func ExampleEnvelope_Verdict() {
	logged := func(next envelope.Handler) envelope.Handler {
		return func(ctx context.Context, e *envelope.Envelope) error {
			err := next(ctx, e)
			fmt.Println(e.ID, e.Verdict().Outcome)
			return err
		}
	}
	handle := logged(func(_ context.Context, e *envelope.Envelope) error {
		return e.Retry(errors.New("timeout"))
	})

	_ = handle(context.Background(), &envelope.Envelope{Message: envelope.Message{ID: "order-7"}})
	// Output: order-7 retried
}
