package sendnow

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// maxBatch is how many copies are in flight, and so how many a failure can repeat.
	maxBatch = 1024

	// stallTimeout is how long a delay queue is held while nothing is delivered or confirmed.
	stallTimeout = 10 * time.Second
)

// read sends the retries that are in one delay queue now. Those that arrive
// later are left, so that it ends.
func (c *call) read(ctx context.Context, name string) error {
	n, err := c.lengthOnceFree(ctx, name)
	for err == nil && n > 0 {
		before := c.sent
		var again bool
		if again, err = c.pass(ctx, name, n); err != nil || !again {
			break
		}
		left := n - (c.sent - before)
		n, err = c.lengthOnceFree(ctx, name)
		n = min(n, left)
	}
	return err
}

// lengthOnceFree waits until a delay queue has taken back what its last reader held.
// A subscription that began sooner would get newer messages first, and so reorder them.
func (c *call) lengthOnceFree(ctx context.Context, name string) (int, error) {
	for start := time.Now(); ctx.Err() == nil; link.Sleep(ctx, 20*time.Millisecond) {
		switch q, err := topology.CountOn(c.session, name); {
		case topology.Missing(err):
			return 0, nil
		case err != nil, q.Consumers == 0:
			return q.Messages, err
		case time.Since(start) > stallTimeout:
			return 0, fmt.Errorf("the delay queue %q has a consumer; stop it, and run this again", name)
		}
	}
	return 0, ctx.Err()
}

// pass sends the retries among the first n messages of a delay queue. It reports
// whether it has left some because they did not fit in memory.
func (c *call) pass(ctx context.Context, name string, n int) (again bool, err error) {
	if err := c.out.err(); err != nil {
		return false, err
	}
	stall := time.AfterFunc(stallTimeout, func() {
		c.abort(fmt.Errorf("the broker has delivered and confirmed nothing for %v; check it and the network, and run this again", stallTimeout))
	})
	defer stall.Stop()
	alive := func() { stall.Reset(stallTimeout) }

	sub, err := subscribe(c.session, name, n, c.pick, alive)
	if err != nil {
		return false, err
	}
	for more := true; more && err == nil; {
		var batch []*retry
		if batch, err = sub.next(ctx, maxBatch); len(batch) > 0 {
			err = c.send(sub, batch, alive)
		}
		more = len(batch) > 0
	}
	if err = sub.close(err); errors.Is(err, errWindowFull) {
		if err = nil; !sub.skipped.Load() {
			c.unreached = append(c.unreached, name)
		}
	}
	return sub.skipped.Load(), err
}

// pick returns the retry that d is, or nil if d stays. A scheduled message has no owner.
func (c *call) pick(d *amqp.Delivery) *retry {
	queue := header.Owner(d)
	if !c.queues[queue] || header.SendID(d) == c.id {
		return nil
	}
	return &retry{
		SentRetry: delay.SentRetry{Queue: queue, Delay: header.Delay(d), Due: header.Due(d)},
		tag:       d.DeliveryTag,
		message:   header.DueNow(d, c.id, c.session.FrameMax()),
	}
}

// send publishes a batch, and acks those retries whose copies are confirmed.
func (c *call) send(sub *subscription, batch []*retry, alive func()) error {
	confirmed, sendErr := c.out.publish(batch, alive)
	if len(confirmed) == 0 {
		return sendErr
	}
	c.sent += len(confirmed)
	ackErr := sub.ack(confirmed, alive)
	if ackErr == nil && delay.IsLevel(sub.queue) {
		c.out.noteSent(confirmed)
	}
	if c.progress != nil {
		c.progress(c.sent)
	}
	if sendErr != nil {
		return sendErr
	}
	return ackErr
}
