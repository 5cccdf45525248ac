package copier

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// An address is where one copy is published.
type address struct {
	exchange, key string
	retry         bool // key is a delay queue
}

// explain adds to the error of a copy where it was going, and what to do.
func (a address) explain(err error) error {
	var fix string
	lost := errors.Is(err, pipe.ErrUnroutable) || topology.Missing(err)
	if errors.Is(err, pipe.ErrRefused) {
		fix = ` (a full queue refuses it, perhaps by a policy with "max-length" or "max-length-bytes": run "ackq check")`
	}
	if a.retry {
		if lost {
			fix = " (with NoDeclare, retry.Declare creates it)"
		}
		return fmt.Errorf("cannot put a retry in the delay queue %q%s: %w", a.key, fix, err)
	}
	if lost {
		fix = " (check QueueOptions.DeadLetterExchange and DeadLetterKey)"
	}
	return fmt.Errorf("cannot dead-letter to exchange %q with routing key %q%s: %w", a.exchange, a.key, fix, err)
}

// deadLetterAddress returns where a dead letter goes that was first published with key.
func (c *Copier) deadLetterAddress(key string) address {
	target := c.target.Load()
	if target.HasKey {
		key = target.Key
	}
	return address{exchange: target.Exchange, key: key}
}

// prepareDeadLetters finds out where dead letters go, and declares that place.
func (c *Copier) prepareDeadLetters(ctx context.Context) error {
	if err := c.findDeadLetters(ctx); err != nil {
		return err
	}
	q, conn, target := c.cfg.Queue, c.cfg.Conn, c.target.Load()
	return c.declare(ctx, func(s *link.Session) error {
		if q.Parks && target.Exchange == topology.DeadExchange(q.Name) {
			c.CheckDeadLetters(s)
			return c.cfg.Declarer.Parking(s, q.Name)
		}
		// The exchange is the user's. Only the publish can tell whether it leads to a queue.
		if err := conn.RestoreRoutes(s, target.Exchange); err != nil {
			c.cfg.Log.Warn("cannot restore all that the dead-letter exchange routes to", "error", err)
		}
		return nil
	})
}

// findDeadLetters updates the target. If the broker will not say, the last known one stands.
func (c *Copier) findDeadLetters(ctx context.Context) error {
	if c.mustNotAsk.Load() {
		return nil
	}
	target, err := link.Do(ctx, c.cfg.Conn.Consume, func(s *link.Session) (topology.Target, error) {
		target, err := topology.FindDeadLetters(s, c.cfg.Queue, c.cfg.Declarer != nil)
		if link.Code(err) == amqp.InternalError {
			c.mustNotAsk.Store(true)
		}
		return target, err
	})
	if err == nil {
		c.target.Store(&target)
	} else if link.Code(err) == 0 {
		return err
	}
	return nil
}
