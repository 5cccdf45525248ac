package copier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
)

// A route is one place that copies go to. While it works they go side by side.
// At first, and after any failure, one at a time declares it and tries, so a
// full window of failing copies costs the broker no more than a single one.
type route struct {
	declare func(*link.Session) error
	works   atomic.Bool
	waiting atomic.Int32
	failure atomic.Pointer[error]
	turn    chan struct{}
	pauses  backoff.BackOff // belongs to whoever has the turn
}

func newRoute(declare func(*link.Session) error) *route {
	return &route{declare: declare, turn: make(chan struct{}, 1), pauses: link.NewBackOff()}
}

// deliver publishes p until it is confirmed, proves unsendable, or is given up.
func (c *Copier) deliver(ctx context.Context, r *route, exchange, key string, p *amqp.Publishing) error {
	publish := func() error {
		err := c.pipe.Publish(ctx, &pipe.Item{Exchange: exchange, Key: key, Mandatory: true, Message: *p})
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
		final, err := c.probe(ctx, r, publish)
		<-r.turn
		if final {
			return err
		}
	}
	return ctx.Err()
}

// probe declares r and publishes once. It reports whether that ends the matter.
func (c *Copier) probe(ctx context.Context, r *route, publish func() error) (final bool, err error) {
	if r.works.Load() { // the one before mended it
		return false, nil
	}
	if c.cfg.Declarer != nil {
		_, err = link.Do(ctx, c.cfg.Conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, r.declare(s) })
	}
	if err == nil {
		err = publish()
	}
	switch {
	case err == nil:
		r.works.Store(true)
		r.pauses.Reset()
		r.failure.Store(nil)
	case ctx.Err() == nil && !errors.Is(err, ErrUnsendable):
		c.report(r, err)
		return !c.pause(ctx, r.pauses), err
	}
	return true, err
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
	r.waiting.Add(1)
	return func() {
		if r.waiting.Add(-1) == 0 {
			r.failure.Store(nil) // it troubles nobody now
		}
	}
}

func (r *route) trouble() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}
