package topology

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// CheckRunning returns an error if a queue cannot take messages now. A quorum queue
// that is down, or that another client is still creating, can be declared and counts
// as empty. Asking it for a message fails and closes the connection, so that is done aside.
func CheckRunning(ctx context.Context, conn *link.Conn, name string) error {
	q, err := link.Do(ctx, conn.Consume, func(s *link.Session) (q amqp.Queue, err error) {
		err = s.With(func(ch *amqp.Channel) (err error) {
			q, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
			return err
		})
		return q, err
	})
	if err == nil && q.Messages == 0 && q.Consumers == 0 {
		err = conn.Aside(ctx, func(s *link.Session) error {
			return s.With(func(ch *amqp.Channel) error {
				_, _, err := ch.Get(name, false)
				return err
			})
		})
	}
	switch code := link.Code(err); {
	case err == nil:
		return nil
	case code == 0, code == amqp.InternalError, code == amqp.NotFound, code == amqp.ConnectionForced:
		return fmt.Errorf("%q does not answer; start its nodes, or wait for it: %w", name, err)
	}
	return nil // any other refusal, as for a permission, says nothing about the queue
}
