package integration_test

import (
	"context"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

func TestHeadersReadAlikeWhateverTypeTheProducerChose(t *testing.T) {
	numbers := map[int64]any{-7: int8(-7), 300: int16(300), 70000: int32(70000), 1<<53 + 1: int64(1<<53 + 1), 200: uint8(200), 5: 5.0, 42: "42"}
	onQueueAndStream(t, func(t *testing.T, b *bed, start func(envelope.Handler), _ string) {
		var handled journal[envelope.Message]
		start(func(_ context.Context, e *envelope.Envelope) error { handled.add(e.Message); return e.Ack() })
		for want, n := range numbers {
			mq.Publish(t, "", b.queue, amqp.Publishing{Headers: amqp.Table{"want": want, "n": n, "tenant": []byte("acme")}})
		}
		for _, m := range handled.wait(t, len(numbers)) {
			if n, err := m.HeaderInt("n"); err != nil || n != m.Headers["want"] {
				t.Errorf("%#v gave %d, %v", m.Headers, n, err)
			}
			if tenant, err := m.HeaderString("tenant"); err != nil || tenant != "acme" {
				t.Errorf("%#v gave %q, %v", m.Headers, tenant, err)
			}
		}
	})
}
