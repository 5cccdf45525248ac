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

	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// A sideQueue holds the copies of watched messages in Q.suspects, unacked, on an
// AMQP channel of its own. To change a copy's record it replaces the copy.
type sideQueue struct {
	ch    *channel
	queue topology.Queue
	lost  chan error // gets why the AMQP channel closed, if copies went with it

	entering   atomic.Int32 // messages whose handlers wait for a copy
	exiting    atomic.Int32 // messages whose handlers have returned, and whose workers wait for the broker
	redeclared atomic.Bool  // the queue was deleted, and the held copies with it

	replacing slowMutex // read-locked by each replace, for close to wait on

	mu       slowMutex           // also held across calls on amqp
	amqp     *amqp.Channel       // nil while it is not needed
	held     map[*watched]uint64 // delivery tags
	expected map[string]uint64   // copies on their way, by name; the tag once one is fetched
	acks     int                 // on this AMQP channel
	lastAck  time.Time
	retryAt  time.Time // after a failure, no copy is tried before this
	closed   bool
	closeErr error // why the last acks of a closed AMQP channel may be lost
}

func newSideQueue(ch *channel) *sideQueue {
	return &sideQueue{
		ch: ch, queue: ch.suspectQueue(), lost: make(chan error, 1),
		held: map[*watched]uint64{}, expected: map[string]uint64{},
	}
}

func (s *sideQueue) declare() error {
	_, err := s.ch.c.declarer.Queue(s.ch.session, &s.queue)
	return err
}

// deleted records that the queue was found missing. The held copies are made again.
func (s *sideQueue) deleted() {
	if !s.redeclared.Swap(true) {
		s.ch.c.losses.DeletedEmpty(s.queue.Name)
	}
}

// waiting reports whether the queue has a message that nobody holds.
func (s *sideQueue) waiting() (bool, error) {
	var q amqp.Queue
	err := s.ch.session.With(func(ch *amqp.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(s.queue.Name, false, false, false, false, nil)
		return err
	})
	return q.Messages > 0, topology.ExplainDown(err)
}

// inUse reports whether the AMQP channel is needed. Call it with mu held.
func (s *sideQueue) inUse() bool { return len(s.held)+len(s.expected) > 0 }

// canAck reports whether the held copies can still be settled. A lost connection
// closes its channels a moment later. Call it with mu held.
func (s *sideQueue) canAck() bool {
	return s.amqp != nil && !s.amqp.IsClosed() && !s.ch.session.Lost()
}

// open makes sure of the AMQP channel. Call it with mu held.
func (s *sideQueue) open() error {
	if s.closed {
		return amqp.ErrClosed
	} else if s.amqp != nil && (!s.amqp.IsClosed() || s.inUse()) {
		return nil
	}
	ch, err := s.ch.session.Channel()
	if err != nil {
		return err
	}
	s.amqp, s.acks = ch, 0
	go func(closes <-chan *amqp.Error) {
		reason := <-closes
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.amqp == ch && len(s.held) > 0 {
			s.lost <- closeError(reason) // once: no other is opened while these are held
		}
	}(ch.NotifyClose(make(chan *amqp.Error, 1)))
	return nil
}

// takeOver fetches what waits in the queue, and gives it to the dispatcher. A
// consumer that may be a standby sends it to the work queue instead: the active one
// could get the next message of its key at any time.
func (s *sideQueue) takeOver(standby bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.open(); err != nil {
		return err
	}
	return s.fetch("", standby)
}

// fetch gets messages until it has the copy of that name, or the queue is empty.
// Call it with mu held.
func (s *sideQueue) fetch(wanted string, standby bool) error {
	var others []dispatch.Ahead
	defer func() { s.ch.c.dispatch.PushAhead(s.ch.epoch, others) }()
	for s.expected[wanted] == 0 {
		raw, ok, err := s.amqp.Get(s.queue.Name, false)
		if err != nil {
			return fmt.Errorf("read %q: %w", s.queue.Name, err)
		} else if !ok {
			break
		}
		name := header.ReadCrashes(&raw).Copy
		if tag, expected := s.expected[name]; expected && tag == 0 {
			s.expected[name] = raw.DeliveryTag
		} else if standby && name != "" || field.Unreadable(raw.Headers) != nil {
			// Without a record it would be no suspect in the work queue. An unreadable one is set aside there.
			_ = s.send(raw.DeliveryTag, ledger.Discard)
		} else {
			w := newWatched(s, new(dispatch.Task), &raw, nil)
			s.held[w], w.fetched = raw.DeliveryTag, time.Now()
			if s.ch.c.returns.spare(name) || !s.ch.parkIfHanging(w.task, w) {
				others = append(others, dispatch.Ahead{Task: w.task, From: w})
			}
		}
	}
	return nil
}

