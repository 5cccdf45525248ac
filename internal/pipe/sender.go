package pipe

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// Confirms mostly come in order, so the sender waits for the oldest. When that one
// is slow it also scans the others, at an interval that doubles until the next write.
const (
	minScanInterval = 5 * time.Millisecond
	maxScanInterval = time.Second
)

// batchSize is how many Items the sender tries to put in one write. With more,
// callers that each wait for a confirm synchronize, and they and the broker are
// idle in turn.
const batchSize = 16

// A sender is the goroutine of a Pipe. No other goroutine publishes on its channel.
type sender struct {
	*Pipe
	queue    []*Item // to write, oldest first
	inFlight []*Item // written, oldest first

	session    *link.Session
	ch         *amqp.Channel
	closes     chan *amqp.Error
	returns    chan amqp.Return
	progressed bool // an Item got a result or became a suspect, so no backoff is needed
	probing    bool // holds conn.ResendLock
	sawBCC     bool // some Item has had that header

	results      int  // on this channel
	slowStart    bool // this channel begins with a slow start
	confirmTimer confirmTimer
	ping         ping
	hungChannels atomic.Int32 // hung channels that are still open
	replacements int          // of hung channels, since the last result on this Session
}

func (s *sender) run() {
	for pauses := link.NewBackOff(); s.waitForItems(); {
		err := s.connect()
		if err == nil {
			if err = s.serve(); err == nil {
				break
			}
			if s.requeueInFlight(err); errors.Is(err, errHung) {
				s.dropHungChannel()
			}
		}
		if s.progressed {
			pauses.Reset()
		} else if s.session == nil || !s.session.Lost() { // the link has its own backoff
			if s.ctx.Err() == nil {
				s.conn.Log.Warn("cannot publish on a channel; trying again", "error", err)
			}
			link.SleepBackOff(s.ctx, pauses)
		}
	}

	s.queue = s.takeIncoming(s.queue)
	s.GiveUp(slices.Concat(s.inFlight, s.queue))
	s.endProbe()
	if s.ch != nil {
		s.ping.closeChannel(s.ch) // may block, so it comes last
	}
}

// waitForItems waits for something to send. It reports false if the Pipe was aborted.
func (s *sender) waitForItems() bool {
	for s.ctx.Err() == nil {
		if s.queue = s.takeIncoming(s.queue); len(s.queue) > 0 {
			return true
		}
		select {
		case <-s.wake:
		case <-s.ctx.Done():
		}
	}
	return false
}

func (s *sender) connect() (err error) {
	last := s.session
	s.slowStart = s.slowStart && s.results < slowStartResults
	s.ch, s.progressed, s.results, s.confirmTimer, s.ping = nil, false, 0, confirmTimer{}, ping{}
	if s.session, err = s.conn.Publish.Session(s.ctx); err != nil {
		return err
	}
	if s.session != last {
		s.slowStart, s.replacements = s.session.Reconnected(), 0
	}
	if s.ch, err = s.session.ReservedChannel(); err != nil {
		return err
	}
	s.closes = s.ch.NotifyClose(make(chan *amqp.Error, 1))
	// amqp091-go drops a return if the Go channel is full, and the confirm that
	// follows would look like success. So there is room for one for each Item.
	s.returns = s.ch.NotifyReturn(make(chan amqp.Return, s.limit))
	return s.ch.Confirm(false)
}

// serve publishes until the channel is lost, or returns nil when the Pipe is done.
func (s *sender) serve() error {
	scanTimer := time.NewTimer(maxScanInterval)
	defer scanTimer.Stop()
	for interval, lastScan := minScanInterval, time.Now(); s.ctx.Err() == nil; {
		s.fillBatch()
		if s.write() {
			interval = minScanInterval
		}

		var oldest <-chan struct{}
		var due <-chan time.Time
		if len(s.inFlight) > 0 {
			oldest = s.inFlight[0].confirm.Done()
		}
		if len(s.inFlight) > 1 {
			scanTimer.Reset(interval - time.Since(lastScan))
			due = scanTimer.C
		}
		s.startConfirmTimer()
		select {
		case <-s.wake:
		case <-s.ctx.Done():
		case <-oldest:
			s.resolveConfirmed(false)
			lastScan = time.Now()
		case <-due:
			s.resolveConfirmed(true)
			interval, lastScan = min(2*interval, maxScanInterval), time.Now()
		case <-s.confirmTimer.due:
			s.pingIfNoProgress()
		case <-s.ping.answered: // the channel works; only the confirms are slow
			s.ping, s.slowStart = ping{}, false
		case <-s.ping.hung:
			if s.session.MarkUnreserved(s.ch) {
				return errHung
			}
			s.ping.hung = nil // no channel is spare, so it waits for this one
		case reason := <-s.closes:
			if reason == nil {
				return amqp.ErrClosed
			}
			return reason
		}
	}
	return nil
}

