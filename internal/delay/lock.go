package delay

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// WithSendLock runs f while no other process reads the levels. Two readers would each
// hold a part of a level, and put the parts back out of order.
func WithSendLock(ctx context.Context, s *link.Session, f func() error) error {
	return withLock(ctx, s, SendLock, "sending waiting retries", f)
}

// withLock runs f as the exclusive consumer of queue, so the lock ends with its process.
// doing says, for an error, what the holder of the lock does.
func withLock(ctx context.Context, s *link.Session, queue, doing string, f func() error) error {
	for pauses := link.NewBackOff(); ; {
		var taken bool
		err := s.With(func(ch *amqp.Channel) error {
			args := amqp.Table{topology.ArgType: topology.Classic, topology.ArgExpires: time.Minute.Milliseconds()}
			if _, err := ch.QueueDeclare(queue, true, false, false, false, args); err != nil {
				return err
			}
			_, err := ch.Consume(queue, "", false, true, false, false, nil)
			if taken = topology.InExclusiveUse(err); err != nil {
				return err
			}
			return f()
		})
		if !taken {
			return err
		} else if !link.SleepBackOff(ctx, pauses) {
			return fmt.Errorf("another process is %s: %w", doing, ctx.Err())
		}
	}
}
