package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/dispatch"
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

	// mu is held across calls to the broker, so that a new copy is fetched by
	// the worker that published it.
	mu       sync.Mutex
	amqp     *amqp.Channel // nil while it is not needed
	held     map[*watched]heldCopy
	acks     int // on this AMQP channel
	lastAck  time.Time
	retryAt  time.Time // after a failure, no copy is tried before this
	closed   bool
	closeErr error // why the last acks of a closed AMQP channel may be lost
}

// A heldCopy is an unacked delivery from the side queue.
type heldCopy struct {
	tag uint64

	// counts says that handing it back would add a crash to its record.
	counts bool
}

func newSideQueue(ch *channel) *sideQueue {
	return &sideQueue{ch: ch, queue: topology.SuspectQueue(&ch.c.queue), lost: make(chan error, 1), held: map[*watched]heldCopy{}}
}

func (s *sideQueue) declare() error {
	_, err := s.ch.c.declarer.Queue(s.ch.session, &s.queue)
	return err
}

// waiting reports whether the queue has a message that nobody holds.
func (s *sideQueue) waiting() (bool, error) {
	var q amqp.Queue
	err := s.ch.session.With(func(ch *amqp.Channel) (err error) {
		q, err = ch.QueueDeclarePassive(s.queue.Name, false, false, false, false, nil)
		return err
	})
	return q.Messages > 0, err
}

// open makes sure of the AMQP channel. Call it with mu held.
func (s *sideQueue) open() error {
	if s.closed {
		return amqp.ErrClosed
	} else if s.amqp != nil && (!s.amqp.IsClosed() || len(s.held) > 0) {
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

// takeOver fetches what waits in the queue, and gives it to the dispatcher.
func (s *sideQueue) takeOver() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.open()
	if err == nil {
		_, err = s.fetch("")
	}
	return err
}

// fetch gets messages until it has the copy of that name, and returns its tag, or
// 0 if the queue is empty first. It takes over the others. Call it with mu held.
func (s *sideQueue) fetch(name string) (tag uint64, _ error) {
	var others []dispatch.Ahead
	defer func() { s.ch.c.dispatch.PushAhead(s.ch.epoch, others) }()
	for {
		raw, ok, err := s.amqp.Get(s.queue.Name, false)
		if err != nil {
			return 0, fmt.Errorf("read %q: %w", s.queue.Name, err)
		} else if !ok || name != "" && header.ReadCrashes(&raw).Copy == name {
			return raw.DeliveryTag, nil
		}
		w, counts := takenOver(s, &raw)
		s.held[w] = heldCopy{raw.DeliveryTag, counts}
		if cause := w.guilt(); cause != nil {
			w.deadLetter(cause)
		} else {
			others = append(others, dispatch.Ahead{Task: w.task, From: w})
		}
	}
}

// put publishes a copy of w with a new record, and returns its name.
func (s *sideQueue) put(ctx context.Context, w *watched, running header.Running) (string, error) {
	c, record := s.ch.c, w.crashes
	record.Copy, record.Running = c.returns.nameCopy(), running
	err := c.copier.Isolate(ctx, w.raw, record, s.ch.session.FrameMax())
	if errors.Is(err, pipe.ErrUnroutable) && s.declare() == nil { // it was deleted
		err = c.copier.Isolate(ctx, w.raw, record, s.ch.session.FrameMax())
	}
	return record.Copy, err
}

// replace puts a new copy of w in place of the one that is held, if any, and
// reports whether it did. Another consumer can fetch the new one first, and w is
// then no longer held. Call it with mu held.
func (s *sideQueue) replace(w *watched, running header.Running) bool {
	ctx := s.ch.epoch.Context()
	if ctx.Err() != nil || time.Now().Before(s.retryAt) {
		return false
	}
	tag, err := s.putAndFetch(ctx, w, running)
	if err != nil {
		if ctx.Err() == nil {
			s.retryAt = time.Now().Add(checkEvery) // each try could cost a worker seconds
			s.ch.c.log.Warn("a message that may be crashing the process cannot be set apart", "id", w.raw.MessageId, "error", err)
		}
		return false
	}
	if _ = s.settle(w, ledger.Ack); tag != 0 {
		s.held[w] = heldCopy{tag, running != header.NotRunning}
	}
	return true
}

func (s *sideQueue) putAndFetch(ctx context.Context, w *watched, running header.Running) (tag uint64, _ error) {
	if err := s.open(); err != nil {
		return 0, err
	}
	name, err := s.put(ctx, w, running)
	if err != nil {
		return 0, err
	}
	return s.fetch(name)
}

// holds reports whether a copy of w is held. Call it with mu held.
func (s *sideQueue) holds(w *watched) bool {
	_, held := s.held[w]
	return held
}

// settle acks w's copy, or rejects it, which sends it back to the work queue.
// It does nothing if none is held. Call it with mu held.
func (s *sideQueue) settle(w *watched, op ledger.Op) (err error) {
	held, ok := s.held[w]
	if !ok {
		return nil
	}
	if op == ledger.Ack {
		err = s.amqp.Ack(held.tag, false)
	} else {
		err = s.amqp.Reject(held.tag, false)
	}
	if err == nil {
		delete(s.held, w)
		s.acks, s.lastAck = s.acks+1, time.Now()
	}
	return err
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
	if len(s.held) == 0 {
		s.closeChannel()
	}
}

// close hands back every copy. This process is alive, so those that say they are
// running are first replaced with ones that do not.
func (s *sideQueue) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.amqp != nil && !s.amqp.IsClosed() {
		ctx, cancel := context.WithTimeout(context.Background(), leaveGrace/2)
		defer cancel()
		replaced := make(chan *watched, len(s.held))
		var puts sync.WaitGroup
		for w, held := range s.held {
			puts.Go(func() {
				if !held.counts {
					return
				}
				if _, err := s.put(ctx, w, header.NotRunning); err == nil {
					replaced <- w
				}
			})
		}
		puts.Wait()
		for range len(replaced) {
			_ = s.settle(<-replaced, ledger.Ack)
		}
	}
	s.closeChannel()
}
