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
	shared        bool // key is the queue that the shared delay queues lead to
}

// wrapError adds the destination of a copy to its error, and a hint on how to fix it.
func (a address) wrapError(err error) error {
	var hint string
	missing := errors.Is(err, pipe.ErrUnroutable) || topology.Missing(err)
	if errors.Is(err, pipe.ErrRefused) {
		hint = ` (a full queue refuses it, perhaps by a policy with "max-length" or "max-length-bytes": run "ackq check")`
	}
	if a.shared {
		return fmt.Errorf("cannot put a retry of %q in the shared delay queues%s: %w", a.key, hint, err)
	} else if a.retry {
		if missing {
			hint = " (with NoDeclare, retry.Declare creates it)"
		}
		return fmt.Errorf("cannot put a retry in the delay queue %q%s: %w", a.key, hint, err)
	}
	if missing {
		hint = " (check QueueOptions.DeadLetterExchange and DeadLetterKey)"
	}
	return fmt.Errorf("cannot dead-letter to exchange %q with routing key %q%s: %w", a.exchange, a.key, hint, err)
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
		if q.HasDeadLetterQueue && target.Exchange == topology.DeadExchange(q.Base()) {
			c.CheckDeadLetters(s)
			return c.cfg.Declarer.DeadLetterQueue(s, q.Base())
		}
		// The exchange is the user's. Only the publish can tell whether it leads to a queue.
		if err := conn.RestoreRoutes(s, target.Exchange); err != nil {
			c.cfg.Log.Warn("cannot restore all that the dead-letter exchange routes to", "error", err)
		}
		return nil
	})
}

// findDeadLetters updates the target. If the broker refuses the lookup, it keeps the last one.
func (c *Copier) findDeadLetters(ctx context.Context) error {
	if c.skipTargetLookup.Load() {
		return nil
	}
	target, err := link.Do(ctx, c.cfg.Conn.Consume, func(s *link.Session) (topology.Target, error) {
		target, err := topology.FindDeadLetterTarget(s, c.cfg.Queue, c.cfg.Declarer != nil)
		if link.Code(err) == amqp.InternalError {
			c.skipTargetLookup.Store(true)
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
