package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// A suspectQueue holds the copies of watched messages in Q.suspects, unacked, on an
// AMQP channel of its own. To change a copy's record it replaces the copy.
type suspectQueue struct {
	m    *manualReader
	spec topology.Queue
	lost chan error // gets why the AMQP channel closed, if it held copies

	entering, exiting atomic.Int32   // workers that wait for the broker, before and after a handler
	redeclared        atomic.Bool    // the queue was deleted, and the held copies with it
	replacing         engine.Counter // the calls of replace, for close to wait for

	mu       ioMutex
	ch       suspectChannel
	held     map[*watched]uint64 // delivery tags
	expected map[string]uint64   // copies on their way, by name; the tag once one is fetched
	retryAt  time.Time           // after a failure, no copy is tried before this
	closed   bool
}

// A suspectChannel is the AMQP channel of a suspectQueue.
type suspectChannel struct {
	amqp     *amqp.Channel // nil while it is not needed
	acks     int
	lastAck  time.Time
	closeErr error // why the last acks may be lost, once it is closed
}

// An ioMutex is a mutex that may be held across calls to the broker. Waiting for a
// sync.Mutex would stop the clock of a test that uses testing/synctest.
type ioMutex chan struct{}

func (m ioMutex) Lock()   { m <- struct{}{} }
func (m ioMutex) Unlock() { <-m }

// newSuspectQueue gives Q.suspects the timeouts that are in force on the work queue.
func newSuspectQueue(m *manualReader) *suspectQueue {
	spec := topology.SuspectsQueue(&m.queue.Queue)
	if asked, ok := m.c.queue.Args[topology.ArgAckTimeout]; ok && spec.AckTimeout() == 0 {
		spec.Args[topology.ArgAckTimeout] = asked
	}
	return &suspectQueue{m: m, spec: spec, lost: make(chan error, 1), mu: make(ioMutex, 1), held: map[*watched]uint64{}, expected: map[string]uint64{}}
}

// noteDeleted records that the queue was found missing. The held copies are made again.
func (s *suspectQueue) noteDeleted() {
	if !s.redeclared.Swap(true) {
		s.m.c.losses.DeletedEmpty(s.spec.Name)
	}
}

// inUse reports whether the AMQP channel is needed. Call it with mu held.
func (s *suspectQueue) inUse() bool { return len(s.held)+len(s.expected) > 0 }

// canAck reports whether the held copies can still be settled. A lost connection
// closes its channels a moment later. Call it with mu held.
func (s *suspectQueue) canAck() bool {
	return s.ch.amqp != nil && !s.ch.amqp.IsClosed() && !s.m.session.Lost()
}

// open opens the AMQP channel, unless it is open. Call it with mu held.
func (s *suspectQueue) open() error {
	if s.closed {
		return amqp.ErrClosed
	} else if s.ch.amqp != nil && (!s.ch.amqp.IsClosed() || s.inUse()) {
		return nil
	}
	ch, err := s.m.session.Channel()
	if err != nil {
		return err
	}
	s.ch = suspectChannel{amqp: ch}
	go func(closes <-chan *amqp.Error) {
		reason := <-closes
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.ch.amqp == ch && len(s.held) > 0 {
			s.lost <- link.CloseError(reason) // once: no other is opened while these are held
		}
	}(ch.NotifyClose(make(chan *amqp.Error, 1)))
	return nil
}

// takeOver fetches what waits in the queue, and gives it to the Scheduler. A
// consumer that may be a standby sends it to the work queue instead: the active one
// could get the next message of its key at any time.
func (s *suspectQueue) takeOver(standby bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.open(); err != nil {
		return err
	}
	return s.fetch("", standby)
}

// fetch gets messages until it has the copy of that name, or the queue is empty.
// Call it with mu held.
func (s *suspectQueue) fetch(wanted string, standby bool) error {
	var others []engine.Ahead
	defer func() { s.m.epoch.PushAhead(others) }()
	for s.expected[wanted] == 0 {
		raw, ok, err := s.ch.amqp.Get(s.spec.Name, false)
		if err != nil {
			return fmt.Errorf("read %q: %w", s.spec.Name, err)
		} else if !ok {
			break
		}
		name := header.ReadCrashes(&raw).CopyID
		if tag, expected := s.expected[name]; expected && tag == 0 {
			s.expected[name] = raw.DeliveryTag
		} else if standby && name != "" || field.Unreadable(raw.Headers) != nil {
			// Without a record it would be no suspect in the work queue. An unreadable one is dealt with there.
			_ = s.send(raw.DeliveryTag, ledger.Discard)
		} else {
			w := newWatched(s, new(engine.Task), &raw, nil)
			s.held[w], w.fetched = raw.DeliveryTag, time.Now()
			s.m.source.partition.restoreAttempts(w.task, &raw)
			if s.m.source.returns.isUnused(name) || !s.m.deadLetterIfHanging(w.task, w) {
				others = append(others, engine.Ahead{Task: w.task, From: w})
			}
		}
	}
	return nil
}

