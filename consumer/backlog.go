package consumer

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
)

// Backlog asks the broker how many messages wait, in all partitions, and returns that with the time
// that they need. Only Run and RunBatch measure that time. It fails as [broker.Conn.Inspect] does.
func (c *Consumer) Backlog(ctx context.Context) (health.Backlog, error) {
	queues := []string{c.cfg.Queue}
	if c.partitions != nil {
		queues = c.partitions.queue.QueueNames()
	}
	ready := 0
	for _, name := range queues {
		info, err := c.broker.Inspect(ctx, name)
		if err != nil {
			return health.Backlog{}, fmt.Errorf("consumer: %w", err)
		}
		ready += info.Ready
	}
	_, waiting := c.runner.Scheduler.Load()
	return health.Backlog{Messages: ready + waiting, ServiceTime: c.runner.Scheduler.ServiceTime(), Workers: c.cfg.Workers}, nil
}

// offerBacklog calls the Backlog hook, if there is one. Its use ends with the start of the shutdown.
func (c *Consumer) offerBacklog(from observe.Source) {
	if hook := c.conn.Hooks().Backlog; hook != nil {
		if stopped := hook(from, c.Backlog); stopped != nil {
			context.AfterFunc(c.runner.Closing(), stopped)
		}
	}
}
