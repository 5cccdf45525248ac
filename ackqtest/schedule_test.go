package ackqtest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func TestScheduledMessagesInASimulation(t *testing.T) {
	remind := func(pub *publisher.Publisher) envelope.Handler {
		return func(ctx context.Context, e *envelope.Envelope) error {
			if e.ID != "first" {
				return e.Ack()
			}
			err := errors.Join(
				pub.PublishAt(ctx, "elsewhere", envelope.Message{ID: "other"}, time.Now().Add(72*time.Hour)),
				pub.PublishAt(ctx, "test", envelope.Message{ID: "again"}, time.Now().Add(time.Hour)))
			if err != nil {
				return e.DeadLetter(err)
			}
			return e.Ack()
		}
	}
	r := ackqtest.RunPublishingHandler(t, consumer.Config{}, publisher.Config{}, remind, envelope.Message{ID: "first"})
	if len(r.Published) != 2 || len(r.Attempts) != 2 || r.Attempts[1].Start != time.Hour || len(r.Left) > 0 {
		t.Fatal(r)
	}
	if p := r.Published[0]; p.Exchange != "" || p.RoutingKey != "elsewhere" || p.Delay != 72*time.Hour || p.TTL != 0 || p.Headers != nil {
		t.Errorf("it was published as %+v", p)
	}
	r = ackqtest.Simulation{StrictRouting: true, StopAfter: time.Minute}.RunPublishingHandler(t, consumer.Config{}, publisher.Config{}, remind, envelope.Message{ID: "first"})
	if len(r.DeadLetters) != 1 || len(r.Left["test"]) != 1 || r.Left["test"][0].ID != "again" {
		t.Error(r)
	}
}
