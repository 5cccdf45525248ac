package consumer

import (
	"context"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// reserveAndDeclare makes sure of the channels first, so that a Consumer that
// cannot have them leaves no queue behind.
func (c *Consumer) reserveAndDeclare(ctx context.Context) (err error) {
	need := link.Need{Consume: 1}
	if !c.auto {
		need.Publish = 1 // for its copies
		need.Spare = !c.cfg.NoCrashProtection && c.declarer != nil && c.queue.Args[topology.ArgType] == topology.Quorum
	}
	if c.reserved, err = c.conn.Reserve(ctx, need); err != nil {
		return err
	}
	if _, err = link.Do(ctx, c.conn.Consume, c.declare); err != nil {
		c.reserved.Release()
	}
	return err
}
