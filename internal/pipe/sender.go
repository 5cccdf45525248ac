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

// Confirms mostly come in order, so the sender waits on the oldest. When that
// one is slow it also looks at the others, less often the longer nothing moves.
const (
	minSweep = 5 * time.Millisecond
	maxSweep = time.Second
)

// gatherLimit is enough to share a write. With more, callers that each wait for
// a confirm fall into step, and the broker and they take turns being idle.
const gatherLimit = 16

// A sender is the goroutine of a Pipe. It alone touches the channel.
type sender struct {
	*Pipe
	queue  []*Item // to write, oldest first
	flight []*Item // written, oldest first

	session *link.Session
	ch      *amqp.Channel
	closes  chan *amqp.Error
	returns chan amqp.Return
	worked  bool // something got its result on this channel
	probing bool // holds conn.Probe
	sawBCC  bool // some Item has had that header

	results  int  // on this channel
	wary     bool // this channel begins with a slow start
	watch    watch
	question question
	left     atomic.Int32 // hung channels that are still open
	leaves   int          // since the last result on this Session
}

func (s *sender) run() {
	for pauses := link.NewBackOff(); s.await(); {
		err := s.connect()
		if err == nil {
			if err = s.serve(); err == nil {
				break
			}
			if s.salvage(err); errors.Is(err, errHung) {
				s.leave()
			}
		}
		if s.worked {
			pauses.Reset()
		} else if s.session == nil || !s.session.Lost() { // the link paces its own reconnects
			if s.ctx.Err() == nil {
				s.conn.Log.Warn("cannot publish on a channel; trying again", "error", err)
			}
			link.Pause(s.ctx, pauses)
		}
	}

	// These stay counted as open, so that Close can report them.
	s.queue = s.take(s.queue)
	for _, it := range slices.Concat(s.flight, s.queue) {
		s.tell(it, s.aborted())
		s.mu.Lock()
		s.release(it, s.aborted())
		s.mu.Unlock()
	}
	s.endProbe()
	if s.ch != nil {
		s.question.closeAfter(s.ch) // may block, so it comes last
	}
}

// await waits for something to send, and reports whether there is.
func (s *sender) await() bool {
	for s.ctx.Err() == nil {
		if s.queue = s.take(s.queue); len(s.queue) > 0 {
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
	s.wary = s.wary && s.results < trustAfter
	s.ch, s.worked, s.results, s.watch, s.question = nil, false, 0, watch{}, question{}
	if s.session, err = s.conn.Publish.Session(s.ctx); err != nil {
		return err
	}
	if s.session != last {
		s.wary, s.leaves = s.session.Renewed(), 0
	}
	if s.ch, err = s.session.ReservedChannel(); err != nil {
		return err
	}
	s.closes = s.ch.NotifyClose(make(chan *amqp.Error, 1))
	// amqp091-go drops a return that it cannot hand over, and the confirm that
	// follows would pass for success. So there is room for one for each Item.
	s.returns = s.ch.NotifyReturn(make(chan amqp.Return, s.limit))
	return s.ch.Confirm(false)
}

// serve publishes until the channel is lost, or returns nil when the Pipe is done.
func (s *sender) serve() error {
	sweep := time.NewTimer(maxSweep)
	defer sweep.Stop()
	for patience, swept := minSweep, time.Now(); s.ctx.Err() == nil; {
		s.gather()
		if s.write() {
			patience = minSweep
		}

		var oldest <-chan struct{}
		var due <-chan time.Time
		if len(s.flight) > 0 {
			oldest = s.flight[0].confirm.Done()
		}
		if len(s.flight) > 1 {
			sweep.Reset(patience - time.Since(swept))
			due = sweep.C
		}
		s.keepWatch()
		select {
		case <-s.wake:
		case <-s.ctx.Done():
		case <-oldest:
			s.collect(false)
			swept = time.Now()
		case <-due:
			s.collect(true)
			patience, swept = min(2*patience, maxSweep), time.Now()
		case <-s.watch.due:
			s.endWatch()
		case <-s.question.answered: // it is only the confirms that are slow
			s.question, s.wary = question{}, false
		case <-s.question.hung:
			if s.session.Disown(s.ch) {
				return errHung
			}
			s.question.hung = nil // no channel is spare, so it waits for this one
		case reason := <-s.closes:
			if reason == nil {
				return amqp.ErrClosed
			}
			return reason
		}
	}
	return nil
}

// gather takes what has been handed over. The first caller wakes the sender at
// once, so it lets others that are ready to run add theirs to the same write.
func (s *sender) gather() {
	for had := -1; len(s.queue) > had && len(s.queue) < gatherLimit; {
		had = len(s.queue)
		if s.queue = s.take(s.queue); len(s.queue) > had {
			runtime.Gosched()
		}
	}
	s.queue = s.take(s.queue)
}

// write sends as much of the queue as may go, and reports whether it sent any.
func (s *sender) write() (wrote bool) {
	if len(s.queue) == 0 || len(s.flight) > 0 && s.flight[0].suspect != cleared {
		return false
	}
	n := 0
	if !s.beginProbe() {
		return false
	}
	s.session.Batch(func() {
		for ; n < len(s.queue); n++ {
			it := s.queue[n]
			if it.abandoned.Load() {
				s.resolve(it, ErrUnconfirmed)
				continue
			}
			if s.ctx.Err() != nil || s.heldBack() || s.mistakable(it) {
				return
			}
			confirm, err := s.ch.PublishWithDeferredConfirm(it.Exchange, it.Key, it.Mandatory, false, it.Message)
			if err != nil && (s.ch.IsClosed() || s.session.Lost()) {
				return // the channel is closing, and will say why
			} else if err != nil {
				s.resolve(it, fmt.Errorf("%w: %w", ErrInvalid, err))
				continue
			}
			it.confirm, it.returned, wrote = confirm, false, true
			s.flight = append(s.flight, it)
			if it.Written != nil {
				it.Written(s.session)
			}
			if it.suspect != cleared { // suspects lead the queue, and go alone
				n++
				return
			}
		}
	})
	s.queue = slices.Delete(s.queue, 0, n)
	if len(s.flight) == 0 {
		s.endProbe()
	}
	return wrote
}

// collect resolves the Items whose confirms are in: all, or the oldest run.
//
// It uses deferred confirms because NotifyPublish reports a nack as an ack when
// it arrives out of order and a later multiple-ack passes over it.
func (s *sender) collect(all bool) {
	n, kept := 0, 0
	for ; n < len(s.flight); n++ {
		it := s.flight[n]
		if !s.settle(it) {
			if !all {
				break
			}
			s.flight[n], s.flight[kept] = nil, it
			kept++
		} else {
			s.flight[n] = nil
		}
	}
	s.flight = slices.Delete(s.flight, kept, n)
	if len(s.flight) == 0 {
		s.endProbe()
	}
}

// settle resolves it if the broker has answered, and reports whether it has.
func (s *sender) settle(it *Item) bool {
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
		s.match(<-s.returns)
	}
	var err error
	if it.returned {
		err = fmt.Errorf("%w: nothing is bound to exchange %q for key %q; declare the queue or its binding", ErrUnroutable, it.Exchange, it.Key)
	} else if !acked {
		err = fmt.Errorf("%w: a queue for key %q on exchange %q is full or unavailable", ErrRefused, it.Key, it.Exchange)
	}
	s.worked = true
	s.results, s.leaves = s.results+1, 0
	s.resolve(it, err)
	return true
}
