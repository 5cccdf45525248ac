package integration_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

func TestFailedAndExpiredMessagesAreReplayedAfresh(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, other := mq.Exchange(t), mq.Queue(t)
		b.cfg.QueueOptions.Bindings, b.cfg.Retry = []broker.Binding{{Exchange: exchange}}, every(0, 2)
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
		b.must(b.conn.DeclareQueue(b.ctx, other, broker.QueueOptions{Bindings: b.cfg.QueueOptions.Bindings}))
		b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		mq.Publish(t, exchange, "key", amqp.Publishing{MessageId: "expired", Expiration: "1"})
		b.holds(b.dlq, 1)
		mq.Publish(t, exchange, "key", amqp.Publishing{MessageId: "failed"})

		var runs journal[envelope.Envelope]
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			runs.add(*e)
			return errBoom
		})
		b.holds(b.dlq, 2)
		dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
		b.must(err)
		reasons := map[string]dlx.Reason{}
		for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
			b.must(err)
			if reasons[l.ID] = l.Reason; l.Exchange != exchange || l.RoutingKey != "key" || time.Since(l.FailedAt) > time.Hour ||
				l.ID == "failed" && (l.Attempts != 2 || l.Error != "boom") {
				t.Errorf("parked as %+v", l)
			}
		}
		if n, err := dead.Replay(b.ctx, dlx.Filter{}); n != 2 || err != nil || reasons["expired"] != dlx.Expired || reasons["failed"] != dlx.Failed {
			t.Fatalf("replayed %d of %v: %v", n, reasons, err)
		}

		attempts := map[string][]int{}
		for _, e := range runs.wait(t, 6) {
			if attempts[e.ID] = append(attempts[e.ID], e.Attempt); e.Exchange != exchange || e.RoutingKey != "key" || e.Headers != nil {
				t.Errorf("ran as %+v", e)
			}
		}
		if !reflect.DeepEqual(attempts, map[string][]int{"expired": {1, 2}, "failed": {1, 2, 1, 2}}) {
			t.Errorf("attempts were %v", attempts)
		}
		b.holds(b.dlq, 2)
		b.must(w.stop(t))
		b.holds(other, 1) // its own "failed"; its "expired" is long gone
	})
}
