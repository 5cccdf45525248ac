package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
)

// A copy that has no error yet is trouble after waiting this long.
const (
	linkGrace    = 500 * time.Millisecond // while a socket is down; the first copy has to dial
	confirmGrace = 5 * time.Second        // otherwise
)

// A route is one place that copies go to. While it works they go side by side.
// At first, and after any failure, one at a time declares it and tries, so a
// full window of failing copies costs the broker no more than a single one.
type route struct {
	prepare func(context.Context) error
	works   atomic.Bool
	waiting atomic.Int32
	created time.Time
	moved   atomic.Int64 // when a copy last left, or the first began to wait, as a time since created
	failure atomic.Pointer[error]
	turn    chan struct{}
	pauses  backoff.BackOff // belongs to whoever has the turn
}

func newRoute(prepare func(context.Context) error) *route {
	return &route{prepare: prepare, created: time.Now(), turn: make(chan struct{}, 1), pauses: link.NewBackOff()}
}

// deliver publishes p until it is confirmed, proves unsendable, or is given up.
// It calls sending before each try, and the function that it returns with the result.
func (c *Copier) deliver(ctx context.Context, r *route, to func() address, p *amqp.Publishing, sending func() func(error)) error {
	publish := func() error {
		a := to() // prepare may have changed it
		done := sending()
		err := c.pipe.Publish(ctx, &pipe.Item{Exchange: a.exchange, Key: a.key, Mandatory: true, Message: *p})
		done(err)
		// The fault is the message's own, such as its size, or it closes the connection.
		if code := link.Code(err); ctx.Err() == nil && (code == amqp.PreconditionFailed || code != 0 && errors.Is(err, pipe.ErrUnconfirmed)) {
			return fmt.Errorf("%w: %w", ErrUnsendable, err)
		}
		return err
	}
	for ctx.Err() == nil {
		if r.works.Load() {
			if err := publish(); err == nil || errors.Is(err, ErrUnsendable) || ctx.Err() != nil {
				return err
			}
			r.works.Store(false)
		}
		select {
		case r.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		final, err := c.probe(ctx, r, to, publish)
		<-r.turn
		if final {
			return err
		}
	}
	return ctx.Err()
}

// probe prepares r and publishes once. It reports whether that ends the matter.
func (c *Copier) probe(ctx context.Context, r *route, to func() address, publish func() error) (final bool, err error) {
	if r.works.Load() { // the one before mended it
		return false, nil
	}
	if err = r.prepare(ctx); err == nil {
		err = publish()
	}
	switch {
	case err == nil:
		r.works.Store(true)
		r.pauses.Reset()
		r.failure.Store(nil)
	case ctx.Err() == nil && !errors.Is(err, ErrUnsendable):
		c.report(r, to().explain(err))
		return !c.pause(ctx, r.pauses), err
	}
	return true, err
}

// declare runs f on the consuming socket, unless the user may not declare.
func (c *Copier) declare(ctx context.Context, f func(*link.Session) error) error {
	if c.cfg.Declarer == nil {
		return nil
	}
	_, err := link.Do(ctx, c.cfg.Conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, f(s) })
	return err
}

// pause waits before another try, and reports whether there should be one.
func (c *Copier) pause(ctx context.Context, pauses backoff.BackOff) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.cfg.Patient, cancel)()
	return link.Pause(ctx, pauses)
}

func (c *Copier) report(r *route, err error) {
	r.failure.Store(&err)
	c.cfg.Log.Error("a retry or dead-letter copy failed; the message stays unacked while ackq tries again", "error", err)
}

// enter counts a copy as waiting for r until it calls leave.
func (r *route) enter() (leave func()) {
	if r.waiting.Load() == 0 {
		r.moved.Store(int64(time.Since(r.created)))
	}
	r.waiting.Add(1)
	return func() {
		r.moved.Store(int64(time.Since(r.created)))
		if r.waiting.Add(-1) == 0 {
			r.failure.Store(nil) // it troubles nobody now
		}
	}
}

func (r *route) trouble(conn *link.Conn) error {
	if r.waiting.Load() == 0 {
		return nil
	}
	waited, failure := time.Since(r.created)-time.Duration(r.moved.Load()), r.failure.Load()
	switch down := cmp.Or(conn.Publish.Trouble(), conn.Consume.Trouble()); {
	case down != nil && (waited >= linkGrace || conn.Publish.State().Blocked != ""):
		return fmt.Errorf("cannot send a retry or dead letter: %w", down)
	case failure != nil:
		return *failure
	case waited >= confirmGrace:
		return fmt.Errorf("the broker has confirmed no retry or dead letter for %v", waited.Truncate(time.Second))
	}
	return nil
}
