package consumer_test

import (
	"context"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
)

// runBatches acks every batch, after a minute if it begins with a suspect. It sends the sizes of the others.
func (q *virtualQueue) runBatches() <-chan int {
	sizes := make(chan int, 100)
	go func() {
		_ = q.RunBatch(q.t.Context(), func(_ context.Context, batch []*envelope.Envelope) error {
			if batch[0].ID == "suspect" {
				time.Sleep(time.Minute)
			} else {
				sizes <- len(batch)
			}
			for _, e := range batch {
				_ = e.Ack()
			}
			return nil
		})
	}()
	return sizes
}

func TestABatchThatTheBurstLimitsWaitsForTheRate(t *testing.T) {
	onVirtualQueue(t, consumer.Config{BatchSize: 10, BatchWait: time.Minute, RateLimit: rate.NewLimiter(0.1, 2)}, func(t *testing.T, q *virtualQueue) {
		q.publish(8, 0)
		q.runBatches()
		time.Sleep(5 * time.Second)
		if s := q.Status(); s.WaitingFor != "rate" {
			t.Errorf("it waits for %q: %s", s.WaitingFor, s.Reason)
		}
	})
}

func TestBatchesStillFillBesideASlowSuspect(t *testing.T) {
	onVirtualQueue(t, consumer.Config{Workers: 2, BatchSize: 10, BatchWait: 5 * time.Second}, func(t *testing.T, q *virtualQueue) {
		sizes := q.runBatches()
		time.Sleep(time.Second)
		q.must(q.plain.Publish("", "q.suspects", false, false, amqp.Publishing{MessageId: "suspect"}))
		time.Sleep(20 * time.Second)
		if active := q.Status().Active; active != 1 {
			t.Fatalf("%d are running, want the suspect", active)
		}
		for range 20 {
			q.publish(1, 0)
			time.Sleep(100 * time.Millisecond)
		}
		if got := []int{<-sizes, <-sizes}; !slices.Equal(got, []int{10, 10}) {
			t.Errorf("the first batches had %v messages", got)
		}
		time.Sleep(time.Minute)
	})
}
