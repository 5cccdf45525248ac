package dlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
)

// An action is what an operation does with the letters that it selects.
type action interface {
	// take starts on a letter. It returns errStopScan to end the scan early.
	take(ctx context.Context, l *Letter, d *amqp.Delivery, h header.History) error

	// settle completes what was taken, and calls remove with the delivery tags
	// of the letters that must go, in rising order.
	settle(ctx context.Context, remove func(tags []uint64) error) error
}

var errStopScan = errors.New("enough letters")

// A viewer is called with each letter until it returns false.
type viewer func(*Letter) bool

func (view viewer) take(_ context.Context, l *Letter, _ *amqp.Delivery, _ header.History) error {
	if !view(l) {
		return errStopScan
	}
	return nil
}

func (viewer) settle(context.Context, func([]uint64) error) error { return nil }

type purger struct {
	tags    []uint64
	removed int
}

func (p *purger) take(_ context.Context, _ *Letter, d *amqp.Delivery, _ header.History) error {
	p.tags = append(p.tags, d.DeliveryTag)
	return nil
}

func (p *purger) settle(_ context.Context, remove func([]uint64) error) error {
	tags := p.tags
	p.tags = nil
	if err := remove(tags); err != nil {
		return err
	}
	p.removed += len(tags)
	return nil
}

type replayer struct {
	verb         string // of the operation, for errors
	conn         *link.Conn
	finder       *finder
	pipe         *pipe.Pipe
	frameMax     int
	sent         []replay
	confirmed    int
	withoutQueue int // selected letters that name no queue
}

// A replay is an unconfirmed copy, and the delivery tag of its letter.
type replay struct {
	item *pipe.Item
	tag  uint64
}

func newReplayer(q *Queue, verb string) *replayer {
	return &replayer{verb: verb, conn: q.conn, finder: newFinder(q), pipe: pipe.New(q.conn, maxWindow)}
}

func (r *replayer) take(ctx context.Context, _ *Letter, d *amqp.Delivery, h header.History) error {
	if h.Queue == "" {
		r.withoutQueue++
		return nil
	}
	if err := r.connect(ctx); err != nil {
		return err
	}
	whole, err := r.finder.wholeQueue(ctx, h) // Match may have changed the Letter
	if err != nil {
		return err
	}
	origin := header.History{Queue: h.Queue, Exchange: h.Exchange, RoutingKey: h.RoutingKey, Stream: h.Stream, Offset: h.Offset}
	routed, origin, err := r.finder.route(ctx, d, origin, whole)
	if err != nil {
		return err
	}
	it := &pipe.Item{Key: origin.Queue, Mandatory: true}
	// If the sender's headers leave no room for the origin, the letter has none to lose.
	it.Message, _ = header.Copy(routed, origin, r.frameMax-header.QueueRoom)
	if err := r.pipe.Send(ctx, it); err != nil {
		return err
	}
	r.sent = append(r.sent, replay{it, d.DeliveryTag})
	return nil
}

// connect learns the frame size, once.
func (r *replayer) connect(ctx context.Context) error {
	if r.frameMax != 0 {
		return nil
	}
	s, err := r.conn.Publish.Session(ctx)
	if err != nil {
		return fmt.Errorf("connect to publish: %w", err)
	}
	r.frameMax = s.FrameMax()
	return nil
}

// settle continues after a copy that failed, since later ones may have arrived.
func (r *replayer) settle(ctx context.Context, remove func([]uint64) error) error {
	var tags []uint64
	var failure error
	for _, c := range r.sent {
		if err := r.pipe.Wait(ctx, c.item); err == nil {
			tags = append(tags, c.tag)
		} else if failure == nil {
			failure = fmt.Errorf("a letter stays parked; %s again once queue %q exists and can take it: %w", r.verb, c.item.Key, err)
		}
	}
	r.sent = nil
	r.confirmed += len(tags)
	return cmp.Or(failure, remove(tags))
}

// withoutQueueError reports the letters that name no queue to replay to.
func (r *replayer) withoutQueueError() error {
	if r.withoutQueue == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d of the letters do not say which queue they failed in, and stay parked; publish or purge those yourself",
		pipe.ErrUnroutable, r.withoutQueue)
}
