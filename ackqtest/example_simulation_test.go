package ackqtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

func ExampleRunHandler() {
	_ = func(t *testing.T) { // the body of a test
		r := ackqtest.RunHandler(t, consumer.Config{}, charge, envelope.Message{Body: []byte("bank is down")})
		if len(r.DeadLetters) != 1 || r.DeadLetters[0].Attempts != 5 || r.Elapsed != 15*time.Second {
			t.Error(r)
		}
	}
}

// forward makes a handler that passes each message on to the queue "payments".
func forward(pub *publisher.Publisher) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		if err := pub.Publish(ctx, "payments", e.Message); err != nil {
			return err
		}
		return e.Ack()
	}
}

func ExampleRunPublishingHandler() {
	_ = func(t *testing.T) { // the body of a test
		r := ackqtest.RunPublishingHandler(t, consumer.Config{}, publisher.Config{}, forward, envelope.Message{Body: []byte("good")})
		if len(r.Published) != 1 || r.Published[0].RoutingKey != "payments" {
			t.Error(r)
		}
	}
}

// setup is what main calls between service.New and Run.
func setup(ctx context.Context, s *service.Service) error {
	pub, err := s.Publisher(ctx, publisher.Config{})
	if err != nil {
		return err
	}
	s.Handle(consumer.Config{Queue: "orders"}, forward(pub))
	s.Handle(consumer.Config{Queue: "payments"}, charge)
	return nil
}

func ExampleRunService() {
	_ = func(t *testing.T) { // the body of a test
		r := ackqtest.RunService(t, setup, ackqtest.Input{Queue: "orders", Message: envelope.Message{Body: []byte("stolen")}})
		if len(r.Published) != 1 || len(r.DeadLetters) != 1 || r.DeadLetters[0].Queue != "payments" {
			t.Error(r)
		}
	}
}

// export is a long job, which gives its message back when the service stops.
func export(_ context.Context, e *envelope.Envelope) error {
	select {
	case <-time.After(20 * time.Minute):
		return e.Ack()
	case <-e.Draining():
		return e.Requeue()
	}
}

func ExampleSimulation() {
	_ = func(t *testing.T) { // the body of a test
		sim := ackqtest.Simulation{StopAfter: 10 * time.Minute}
		r := sim.RunHandler(t, consumer.Config{Queue: "exports"}, export, envelope.Message{})
		if r.Attempts[0].Outcome != envelope.Requeued || len(r.Left["exports"]) != 1 {
			t.Error(r)
		}
	}
}