// put publishes a copy of w under that name.
func (s *sideQueue) put(ctx context.Context, w *watched, name string, running header.Running) error {
	c, record := s.ch.c, w.crashes
	record.Copy, record.Running, record.Hung = name, running, c.hangs.of(w.raw).points
	err := c.copier.Isolate(ctx, w.raw, record, s.ch.session.FrameMax())
	if errors.Is(err, pipe.ErrUnroutable) && s.declare() == nil {
		s.deleted()
		err = c.copier.Isolate(ctx, w.raw, record, s.ch.session.FrameMax())
	}
	return err
}

// replace puts a new copy of w in place of the one that is held, if any, and
// reports whether it did. Another consumer can fetch the new one first, and w is
// then no longer held. Call it with w.mu held.
func (s *sideQueue) replace(ctx context.Context, w *watched) bool {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	c := s.ch.c
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil || time.Now().Before(s.retryAt) {
		return false
	}
	name := c.returns.nameCopy()
	tag, err := s.putAndFetch(ctx, w, name)
	switch {
	case err != nil && ctx.Err() == nil:
		s.retryAt = time.Now().Add(checkEvery) // each try could cost a worker seconds
		c.log.Warn("a message that may be crashing the process cannot be set apart", "id", w.raw.MessageId, "error", err)
		return false
	case err != nil, tag == 0 && s.ch.queue.SingleActive(): // a standby has it, and sends it back as a spare
		return false
	}
	c.returns.keepCopy(name)
	if s.settle(w, ledger.Ack) == nil {
		_ = s.prove() // or a crash would leave both copies
	}
	if tag != 0 {
		s.held[w], w.fetched = tag, time.Now()
	}
	return true
}

// putAndFetch returns the tag of a new copy, or 0 if another consumer has it.
// Call it with mu held. It unlocks that meanwhile, so that copies go side by side.
func (s *sideQueue) putAndFetch(ctx context.Context, w *watched, name string) (tag uint64, _ error) {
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
	} else if tag = s.expected[name]; tag != 0 { // whatever became of its confirm
		return tag, nil
	}
	return 0, err
}

// holds reports whether a copy of w is held.
func (s *sideQueue) holds(w *watched) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[w] != 0
}

// eachHeld calls f on each message that is held, side by side, with its mu held.
func (s *sideQueue) eachHeld(f func(*watched)) {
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
func (s *sideQueue) settle(w *watched, op ledger.Op) error {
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

func (s *sideQueue) send(tag uint64, op ledger.Op) error {
	if s.acks, s.lastAck = s.acks+1, time.Now(); op == ledger.Ack {
		return s.amqp.Ack(tag, false)
	}
	return s.amqp.Reject(tag, false)
}

// prove makes a round trip behind the acks, which have no reply of their own.
// Call it with mu held.
func (s *sideQueue) prove() error {
	if s.amqp == nil { // closeChannel has done so
		return s.closeErr
	}
	return s.amqp.Qos(1, 0, false)
}

// closeChannel makes the last acks stick, and hands back the rest. Call it with mu held.
func (s *sideQueue) closeChannel() {
	if s.amqp == nil {
		return
	}
	if s.closeErr = s.prove(); s.closeErr == nil && s.acks > safeBurst {
		time.Sleep(lull - time.Since(s.lastAck))
	}
	_ = s.amqp.Close()
	s.amqp = nil
	clear(s.held)
}

func (s *sideQueue) closeIfUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.inUse() {
		s.closeChannel()
	}
}

// close leaves a fresh copy in the queue for each that is held. One that was only
// handed back would look like a crash, and may have been deleted with its queue.
func (s *sideQueue) close() {
	s.replacing.Lock()
	s.mu.Lock()
	s.closed = true
	usable := s.canAck()
	s.mu.Unlock()
	s.replacing.Unlock()

	if usable {
		ctx, cancel := context.WithTimeout(context.Background(), leaveGrace/2)
		defer cancel()
		s.eachHeld(func(w *watched) {
			name := s.ch.c.returns.nameCopy()
			err := s.put(ctx, w, name, header.NotRunning)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err == nil && s.canAck() { // otherwise the old copy comes back, and the new one is a spare
				s.ch.c.returns.keepCopy(name)
				_ = s.settle(w, ledger.Ack)
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeChannel()
}
