package integration_test

import (
	"errors"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
)

// longName returns a name of about n bytes that is not ASCII. RabbitMQ closes the
// connection instead of sending a long error that has it.
func (b *bed) longName(n int) string {
	name := b.queue[len(b.queue)-10:] + strings.Repeat("я", n/2-5)
	b.t.Cleanup(func() {
		_ = b.conn.Close()
		for _, queue := range []string{name, name + ".dlq", name + ".suspects"} {
			mq.Delete(b.t, queue)
		}
		b.dropExchange(name)
		b.dropExchange(name + ".dlx")
	})
	return name
}

func TestALongNameThatIsNotASCIICanBeDeclaredAndDeleted(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		name, ctx := b.longName(230), dialCtx(t, rig.Timeout)
		b.foreignExchange(name, "fanout")
		b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: name, Args: map[string]any{"x-note": "a"}}}
		b.must(b.conn.DeclareQueue(ctx, name, b.cfg.QueueOptions))
		dialWantErr(t, b.conn.DeleteQueue(ctx, name, broker.DeleteQueueOptions{}), "set Force")
		b.must(b.conn.DeleteQueue(ctx, name, broker.DeleteQueueOptions{Force: true}))
		b.wantNoReconnect()

		if _, err := b.conn.Inspect(ctx, name); !errors.Is(err, broker.ErrNotFound) {
			dialWantErr(t, err, "probably missing")
		}
	})
}

func TestNoDeclareDeadLettersFromAQueueWhoseNameIsNotASCII(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		name, parked := b.longName(100), mq.Queue(t)
		b.foreignExchange(name, "fanout")
		mq.Declare(t, parked, "classic", nil)
		b.must(mq.Channel(t).QueueBind(parked, "", name, false, nil))
		mq.Declare(t, name, b.kind, amqp.Table{"x-dead-letter-exchange": name, "x-max-length": int64(5)})
		b.queue, b.cfg.Queue, b.cfg.NoDeclare, b.cfg.QueueOptions.DeadLetterExchange = name, name, true, name
		b.parksIn(parked)
		b.wantNoReconnect()
	})
}
