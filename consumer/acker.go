package consumer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/ledger"
)

// Inside the broker, a quorum queue's client buffers commands when about 32 are pending, and
// loses them if the channel closes. More than safeBurst frames are safe only after burstGap.
const (
	safeBurst = 16
	burstGap  = 250 * time.Millisecond
)

// givenUp is the round of a delivery whose verdict will never be carried out.
const givenUp = -1

var errGivenUp = fmt.Errorf("%w: its retry or dead-letter copy was given up", envelope.ErrStale)

// An acker gathers the acks and rejects of one channel, and sends them in few frames.
type acker struct {
	ch *channel

	// Only the channel's goroutine uses these.
	frames []ledger.Frame
	burst  int // frames sent since the last burstGap
	sentAt time.Time

	mu       sync.Mutex
	ledger   ledger.Ledger
	batch    int         // how many verdicts are sent without waiting for timer
	timer    *time.Timer // sends a partial batch
	timerSet bool
	closed   bool
	rounds   rounds
}

// rounds counts the round trips that show that the broker has processed verdicts. Commit waits for one.
type rounds struct {
	begun, done int
	needed      int           // the one that will cover the latest verdict
	wanted      bool          // a Commit waits for the next one
	changed     chan struct{} // made by a Commit that waits; closed when it should check again
}

func (r *rounds) notify() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// record notes what to tell the broker about d. Any goroutine may call it.
func (a *acker) record(d *delivery, op ledger.Op) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || !a.ledger.Settle(d.raw.DeliveryTag, op) {
		return
	}
	d.round = a.rounds.begun + 1
	if a.rounds.needed = d.round; a.ledger.Settled() >= a.batch {
		chans.Signal(a.ch.wake)
	} else if !a.timerSet {
		a.timerSet = true
		a.timer.Reset(a.ch.c.cfg.AckDelay)
	}
	a.rounds.notify()
}

// giveUp makes a Commit of d fail. d stays unacked, and goes back when the channel closes.
func (a *acker) giveUp(d *delivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	d.round = givenUp
	a.rounds.notify()
}

// commit waits until the broker has processed the verdict on d.
func (a *acker) commit(ctx context.Context, d *delivery) error {
	for r := &a.rounds; ; {
		a.mu.Lock()
		round, done, closed := d.round, r.done, a.closed
		if round > r.begun && !r.wanted {
			r.wanted = true
			chans.Signal(a.ch.wake)
		}
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		a.mu.Unlock()

		switch {
		case round == givenUp:
			return errGivenUp
		case round > 0 && round <= done:
			return nil
		case closed:
			return envelope.ErrStale
		case !chans.Await(changed, ctx.Done()):
			return ctx.Err()
		}
	}
}

// sendWanted makes the round trip that a Commit waits for, or sends a full batch.
func (a *acker) sendWanted() error {
	a.mu.Lock()
	wanted, batch, settled := a.rounds.wanted, a.batch, a.ledger.Settled()
	a.mu.Unlock()
	if wanted {
		return a.flushAndConfirm()
	} else if settled >= batch {
		return a.flush(batch / 2)
	}
	return nil
}

// flush writes the ledger's frames. Up to keep verdicts may wait to be merged; see ledger.Flush.
func (a *acker) flush(keep int) (err error) {
	a.mu.Lock()
	a.frames = a.ledger.Flush(a.frames[:0], keep)
	if a.timerSet = a.ledger.Settled() > 0; a.timerSet {
		a.timer.Reset(a.ch.c.cfg.AckDelay)
	} else {
		a.timer.Stop()
	}
	a.mu.Unlock()
	if len(a.frames) == 0 {
		return nil
	}

	now := time.Now()
	if now.Sub(a.sentAt) > burstGap {
		a.burst = 0
	}
	a.burst, a.sentAt = a.burst+len(a.frames), now
	a.ch.session.Batch(func() {
		for i := 0; i < len(a.frames) && err == nil; i++ {
			if f := a.frames[i]; f.Op == ledger.Ack {
				err = a.ch.amqp.Ack(f.Tag, f.Multiple)
			} else { // not a nack, which RabbitMQ 4.3 does not count toward a delivery limit
				err = a.ch.amqp.Reject(f.Tag, f.Op == ledger.Requeue)
			}
		}
	})
	return err
}

// flushAndConfirm sends every verdict, and waits until the broker has processed them.
func (a *acker) flushAndConfirm() error {
	a.mu.Lock()
	a.rounds.begun, a.rounds.wanted = a.rounds.begun+1, false
	a.mu.Unlock()
	if err := a.flush(0); err != nil {
		return err
	}
	if err := a.ch.roundTrip(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rounds.done = a.rounds.begun
	a.rounds.notify()
	return nil
}

// unconfirmed reports that the broker may not have processed some verdict.
func (a *acker) unconfirmed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rounds.needed > a.rounds.done
}

// flushForClose is flushAndConfirm, and also waits until a quorum queue itself has the acks.
func (a *acker) flushForClose() error {
	ch, q := a.ch, &a.ch.queue
	switch err := a.flushAndConfirm(); {
	case err != nil, q.Verified && q.Classic():
		return err
	case q.Verified && !q.SingleActive() && ch.ended != nil:
		return ch.cancel() // a round trip through the queue itself, behind the acks
	case a.burst <= safeBurst:
		return nil
	}

	// After a cancel, a standby could overtake the messages that are still here. A
	// second subscription makes the same round trip, and leaves the first one active.
	ch.tags++
	if err := ch.amqp.Qos(1, 0, false); err != nil {
		return err
	}
	if _, err := ch.amqp.Consume(q.Name, ch.tag(), false, false, false, false, nil); err != nil {
		return err
	}
	if err := ch.amqp.Cancel(ch.tag(), false); err != nil {
		return err
	}
	time.Sleep(burstGap - time.Since(a.sentAt))
	return nil
}

// close sends what it can, which may still work after the broker's cancel, and fails the waiting Commits.
func (a *acker) close() {
	_ = a.flush(0)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.timer.Stop()
	a.rounds.notify()
}
