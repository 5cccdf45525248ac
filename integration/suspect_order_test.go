package integration_test

import (
	"context"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
)

func TestSuspectsOfOneKeyRunInOrder(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key = func(*envelope.Envelope) string { return "one" }
	first := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
	mq.Fill(t, b.queue, 1)
	rig.Eventually(t, "it has declared the queue of suspects", func() bool { return first.Status().Acked == 1 })
	b.must(first.stop(t))

	want := []string{"a", "b", "c"}
	for _, id := range want {
		mq.Publish(t, "", b.queue+".suspects", amqp.Publishing{MessageId: id})
	}
	var ran journal[string]
	b.run(func(_ context.Context, e *envelope.Envelope) error {
		ran.add(e.ID)
		return e.Ack()
	})
	if got := ran.wait(t, len(want)); !slices.Equal(got, want) {
		t.Errorf("they ran in the order %v", got)
	}
}
