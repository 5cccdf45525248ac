package dlx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// gracePeriod is how long a scan goes on settling after its context has ended.
	// Without it every interrupted replay would leave duplicates.
	gracePeriod = 500 * time.Millisecond

	// settleEvery keeps a slow Match from leaving a whole window unsettled.
	settleEvery = 250 * time.Millisecond
)

// A scan is one pass over the letters. It runs on the caller's goroutine, and
// reaches its reader only through do, since any call to the broker can hang.
type scan struct {
	*Queue
	finder    *finder
	filter    Filter
	action    action
	reader    *reader
	renewer   *renewer
	operation *loss.Operation
	idle      chan struct{} // closed when the reader has done all that it was asked

	caller   context.Context
	ctx      context.Context // ends with the caller's, or when a channel is lost
	graceCtx context.Context // the same, but outlives the caller's by gracePeriod

	seen, selected int
	skipped        skippedLetters
	settledAt      time.Time
	unsettledBytes int
}

// scan applies a to each letter that f selects. It publishes on out, unless that is nil.
func (q *Queue) scan(caller context.Context, f Filter, a action, out *pipe.Pipe, find *finder) (err error) {
	if f.Limit < 0 {
		return fmt.Errorf("Filter.Limit is %d; use a positive number, or 0 for no limit", f.Limit)
	}
	session, letters, err := q.inspect(caller)
	cannotCount := topology.AccessRefused(err)
	if cannotCount {
		letters = math.MaxInt
	} else if err != nil || letters == 0 {
		return err
	}

	ctx, cancelCtx := context.WithCancelCause(caller)
	graceCtx, cancelGrace := context.WithCancelCause(context.WithoutCancel(caller))
	cancel := func(cause error) { cancelGrace(cause); cancelCtx(cause) }
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { time.AfterFunc(gracePeriod, func() { cancelGrace(nil) }) })()
	defer context.AfterFunc(q.conn.Context(), func() { cancel(link.ErrClosed) })()

	s := &scan{
		Queue: q, finder: find, filter: f, action: a, caller: caller, ctx: ctx, graceCtx: graceCtx, idle: make(chan struct{}), settledAt: time.Now(),
		reader: &reader{session: session, queue: q.name, remaining: letters, cannotCount: cannotCount, renewalID: uuid.NewString(), size: firstWindow, onLost: cancel},
	}
	s.renewer = &renewer{probe: probe{Queue: q, session: session, out: out}, reader: s.reader}
	s.operation = loss.NewOperation(session, q.name, out)
	s.reader.onBegin, s.reader.onOwnCopy = s.operation.Begin, s.renewer.addOwnCopy
	close(s.idle)
	defer func() { // deferred, so that a panic in Match does not leave the letters unacked forever
		settleErr := s.settle()
		renewErr := s.do(graceCtx, func() error { return s.renewer.finish(ctx, graceCtx) })
		releaseErr := s.do(graceCtx, func() error {
			defer s.operation.End(graceCtx)
			return s.reader.release(ctx)
		})
		err = cmp.Or(s.rootCause(cmp.Or(err, settleErr, releaseErr)), s.skipped.err())
		if s.graceCtx.Err() == nil { // otherwise the state of the letters is unknown, as err says
			err = errors.Join(err, renewErr)
		}
	}()
	if err = s.run(); errors.Is(err, errStopScan) {
		return nil
	}
	return err
}

// scanAndReserve is scan for an operation that can do without publishing, if no channel is free for that.
func (q *Queue) scanAndReserve(ctx context.Context, f Filter, a action) error {
	reserved, err := q.conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return q.scan(ctx, f, a, nil, newFinder(q))
	}
	defer reserved.Release()
	out := pipe.New(q.conn, maxWindow)
	defer out.Abort()
	return q.scan(ctx, f, a, out, newFinder(q))
}