// fillBatch moves the incoming Items to the queue. The first Send wakes the sender
// at once, so it yields to let other goroutines add their Items to the same write.
func (s *sender) fillBatch() {
	for before := -1; len(s.queue) > before && len(s.queue) < batchSize; {
		before = len(s.queue)
		if s.queue = s.takeIncoming(s.queue); len(s.queue) > before {
			runtime.Gosched()
		}
	}
	s.queue = s.takeIncoming(s.queue)
}

// write sends as much of the queue as may go, and reports whether it sent any.
func (s *sender) write() (wrote bool) {
	if len(s.queue) == 0 || len(s.inFlight) > 0 && s.inFlight[0].suspect != notSuspected {
		return false
	}
	n := 0
	if !s.beginProbe() {
		return false
	}
	s.session.Batch(func() {
		if s.AfterWrite != nil {
			defer s.AfterWrite(s.publishUntracked)
		}
		for ; n < len(s.queue); n++ {
			it := s.queue[n]
			if it.abandoned.Load() {
				s.Resolve(ErrUnconfirmed, it)
				continue
			}
			if s.ctx.Err() != nil || s.mustWait() || s.returnIsAmbiguous(it) {
				return
			}
			if it.BeforeWrite != nil {
				it.BeforeWrite()
			}
			confirm, err := s.ch.PublishWithDeferredConfirm(it.Exchange, it.Key, it.Mandatory, false, it.Message)
			if err != nil && (s.ch.IsClosed() || s.session.Lost()) {
				return // serve gets the reason from s.closes
			} else if err != nil {
				s.Resolve(fmt.Errorf("%w: %w", ErrInvalid, err), it)
				continue
			}
			it.confirm, it.returned, wrote = confirm, false, true
			s.inFlight = append(s.inFlight, it)
			if it.OnWritten != nil {
				it.OnWritten(s.session)
			}
			if it.suspect != notSuspected { // suspects are first in the queue, and are sent one at a time
				n++
				return
			}
		}
	})
	s.queue = slices.Delete(s.queue, 0, n)
	if len(s.inFlight) == 0 {
		s.endProbe()
	}
	return wrote
}

func (s *sender) publishUntracked(queue string, m amqp.Publishing) {
	_, _ = s.ch.PublishWithDeferredConfirm("", queue, false, false, m)
}

// resolveConfirmed resolves the Items whose confirms have arrived. Unless all is
// set, it stops at the first Item that has none.
//
// It uses deferred confirms because NotifyPublish reports a nack as an ack when
// it arrives out of order and a later multiple-ack covers it.
func (s *sender) resolveConfirmed(all bool) {
	n, kept := 0, 0
	for ; n < len(s.inFlight); n++ {
		it := s.inFlight[n]
		if !s.resolveIfConfirmed(it) {
			if !all {
				break
			}
			s.inFlight[n], s.inFlight[kept] = nil, it
			kept++
		} else {
			s.inFlight[n] = nil
		}
	}
	s.inFlight = slices.Delete(s.inFlight, kept, n)
	if len(s.inFlight) == 0 {
		s.endProbe()
	}
}

// resolveIfConfirmed resolves the Item if the broker has acked or nacked it, and
// reports whether it did.
func (s *sender) resolveIfConfirmed(it *Item) bool {
	select {
	case <-it.confirm.Done():
	default:
		return false
	}
	acked := it.confirm.Acked()
	if !acked && s.ch.IsClosed() { // a closing channel fails every confirm
		return false
	}
	for len(s.returns) > 0 { // a return comes before its confirm
		s.markReturned(<-s.returns)
	}
	var err error
	if it.returned {
		err = fmt.Errorf("%w: nothing is bound to exchange %q for key %q; declare the queue or its binding", ErrUnroutable, it.Exchange, it.Key)
	} else if !acked {
		err = fmt.Errorf("%w: a queue for key %q on exchange %q is full or unavailable", ErrRefused, it.Key, it.Exchange)
	}
	if s.BeforeIdle != nil && it == s.inFlight[len(s.inFlight)-1] {
		s.BeforeIdle(s.publishUntracked)
	}
	s.progressed = true
	s.results, s.replacements = s.results+1, 0
	s.Resolve(err, it)
	return true
}
