package ackqtest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

func TestRunHandlerWithPartitions(t *testing.T) {
	t.Parallel()
	r := ackqtest.RunHandler(t, consumer.Config{Partitions: 3}, charge, envelope.Message{Body: []byte("bank is down")})
	if len(r.DeadLetters) != 1 || r.DeadLetters[0].Attempts != 5 || r.DeadLetters[0].Queue != "test" || len(r.Published) != 0 {
		t.Error(r)
	}
}

func TestRunServiceWithPartitions(t *testing.T) {
	t.Parallel()
	r := ackqtest.Simulation{StopAfter: 5 * time.Second}.RunService(t, func(ctx context.Context, s *service.Service) error {
		pub, err := s.Publisher(ctx, publisher.Config{Exchange: "paused", Partitions: 2})
		s.Handle(consumer.Config{Queue: "paused", Partitions: 2}, charge)
		s.Handle(consumer.Config{Queue: "orders", Partitions: 3}, func(ctx context.Context, e *envelope.Envelope) error {
			return errors.Join(pub.Publish(ctx, e.RoutingKey, envelope.Message{TTL: time.Second}), e.RetryAfter(time.Minute, errors.New("later")))
		})
		return errors.Join(err, s.Pause("paused"))
	}, ackqtest.Input{Exchange: "orders", RoutingKey: "1"})

	if p := r.Published; len(p) != 1 || p[0].Exchange != "paused" || p[0].RoutingKey != "1" {
		t.Error(r)
	}
	if d := r.DeadLetters; len(d) != 1 || d[0].Queue != "paused" || d[0].RoutingKey != "1" || d[0].Error != "expired" {
		t.Error(r)
	}
	if left := r.Left["orders"]; len(left) != 1 || left[0].RoutingKey != "1" {
		t.Error(r)
	}
}

func TestTheBrokerKnowsAPartitionedQueueByItsName(t *testing.T) {
	b := ackqtest.NewBroker()
	defer b.Close()
	conn, err := broker.Dial(t.Context(), b.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	pub, err := publisher.New(t.Context(), conn, publisher.Config{Exchange: "q", Partitions: 3})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(b.WaitIdle(t.Context(), "q"), pub.Publish(t.Context(), "key", envelope.Message{})); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if got, err := b.Messages("q"); len(got) != 1 || got[0].RoutingKey != "key" || !errors.Is(b.WaitIdle(ctx, "q"), context.DeadlineExceeded) {
		t.Errorf("it is idle, or holds %+v: %v", got, err)
	}
}