func (s *scan) run() error {
	for s.ctx.Err() == nil {
		limit := maxWindow
		if s.filter.Limit > 0 && s.filter.Match == nil && s.seen == s.selected {
			limit = s.filter.Limit - s.selected // touch no more letters than needed
		}
		var w *window
		if err := s.do(s.ctx, func() (err error) {
			// If letters are likely to stay, it must be known in time whether they can be requeued.
			if w, err = s.reader.next(s.ctx, limit); w != nil && (s.readOnly() || s.filter.Match != nil) {
				s.renewer.decide(s.ctx)
			}
			return err
		}); err != nil || w == nil {
			return err
		}
		for i := range w.letters {
			d, err := w.letter(i)
			if err != nil {
				return err
			}
			if err := s.visit(&d); err != nil {
				return err
			}
		}
		if err := s.settle(); err != nil {
			return err
		}
		if err := s.do(s.ctx, func() error { return s.renewer.renewWindow(s.ctx, s.graceCtx) }); err != nil {
			return err
		}
	}
	return s.ctx.Err()
}

// readOnly reports whether the scan leaves every letter in place.
func (s *scan) readOnly() bool {
	_, ok := s.action.(viewer)
	return ok
}

func (s *scan) visit(d *amqp.Delivery) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	s.seen++
	h, reason := s.history(d)
	whole, err := s.finder.wholeQueue(s.ctx, h)
	if err != nil {
		return err
	}
	if s.filter.AllQueues || h.Queue == s.source || whole == s.source {
		if l := newLetter(d, h, whole, reason); (s.filter.Match == nil || s.filter.Match(l)) && !s.skips(d, h) {
			// A Match that waits may have returned only because the caller's context ended. s.ctx
			// ends a moment later.
			if err := cmp.Or(s.caller.Err(), s.ctx.Err()); err != nil {
				return err
			}
			if err := s.action.take(s.ctx, l, d, h); err != nil {
				return err
			}
			s.unsettledBytes += len(d.Body)
			if s.selected++; s.selected == s.filter.Limit {
				return errStopScan
			}
		}
	}
	if s.unsettledBytes > windowBytes || time.Since(s.settledAt) > settleEvery {
		return s.settle()
	}
	return nil
}

func (s *scan) settle() error {
	err := s.action.settle(s.graceCtx, func(tags []uint64) error {
		if len(tags) == 0 {
			return nil
		}
		return s.do(s.graceCtx, func() error {
			s.operation.Removing(s.graceCtx)
			return s.reader.ack(tags)
		})
	})
	s.settledAt, s.unsettledBytes = time.Now(), 0
	return err
}

// do runs f after every earlier one, and waits for it until ctx ends. f runs
// even then, so the letters are always released in the end.
func (s *scan) do(ctx context.Context, f func() error) error {
	var err error
	earlier, done := s.idle, make(chan struct{})
	s.idle = done
	go func() {
		defer close(done)
		<-earlier
		err = f()
	}()
	select {
	case <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// rootCause returns the failure that led to err, if there is one, and otherwise err.
func (s *scan) rootCause(err error) error {
	const again = "no letter is lost; run it again for the rest"
	if errors.Is(err, errTakenBack) && s.caller.Err() == nil { // the broker also cancels when the queue is deleted
		if _, _, inspectErr := s.inspect(s.caller); errors.Is(inspectErr, broker.ErrNotFound) {
			return inspectErr
		}
	}
	var lost *amqp.Error
	switch {
	case err == nil:
		return nil
	case s.caller.Err() != nil:
		if connErr := cmp.Or(s.conn.Consume.Err(), s.conn.Publish.Err()); connErr != nil {
			return fmt.Errorf("%w (%w); %s", s.caller.Err(), connErr, again)
		}
		return fmt.Errorf("%w; %s", s.caller.Err(), again)
	case s.conn.Context().Err() != nil:
		return link.ErrClosed
	case errors.As(context.Cause(s.graceCtx), &lost):
		err = lost
	case !s.reader.session.Lost():
		return err
	}
	switch link.Code(err) {
	case amqp.NotFound, amqp.AccessRefused:
		return err
	case amqp.PreconditionFailed:
		return fmt.Errorf("the broker took the letters back; finish within its consumer timeout, with a Filter.Limit if need be: %w", err)
	}
	return fmt.Errorf("the connection was lost: %w; %s; if some do not come back, %s", err, again, topology.KeptAfterCrash)
}
