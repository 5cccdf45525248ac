package stream

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/link"
)

const (
	// windowBytes is what the windows of a Reader hold together.
	windowBytes = 16 << 20

	// minWindow is small, since nothing is known of the sizes yet.
	minWindow = 4

	// growthFactor is how many times larger a window gets at a step, once it has been overrun.
	growthFactor = 4

	checkInterval = time.Second
)

var errCancelled = errors.New("the broker cancelled the subscription: the stream was deleted or moved")

// A subscription feeds a pass from one channel. On a stream an ack only asks for
// more, so a delivery is acked as it is taken. While the pass has no room none is
// taken, and up to a window of them waits in its intake.
type subscription struct {
	*pass
	session *link.Session
	ch      *amqp.Channel
	intake  *intake
	window  int

	last       int64  // the latest offset that the pass has
	tag, acked uint64 // of the latest delivery, and of the latest ack
	sized      int    // deliveries since the window was last considered
	bytes      int    // of those
	largest    int    // of those
	watch      watch
	barrier    *barrier // nil unless one is known to lie ahead
}

// subscribeAndRead subscribes where ps has got to. It returns nil if the pass has ended, or
// needs another window.
func (p *partition) subscribeAndRead(s *link.Session, ps *pass, lk *lock) error {
	missing, err := p.r.layout.ensure(s, p.number)
	if missing {
		p.gaps.missingAt = ps.lastOffset()
	}
	if err != nil {
		return err
	}
	ch, err := s.ReservedChannel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	p.mu.Lock()
	sub := &subscription{pass: ps, session: s, ch: ch, window: p.window, last: ps.lastOffset()}
	p.mu.Unlock()
	missingAt := p.gaps.missingAt
	if p.gaps.missingAt = -1; missingAt >= 0 && missingAt == sub.last {
		return sub.restartFromBeginning()
	}
	// It asks for the latest message again, whose arrival shows that the stream has it.
	from, prefetch := max(sub.last, 0), sub.window
	if p.gaps.connCrashed {
		from = sub.last + 1 // the latest may be in a compressed batch
		if err := sub.findBarrier(); err != nil {
			return err
		}
	}
	if sub.atBarrier() {
		return sub.skipBarrier(closes, lk.lost())
	} else if sub.barrier != nil {
		prefetch = 1 // so that the broker reads no further than it is asked to
	}
	deliveries, err := subscribe(ch, p.name, "ackq", from, prefetch)
	if err != nil {
		return err
	}
	p.setState(health.Subscribed, nil)
	sub.intake = sub.startIntake(deliveries)
	defer close(sub.intake.stop)
	return sub.serve(closes, lk.lost())
}

func (sub *subscription) serve(closes <-chan *amqp.Error, lost <-chan struct{}) error {
	ticks := time.NewTicker(checkInterval)
	defer ticks.Stop()
	ended := sub.epoch.Context().Done()
	for tagAtTick := uint64(0); ; {
		from := sub.intake.out
		if !sub.hasRoom(sub.window) {
			from, sub.watch.lagged = nil, true
		}
		select {
		case d, ok := <-from:
			switch {
			case ok:
			case sub.ch.IsClosed():
				return link.CloseError(<-closes)
			case sub.intake.overflowed.Load():
				sub.shrink()
				return nil
			default:
				return errCancelled
			}
			if again, err := sub.take(d); !again || err != nil {
				return err
			}
			if sub.atBarrier() {
				return sub.skipBarrier(closes, lost)
			}
		case <-sub.roomFreed:
		case <-ticks.C:
			if err := sub.ack(); err != nil { // or the broker's ack timeout would close an idle channel
				return err
			}
			if from != nil && len(from) == 0 && sub.tag == tagAtTick {
				if err := sub.checkIdle(); err != nil {
					return err
				}
			}
			tagAtTick = sub.tag
		case reason := <-closes:
			return link.CloseError(reason)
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
	sub.bytes, sub.largest = sub.bytes+d.size, max(sub.largest, d.size)
	sub.intake.bytes.Add(-int64(d.size))
	if d.offset > sub.last {
		sub.last = d.offset
		sub.push(d)
	}
	switch {
	case sub.atBarrier(): // an ack would make the broker read on
		return true, nil
	case sub.barrier != nil:
		return true, sub.ack()
	}
	if sub.tag-sub.acked > uint64(sub.window/4) && !sub.intake.overflowed.Load() {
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
	if sub.sized < sub.window {
		overrun := sub.bytes >= 2*r.budget() && sub.window > r.window(0)
		if overrun {
			sub.shrink()
		}
		return overrun
	}
	want := r.window(r.budget() / (sub.bytes/sub.sized + 1))
	// After an overflow, larger messages are known to follow.
	if sub.sized, sub.bytes, sub.largest = 0, 0, 0; want < 2*sub.window && want > sub.window/2 || sub.intake.overflowed.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window = want; p.shrunk {
		p.window = min(want, growthFactor*sub.window)
	}
	return true
}

// shrink sets the next window by the largest recent message, since a mean would
// still count the small ones before it.
func (sub *subscription) shrink() {
	p, r := sub.p, sub.p.r
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window, p.shrunk = r.window(min(sub.window/2, r.budget()/(sub.largest+1))), true
}

// budget is a partition's share of windowBytes.
func (r *Reader) budget() int { return windowBytes / r.layout.count() }

// window returns the allowed window nearest to n that keeps the workers busy.
func (r *Reader) window(n int) int {
	return r.limits.Clamp(max(n, minWindow, r.cfg.Workers*r.cfg.BatchSize))
}
