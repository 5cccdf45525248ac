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

// How long a copy with no error may wait before Err reports it.
const (
	reportDisconnectAfter  = 500 * time.Millisecond // while a socket is down; the first copy has to dial
	reportUnconfirmedAfter = 5 * time.Second        // otherwise
)

// A route is one destination of copies. While it is healthy, copies are published
// concurrently. At first, and after any failure, one copy at a time declares it and
// tries, so a full window of failing copies costs the broker no more than one.
type route struct {
	prepare      func(context.Context) error
	healthy      atomic.Bool
	waiting      atomic.Int32
	created      time.Time
	lastProgress atomic.Int64 // when a copy last finished, or the first began to wait, as a time since created
	failure      atomic.Pointer[error]
	prepareLock  chan struct{}
	pauses       backoff.BackOff // guarded by prepareLock
}

func newRoute(prepare func(context.Context) error) *route {
	return &route{prepare: prepare, created: time.Now(), prepareLock: make(chan struct{}, 1), pauses: link.NewBackOff()}
}

// deliver publishes p until it is confirmed, fails with ErrUnsendable, or is given up.
// It calls sending before each try, and the function that sending returns with the result.
func (c *Copier) deliver(ctx context.Context, r *route, to func() address, p *amqp.Publishing, sending func() func(error)) error {
	return c.repeat(ctx, r, to, func() error {
		a := to() // prepare may have changed it
		done := sending()
		err := c.pipe.Publish(ctx, &pipe.Item{Exchange: a.exchange, Key: a.key, Mandatory: true, Message: *p})
		done(err)
		return err
	})
}

// repeat is deliver with a function that publishes once.
func (c *Copier) repeat(ctx context.Context, r *route, to func() address, try func() error) error {
	publish := func() error {
		err := try()
		// The cause is the message itself: its size, for example, or it closes the connection.
		if code := link.Code(err); ctx.Err() == nil && (code == amqp.PreconditionFailed || code != 0 && errors.Is(err, pipe.ErrUnconfirmed)) {
			return fmt.Errorf("%w: %w", ErrUnsendable, err)
		}
		return err
	}
	for ctx.Err() == nil {
		if r.healthy.Load() {
			if err := publish(); err == nil || errors.Is(err, ErrUnsendable) || ctx.Err() != nil {
				return err
			}
			r.healthy.Store(false)
		}
		select {
		case r.prepareLock <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		final, err := c.prepareAndPublish(ctx, r, to, publish)
		<-r.prepareLock
		if final {
			return err
		}
	}
	return ctx.Err()
}

// prepareAndPublish prepares r and publishes once. final is false if the caller
// should try again. The caller holds r.prepareLock.
func (c *Copier) prepareAndPublish(ctx context.Context, r *route, to func() address, publish func() error) (final bool, err error) {
	if r.healthy.Load() { // another copy has succeeded meanwhile
		return false, nil
	}
	if err = r.prepare(ctx); err == nil {
		err = publish()
	}
	switch {
	case err == nil:
		r.healthy.Store(true)
		r.pauses.Reset()
		r.failure.Store(nil)
	case ctx.Err() == nil && !errors.Is(err, ErrUnsendable):
		c.recordFailure(r, to().wrapError(err))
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
	defer context.AfterFunc(c.cfg.RetryUntil, cancel)()
	return link.SleepBackOff(ctx, pauses)
}

func (c *Copier) recordFailure(r *route, err error) {
	r.failure.Store(&err)
	c.cfg.Log.Error("a retry or dead-letter copy failed; the message stays unacked while ackq tries again", "error", err)
}

// addWaiter counts a copy as waiting for r until remove is called.
func (r *route) addWaiter() (remove func()) {
	if r.waiting.Load() == 0 {
		r.lastProgress.Store(int64(time.Since(r.created)))
	}
	r.waiting.Add(1)
	return func() {
		r.lastProgress.Store(int64(time.Since(r.created)))
		if r.waiting.Add(-1) == 0 {
			r.failure.Store(nil) // no copy is affected now
		}
	}
}

func (r *route) waitError(conn *link.Conn) error {
	if r.waiting.Load() == 0 {
		return nil
	}
	waited, failure := time.Since(r.created)-time.Duration(r.lastProgress.Load()), r.failure.Load()
	switch down := cmp.Or(conn.Publish.Err(), conn.Consume.Err()); {
	case down != nil && (waited >= reportDisconnectAfter || conn.Publish.State().Blocked != ""):
		return fmt.Errorf("cannot send a retry or dead letter: %w", down)
	case failure != nil:
		return *failure
	case waited >= reportUnconfirmedAfter:
		return fmt.Errorf("the broker has confirmed no retry or dead letter for %v", waited.Truncate(time.Second))
	}
	return nil
}
