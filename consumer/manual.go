package consumer

import (
	"cmp"
	"time"

	"github.com/ackq/ackq/internal/ledger"
)

// A quorum queue's client, inside the broker, holds back commands when some 32
// are pending, and forgets them when the channel closes. A burst of more than
// safeBurst frames has settled after a lull.
const (
	safeBurst = 16
	lull      = 250 * time.Millisecond
)

// serveManual sends verdicts until the channel is lost or the drain is over.
func (ch *channel) serveManual() error {
	finish := ch.c.life.finish
	var halted <-chan struct{}
	var review <-chan time.Time
	if ch.sizer != nil {
		review = ch.sizer.timer.C
	}
	var guard <-chan struct{}
	if ch.guard != nil {
		guard = ch.guard.done
	}
	deadline := ch.newDeadline()
	defer deadline.Stop()
	var pause respite
	defer pause.stop()
	for pause.follow(ch); ; {
		var err error
		select {
		case <-ch.c.toggled:
			pause.follow(ch)
		case <-pause.calm:
			pause.calm = nil
		case <-guard:
			if guard = nil; ch.epoch.Context().Err() == nil { // or it was halted, and the shutdown follows
				return ch.guard.failure()
			}
		case <-ch.wake:
			err = ch.send()
		case <-ch.linger.C:
			err = ch.flush(0)
		case <-review:
			err = ch.review()
		case <-deadline.C:
			err = ch.checkDeadline(deadline)
		case <-ch.ended:
			return ch.failure()
		case <-finish:
			finish, halted = nil, ch.epoch.Context().Done()
		case <-halted:
			return ch.leave()
		}
		if ch.amqp.IsClosed() {
			return ch.failure()
		} else if err != nil {
			return err
		}
		if finish == nil && ch.pendingCopies() == 0 {
			return ch.leave()
		} else if pause.reached() && ch.pendingCopies() == 0 {
			return cmp.Or(ch.leave(), errPaused)
		}
	}
}

// send does what a wake-up asked for.
func (ch *channel) send() error {
	ch.mu.Lock()
	wanted, batch, settled := ch.wanted, ch.batch, ch.ledger.Settled()
	ch.mu.Unlock()
	if wanted {
		return ch.prove()
	}
	if settled >= batch {
		return ch.flush(batch / 2)
	}
	return nil
}

// flush writes the ledger's frames. See ledger.Flush for spare.
func (ch *channel) flush(spare int) (err error) {
	ch.mu.Lock()
	ch.frames = ch.ledger.Flush(ch.frames[:0], spare)
	if ch.lingering = ch.ledger.Settled() > 0; ch.lingering {
		ch.linger.Reset(ch.c.cfg.AckDelay)
	} else {
		ch.linger.Stop()
	}
	ch.mu.Unlock()
	if len(ch.frames) == 0 {
		return nil
	}

	now := time.Now()
	if now.Sub(ch.flushed) > lull {
		ch.burst = 0
	}
	ch.burst, ch.flushed = ch.burst+len(ch.frames), now
	ch.session.Batch(func() {
		for _, f := range ch.frames {
			if f.Op == ledger.Ack {
				err = ch.amqp.Ack(f.Tag, f.Multiple)
			} else {
				// Not a nack, which RabbitMQ 4.3 does not count toward a delivery limit.
				err = ch.amqp.Reject(f.Tag, f.Op == ledger.Requeue)
			}
			if err != nil {
				return
			}
		}
	})
	return err
}

// prove flushes, and makes a round trip to show that the broker has processed
// it all: acks have no reply of their own.
func (ch *channel) prove() error {
	ch.mu.Lock()
	ch.round++
	ch.wanted = false
	round, window := ch.round, ch.window
	ch.mu.Unlock()
	if err := ch.flush(0); err != nil {
		return err
	}
	if err := ch.qos(window); err != nil {
		return err
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.proven = round
	ch.announce()
	return nil
}

// unfinished reports whether losing the channel now would repeat some work.
func (ch *channel) unfinished() bool {
	active, _ := ch.c.dispatch.Load()
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return active > 0 || ch.copies > 0 || ch.lastRound > ch.proven
}

// leave makes the last acks stick before the channel is closed.
func (ch *channel) leave() error {
	ch.c.dispatch.End(ch.epoch)
	if err := ch.prove(); err != nil {
		return err
	}
	switch q := &ch.queue; {
	case q.Verified && q.Classic():
		return nil
	case q.Verified && !q.SingleActive() && ch.ended != nil:
		return ch.cancel() // a round trip through the queue itself, behind the acks
	case ch.burst <= safeBurst:
		return nil
	}

	// A cancel could let a standby overtake what is still held here. A second
	// subscription makes the same round trip, and gives nothing up.
	tag := ch.nextTag()
	if err := ch.amqp.Qos(1, 0, false); err != nil {
		return err
	}
	if _, err := ch.amqp.Consume(ch.queue.Name, tag, false, false, false, false, nil); err != nil {
		return err
	}
	if err := ch.amqp.Cancel(tag, false); err != nil {
		return err
	}
	time.Sleep(lull - time.Since(ch.flushed))
	return nil
}
