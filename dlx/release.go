package dlx

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// release hands back every letter that was not acked, and waits until the broker
// counts them again. Once ctx ends it does only what keeps acks from being lost.
func (r *reader) release(ctx context.Context) error {
	defer r.window.reset()
	if len(r.lanes) == 0 {
		return nil
	}
	var err error
	if r.lane().unsure() && r.renewing {
		time.Sleep(lull) // which also makes them stick
	} else if r.lane().unsure() {
		err = r.lane().sync(r.queue, func(d amqp.Delivery) { r.left, r.worn = r.left-1, d.Redelivered })
	}
	// A quorum queue puts what comes back behind what came back earlier. So to
	// keep their order, the rest of those have to come out and go back too.
	for err == nil && ctx.Err() == nil && r.worn && r.left > 0 && r.held() > 0 && !r.renewing {
		_, err = r.next(ctx, maxWindow)
	}
	var waiting int
	if err == nil && r.held() > 0 {
		waiting, err = r.waiting()
	}
	// A quorum queue takes letters back some time after their channel has closed. So the
	// lanes close oldest first, and each waits for the letters of the one before.
	inOrder := true
	for _, l := range r.lanes {
		err = cmp.Or(err, l.close())
		waiting += l.held
		if inOrder && err == nil && ctx.Err() == nil && l.held > 0 && l != r.lane() {
			inOrder, err = r.awaitReturn(ctx, waiting)
		}
	}
	if err == nil && r.held() > 0 {
		_, err = r.awaitReturn(context.WithoutCancel(ctx), waiting)
	}
	return err
}

func (r *reader) held() (n int) {
	for _, l := range r.lanes {
		n += l.held
	}
	return n
}

// awaitReturn waits until want letters wait, and reports whether they do. If it may
// not count them, it only pauses.
func (r *reader) awaitReturn(ctx context.Context, want int) (back bool, err error) {
	if r.uncounted {
		return link.Sleep(ctx, lull), nil
	}
	err = r.session.With(func(ch *amqp.Channel) (err error) {
		back, err = awaitReady(ctx, ch, r.queue, want)
		return err
	})
	return back, err
}

// awaitReady waits until a queue has want messages. Another client may be taking
// them, so it gives up once the count has not risen for about 2 s.
func awaitReady(ctx context.Context, ch *amqp.Channel, queue string, want int) (reached bool, err error) {
	const polls, maxPause = 25, 100 * time.Millisecond
	for most, flat := 0, 0; flat < polls; flat++ {
		n, err := ready(ch, queue)
		if err != nil || n >= want {
			return err == nil, err
		}
		if n > most {
			most, flat = n, 0
		}
		if !link.Sleep(ctx, min(time.Millisecond<<flat, maxPause)) {
			break
		}
	}
	return false, nil
}
