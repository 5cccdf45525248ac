package dlx

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// release requeues every letter that was not acked, and waits until the broker counts
// them again. Once ctx ends, it does only what is needed not to lose acks.
func (r *reader) release(ctx context.Context) error {
	defer r.window.reset()
	if len(r.channels) == 0 {
		return nil
	}
	var err error
	if r.channel().needsSync() && r.renewing {
		time.Sleep(idleInterval) // the wait also keeps the close from losing acks
	} else if r.channel().needsSync() {
		err = r.channel().sync(r.queue, func(d amqp.Delivery) { r.remaining, r.redelivered = r.remaining-1, d.Redelivered })
	}
	// A quorum queue puts requeued letters behind those that were requeued earlier. To
	// keep the order, the rest of the earlier ones must be taken and requeued too.
	for err == nil && ctx.Err() == nil && r.redelivered && r.remaining > 0 && r.unacked() > 0 && !r.renewing {
		_, err = r.next(ctx, maxWindow)
	}
	var waiting int
	if err == nil && r.unacked() > 0 {
		waiting, err = r.waiting()
	}
	// A quorum queue requeues letters some time after their channel has closed. So the
	// channels close oldest first, and each waits for the letters of the one before.
	inOrder := true
	for _, c := range r.channels {
		err = cmp.Or(err, c.close())
		waiting += c.unacked
		if inOrder && err == nil && ctx.Err() == nil && c.unacked > 0 && c != r.channel() {
			inOrder, err = r.awaitRequeue(ctx, waiting)
		}
	}
	if err == nil && r.unacked() > 0 {
		_, err = r.awaitRequeue(context.WithoutCancel(ctx), waiting)
	}
	return err
}

func (r *reader) unacked() (n int) {
	for _, c := range r.channels {
		n += c.unacked
	}
	return n
}

// awaitRequeue waits until want letters are ready, and reports whether they are. If it
// may not count them, it only pauses.
func (r *reader) awaitRequeue(ctx context.Context, want int) (requeued bool, err error) {
	if r.cannotCount {
		return link.Sleep(ctx, idleInterval), nil
	}
	err = r.session.With(func(ch *amqp.Channel) (err error) {
		requeued, err = awaitReady(ctx, ch, r.queue, want)
		return err
	})
	return requeued, err
}

// awaitReady waits until a queue has want messages. Another client may be taking
// them, so it gives up once the count has not risen for about 2 s.
func awaitReady(ctx context.Context, ch *amqp.Channel, queue string, want int) (reached bool, err error) {
	const polls, maxPause = 25, 100 * time.Millisecond
	for highest, unchanged := 0, 0; unchanged < polls; unchanged++ {
		n, err := ready(ch, queue)
		if err != nil || n >= want {
			return err == nil, err
		}
		if n > highest {
			highest, unchanged = n, 0
		}
		if !link.Sleep(ctx, min(time.Millisecond<<unchanged, maxPause)) {
			break
		}
	}
	return false, nil
}
