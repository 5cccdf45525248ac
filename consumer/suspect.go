package consumer

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
)

// A suspect is a delivery from the side queue. Its guard carries out the verdict.
type suspect struct {
	task    dispatch.Task
	g       *guard
	raw     amqp.Delivery
	ruling  chan ruling
	settled chan struct{}
}

type ruling struct {
	verdict envelope.Verdict
	attempt int
}

func newSuspect(g *guard, raw amqp.Delivery) *suspect {
	return &suspect{task: dispatch.Task{Alone: true}, g: g, raw: raw, ruling: make(chan ruling, 1), settled: make(chan struct{})}
}

// Open implements dispatch.Delivery.
func (s *suspect) Open(e *envelope.Envelope) {
	header.Open(e, &s.raw, s.g.ch.queue.Name)
	e.Redelivered = true
}

// Settle implements dispatch.Delivery.
func (s *suspect) Settle(v envelope.Verdict, attempt int) {
	s.g.ch.count(1, 0) // so that a drain waits
	s.ruling <- ruling{v, attempt}
}

// Commit implements dispatch.Delivery.
func (s *suspect) Commit(ctx context.Context) error {
	select {
	case <-s.settled:
	case <-s.g.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if !within(s.settled, 0) {
		return envelope.ErrStale
	}
	return nil
}

// try runs the suspect, and carries out its verdict.
func (s *suspect) try() error {
	ch := s.g.ch
	ch.c.log.Info("a message that has often come back is run alone, in case it crashes the process", "id", s.raw.MessageId)
	ch.c.dispatch.Push(&s.task, ch.epoch, s)
	select {
	case r := <-s.ruling:
		defer ch.count(-1, 0)
		return s.carryOut(r)
	case reason := <-s.g.closes:
		return closeError(reason)
	case <-s.g.ctx.Done():
		return s.g.ctx.Err()
	}
}

// convict dead-letters the suspect without running it again.
func (s *suspect) convict(cause error) error {
	ch := s.g.ch
	ch.count(1, 0)
	defer ch.count(-1, 0)
	attempts := header.Read(&s.raw, ch.queue.Name).Attempts
	v := envelope.Verdict{Outcome: envelope.DeadLettered, Cause: cause}
	ch.c.dispatch.Record(v)
	return s.carryOut(ruling{v, attempts})
}

func (s *suspect) carryOut(r ruling) (err error) {
	g := s.g
	back := r.verdict.Outcome == envelope.Requeued
	if back && !link.Sleep(g.ctx, dispatch.FirstRequeue) {
		return g.ctx.Err()
	}
	if !back && r.verdict.Outcome != envelope.Acked {
		since := time.Now()
		g.ch.suspectCopy.Store(&since)
		err = g.ch.c.copier.Send(g.ctx, &s.raw, r.verdict, r.attempt, g.ch.session.FrameMax())
		g.ch.suspectCopy.Store(nil)
	}
	if back || errors.Is(err, copier.ErrUnsendable) {
		err = s.raw.Reject(false) // the side queue dead-letters to the work queue
	} else if err == nil {
		err = s.raw.Ack(false)
	}
	if err == nil {
		if err = g.amqp.Qos(1, 0, false); err == nil { // an ack has no reply of its own
			close(s.settled)
		}
	}
	return err
}