// put publishes a copy of w under that name.
func (s *suspectQueue) put(ctx context.Context, w *watched, name string, running header.Running) error {
	c, record := s.m.c, w.crashes
	record.CopyID, record.Running, record.TimeoutScore = name, running, s.m.source.hangs.of(w.raw).points
	err := s.m.source.copier.SendToSuspects(ctx, w.raw, record, s.m.session.FrameMax())
	if !errors.Is(err, pipe.ErrUnroutable) {
		return err
	} else if _, failed := c.declarer.Queue(s.m.session.WithContext(ctx), &s.spec); failed != nil { // the session's own ends as a drain begins
		return err
	}
	s.noteDeleted()
	return s.m.source.copier.SendToSuspects(ctx, w.raw, record, s.m.session.FrameMax())
}

// replace puts a new copy of w in place of the one that is held, if any, and
// reports whether it did. Another consumer can fetch the new one first, and w is
// then no longer held. Call it with w.mu held.
func (s *suspectQueue) replace(ctx context.Context, w *watched) bool {
	s.replacing.Add(1)
	defer s.replacing.Add(-1)
	c, returns := s.m.c, s.m.source.returns
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil || s.closed || time.Now().Before(s.retryAt) {
		return false
	}
	name := returns.nameCopy()
	tag, err := s.putAndFetch(ctx, w, name)
	switch {
	case err != nil && ctx.Err() == nil:
		s.retryAt = time.Now().Add(checkEvery) // each try could cost a worker seconds
		c.log.Warn("a message that may be crashing the process cannot be set apart", "id", w.raw.MessageId, "error", err)
		return false
	case err != nil, tag == 0 && s.m.queue.SingleActive(): // a standby has it, and sends it back unused
		return false
	}
	returns.useCopy(name)
	if s.settle(w, ledger.Ack) == nil {
		_ = s.roundTrip() // or a crash would leave both copies
	}
	if tag != 0 {
		s.held[w], w.fetched = tag, time.Now()
	}
	return true
}

// putAndFetch returns the tag of a new copy, or 0 if another consumer has it.
// Call it with mu held. It unlocks that meanwhile, so that copies go side by side.
func (s *suspectQueue) putAndFetch(ctx context.Context, w *watched, name string) (tag uint64, _ error) {
	if err := s.open(); err != nil {
		return 0, err
	}
	s.expected[name] = 0
	defer delete(s.expected, name)
	s.mu.Unlock()
	err := s.put(ctx, w, name, w.running)
	s.mu.Lock()
	if err == nil {
		err = s.fetch(name, false)
	}
	if !s.canAck() {
		return 0, cmp.Or[error](err, amqp.ErrClosed)
	} else if tag = s.expected[name]; tag != 0 { // even if its confirm has failed
		return tag, nil
	}
	return 0, err
}

// holds reports whether a copy of w is held.
func (s *suspectQueue) holds(w *watched) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[w] != 0
}

// eachHeld calls f on each message that is held, side by side, with its mu held.
func (s *suspectQueue) eachHeld(f func(*watched)) {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.held))
	s.mu.Unlock()
	var calls sync.WaitGroup
	for _, w := range all {
		calls.Go(func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			if s.holds(w) {
				f(w)
			}
		})
	}
	calls.Wait()
}

// settle acks w's copy, or rejects it, which sends it back to the work queue.
// Call it with mu held.
func (s *suspectQueue) settle(w *watched, op ledger.Op) error {
	tag, ok := s.held[w]
	if !ok {
		return amqp.ErrClosed
	}
	err := s.send(tag, op)
	if err == nil {
		delete(s.held, w)
	}
	return err
}

func (s *suspectQueue) send(tag uint64, op ledger.Op) error {
	if s.ch.acks, s.ch.lastAck = s.ch.acks+1, time.Now(); op == ledger.Ack {
		return s.ch.amqp.Ack(tag, false)
	}
	return s.ch.amqp.Reject(tag, false)
}

// roundTrip waits until the broker has processed the acks. Call it with mu held.
func (s *suspectQueue) roundTrip() error {
	if s.ch.amqp == nil { // closeChannel has done so
		return s.ch.closeErr
	}
	return s.ch.amqp.Qos(1, 0, false)
}

// closeChannel waits for the last acks, and requeues the rest. Call it with mu held.
func (s *suspectQueue) closeChannel() {
	if s.ch.amqp == nil {
		return
	}
	if s.ch.closeErr = s.roundTrip(); s.ch.closeErr == nil && s.ch.acks > safeBurst {
		time.Sleep(burstGap - time.Since(s.ch.lastAck))
	}
	_ = s.ch.amqp.Close()
	s.ch.amqp = nil
	clear(s.held)
}

func (s *suspectQueue) closeIfUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.inUse() {
		s.closeChannel()
	}
}

// close leaves a fresh copy in the queue for each that is held. One that was only
// requeued would look like a crash, and may have been deleted with its queue.
func (s *suspectQueue) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	<-s.replacing.WhenZero()
	s.mu.Lock()
	usable := s.canAck()
	s.mu.Unlock()

	if usable {
		ctx, cancel := context.WithTimeout(context.Background(), stopGrace/2)
		defer cancel()
		s.eachHeld(func(w *watched) {
			name := s.m.source.returns.nameCopy()
			err := s.put(ctx, w, name, header.NotRunning)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil && s.canAck() { // otherwise the old copy comes back, and the new one is unused
				s.m.source.returns.useCopy(name)
				_ = s.settle(w, ledger.Ack)
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeChannel()
}

// longestHeld returns how long ago the oldest copy that is held was fetched.
func (s *suspectQueue) longestHeld() (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.held {
		longest = max(longest, time.Since(w.fetched))
	}
	return longest
}
