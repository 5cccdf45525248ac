package stream

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/link"
)

var errCancelled = errors.New("the broker cancelled the subscription: the stream was deleted or moved")

// A subscription passes the deliveries of one channel to a pass. On a stream an ack
// only asks for more, so each delivery is acked as it is taken. While the pass has
// no room, none is taken, and up to a window of them waits in the intake.
type subscription struct {
	cursor
	ch      *amqp.Channel
	closes  <-chan *amqp.Error
	intake  *intake
	window  windowSizer
	gaps    gapFinder
	barrier *barrier // nil unless one is known to be ahead

	tag, acked uint64 // of the latest delivery, and of the latest ack
}

// readOverAMQP is subscribeAndRead with no Transport.
func readOverAMQP(c cursor, ch *amqp.Channel) (err error) {
	p, ps := c.p, c.pass
	sub := &subscription{cursor: c, ch: ch, closes: ch.NotifyClose(make(chan *amqp.Error, 1))}
	sub.window = windowSizer{windowSize: p.window, limits: p.r.window} // only this goroutine writes p.window
	sub.gaps = newGapFinder(sub)
	// Ask for the latest message again. Its arrival shows that the stream has it.
	from, prefetch := max(sub.last, 0), sub.window.count
	if p.gaps.connCrashed {
		from = sub.last + 1 // the latest may be in a compressed batch
		if sub.barrier, err = p.r.prober.findBarrier(ps.ctx, p.name, sub.last, int64(p.r.cfg.MaxAhead+2*prefetch)); err != nil {
			return fmt.Errorf("look for compressed batches: %w", err)
		}
		p.gaps.connCrashed = sub.barrier != nil
	}
	if sub.atBarrier() {
		return sub.skipBarrier()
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
	err = sub.serve()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window = sub.window.windowSize
	return err
}

// serve takes deliveries while the pass has room, until the subscription ends or must be replaced.
func (sub *subscription) serve() error {
	ticks := time.NewTicker(checkInterval)
	defer ticks.Stop()
	ended, lost := sub.ctx.Done(), sub.lock.Done()
	for tagAtTick := uint64(0); ; {
		from := sub.intake.out
		if sub.roomLeft(sub.window.count).messages == 0 {
			from, sub.gaps.lagged = nil, true
		}
		select {
		case d, ok := <-from:
			switch {
			case ok:
			case sub.ch.IsClosed():
				return link.CloseError(<-sub.closes)
			case sub.intake.overflowed.Load():
				sub.window.shrink()
				return nil
			default:
				return errCancelled
			}
			if keepReading, err := sub.take(d); !keepReading || err != nil {
				return err
			}
			if sub.atBarrier() {
				return sub.skipBarrier()
			}
		case <-sub.roomFreed:
		case <-ticks.C:
			if err := sub.ack(); err != nil { // or the broker's ack timeout would close an idle channel
				return err
			}
			if from != nil && len(from) == 0 && sub.tag == tagAtTick {
				if err := sub.gaps.checkIdle(); err != nil {
					return err
				}
			}
			tagAtTick = sub.tag
		case reason := <-sub.closes:
			return link.CloseError(reason)
		case <-lost:
			return errLockLost
		case <-ended:
			return nil
		}
	}
}

// take passes d to the pass. It reports false if the subscription must be replaced.
func (sub *subscription) take(d *delivery) (keepReading bool, err error) {
	if d.offset, err = offsetOf(d.raw, sub.p.name); err != nil {
		return false, err
	}
	if sub.tag = d.raw.DeliveryTag; sub.tag == 1 {
		sub.reachedPosition()
	}
	if d.offset > sub.last+1 {
		if keepReading, err := sub.gaps.checkHole(d.offset); !keepReading || err != nil {
			return false, err
		}
	}
	sub.window.add(int(d.size))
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
	if sub.tag-sub.acked > uint64(sub.window.count/4) && !sub.intake.overflowed.Load() {
		err = sub.ack()
	}
	return !sub.window.resize(sub.intake.overflowed.Load()), err
}

func (sub *subscription) ack() error {
	if sub.acked == sub.tag {
		return nil
	}
	sub.acked = sub.tag
	return sub.ch.Ack(sub.tag, true)
}
