package stream

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
)

const (
	// windowBytes is what the windows of a Reader hold together, as far as past sizes tell.
	windowBytes = 16 << 20

	// firstWindow is small, since nothing is known of the sizes yet.
	firstWindow = 4

	lookEvery = time.Second
)

var errCancelled = errors.New("the broker cancelled the subscription: the stream was deleted or moved")

// A subscription feeds a pass from one channel. On a stream an ack only asks for
// more, so a delivery is acked as it is taken. While the pass has no room none is
// taken, and up to a window of them waits in amqp091-go.
type subscription struct {
	*pass
	session *link.Session
	ch      *amqp.Channel
	window  int

	last       int64  // the latest offset that the pass has
	tag, acked uint64 // of the latest delivery, and of the latest ack
	sized      int    // deliveries since the window was last considered
	bytes      int
	watch      watch
}

// read subscribes where ps has got to. It returns nil if the pass has ended, or
// needs another window.
func (p *partition) read(s *link.Session, ps *pass, lk *lock) error {
	missing, err := p.r.layout.ensure(s, p.number)
	if missing {
		p.void = ps.latest()
	}
	if err != nil {
		return err
	}
	ch, err := s.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	p.mu.Lock()
	sub := &subscription{pass: ps, session: s, ch: ch, window: p.window, last: ps.latest()}
	p.mu.Unlock()
	void := p.void
	if p.void = -1; void >= 0 && void == sub.last {
		return sub.startOver()
	}
	// It asks for the latest message again, whose arrival shows that the stream has it.
	deliveries, err := subscribe(ch, p.name, "ackq", max(sub.last, 0), sub.window)
	if err != nil {
		return err
	}
	p.report(health.Subscribed, nil)
	return sub.serve(deliveries, closes, lk.lost())
}

func (sub *subscription) serve(deliveries <-chan amqp.Delivery, closes <-chan *amqp.Error, lost <-chan struct{}) error {
	ticks := time.NewTicker(lookEvery)
	defer ticks.Stop()
	ended := sub.epoch.Context().Done()
	for {
		from := deliveries
		if !sub.hasRoom(sub.window) {
			from, sub.watch.lagged = nil, true
		}
		select {
		case raw, ok := <-from:
			if !ok && sub.ch.IsClosed() {
				return closeError(<-closes)
			} else if !ok {
				return errCancelled
			}
			if again, err := sub.take(&delivery{pass: sub.pass, raw: raw, frameMax: sub.session.FrameMax()}); !again || err != nil {
				return err
			}
		case <-sub.room:
		case <-ticks.C:
			if err := sub.ack(); err != nil { // or the broker's ack timeout would close an idle channel
				return err
			}
			if from != nil && sub.tag == 0 && sub.last >= 0 {
				if err := sub.checkEnd(); err != nil {
					return err
				}
			}
		case reason := <-closes:
			return closeError(reason)
		case <-lost:
			return errLockLost
		case <-ended:
			return nil
		}
	}
}

// take reports false if the subscription should be replaced.
func (sub *subscription) take(d *delivery) (again bool, err error) {
	if d.offset, err = offsetOf(&d.raw, sub.p.name); err != nil {
		return false, err
	}
	if sub.tag = d.raw.DeliveryTag; sub.tag == 1 {
		sub.noteReached()
	}
	if d.offset > sub.last+1 {
		if again, err := sub.checkGap(d.offset); !again || err != nil {
			return false, err
		}
	}
	sub.sized++
	sub.bytes += len(d.raw.Body) + field.Size(d.raw.Headers)
	if d.offset > sub.last {
		sub.last = d.offset
		sub.push(d)
	}
	if sub.tag-sub.acked > uint64(sub.window/4) {
		err = sub.ack()
	}
	return !sub.resize(), err
}

func (sub *subscription) ack() error {
	if sub.acked == sub.tag {
		return nil
	}
	sub.acked = sub.tag
	return sub.ch.Ack(sub.tag, true)
}

// resize reports whether the sizes so far call for a window that is at least
// twice or at most half this one, and sets that for the next subscription.
func (sub *subscription) resize() bool {
	p, r := sub.p, sub.p.r
	budget := windowBytes / r.layout.count()
	if sub.sized < sub.window && sub.bytes < 2*budget {
		return false
	}
	want := r.window(budget / (sub.bytes/sub.sized + 1))
	if sub.sized, sub.bytes = 0, 0; want < 2*sub.window && want > sub.window/2 {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window = want
	return true
}

// window returns the allowed window nearest to n that keeps the workers busy.
func (r *Reader) window(n int) int {
	return r.limits.Clamp(max(n, firstWindow, r.cfg.Workers*r.cfg.BatchSize))
}

func closeError(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}
