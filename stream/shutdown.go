package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
)

const (
	haltGrace  = time.Second            // for handlers to notice that their contexts have ended
	leaveGrace = 4 * time.Second        // for the Store to take the last positions
	closeGrace = 200 * time.Millisecond // for both, once the context of Close has ended
)

var errConnClosed = fmt.Errorf("%w: %w", ErrClosed, broker.ErrClosed)

// A lifecycle holds the steps of a shutdown, in order.
type lifecycle struct {
	once sync.Once

	open     context.Context // ends when the shutdown begins, with what Next should return
	shut     context.CancelCauseFunc
	patience context.Context // ends when the drain is out of time
	giveUp   context.CancelFunc
	hurried  context.Context // ends with the context of Close
	hurry    context.CancelFunc
	flushing context.Context // ends when the last flush is over
	finish   context.CancelFunc
	done     chan struct{}
	err      error // set before done
}

func (l *lifecycle) init() {
	l.open, l.shut = context.WithCancelCause(context.Background())
	l.hurried, l.hurry = context.WithCancel(context.Background())
	l.patience, l.giveUp = context.WithCancel(l.hurried)
	l.flushing, l.finish = context.WithCancel(context.Background())
	l.done = make(chan struct{})
}

// Close drains the Reader, for no longer than ctx and Config.Drain allow: it
// starts nothing new, waits for running handlers, for the verdicts on Envelopes
// from Next and for dead letters, stores the positions, and frees its locks.
// A message that waits for a retry is left for the next Reader.
//
// It returns nil if all that was clean, and a [*health.DrainError] if the drain was cut
// short. If ctx ends, it takes up to 200 ms more to store what it has. It leaves
// the Conn and the Store open, and is safe to call again.
func (r *Reader) Close(ctx context.Context) error {
	r.stop(ErrClosed)
	select {
	case <-r.life.done:
		return r.life.err
	case <-ctx.Done():
	}
	r.life.hurry()
	select {
	case <-r.life.done:
		return r.life.err
	case <-time.After(closeGrace):
		return fmt.Errorf("stream: close: the last positions may not be stored: %w", ctx.Err())
	}
}

// stop begins the shutdown, once.
func (r *Reader) stop(cause error) {
	r.life.once.Do(func() {
		r.mu.Lock() // so that no partition starts after this
		r.life.shut(cause)
		r.mu.Unlock()
		idle := r.dispatch.Drain()
		go func() {
			limit := time.AfterFunc(r.cfg.Drain, r.life.giveUp)
			cut := r.drain(idle)
			limit.Stop()
			ctx, cancel := context.WithTimeout(context.Background(), leaveGrace)
			defer cancel()
			r.life.err = errors.Join(cut, r.leave(ctx, r.assigned()))
			r.life.finish()
			select {
			case <-r.keptLocks.none():
			case <-ctx.Done():
			}
			r.life.hurry()
			r.copier.Close()
			r.reserved.Release()
			close(r.life.done)
		}()
	})
}

func (r *Reader) drain(idle <-chan struct{}) error {
	select {
	case <-idle:
		select {
		case <-r.copies.none():
		case <-r.life.patience.Done():
		}
	case <-r.life.patience.Done():
	}
	copies := r.copies.add(0)
	handlers, _ := r.dispatch.Halt(ErrClosed)
	if handlers+copies == 0 {
		return nil
	}
	select {
	case <-idle:
	case <-r.life.hurried.Done():
	case <-time.After(haltGrace):
	}
	return &health.DrainError{Unfinished: handlers + copies}
}

// A tally counts work in progress.
type tally struct {
	mu   sync.Mutex
	n    int
	zero chan struct{}
}

func (t *tally) add(n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.n += n; t.n == 0 && t.zero != nil {
		close(t.zero)
		t.zero = nil
	}
	return t.n
}

// none is closed once the count is 0. It serves one caller.
func (t *tally) none() <-chan struct{} {
	zero := make(chan struct{})
	t.mu.Lock()
	t.zero = zero
	t.mu.Unlock()
	t.add(0)
	return zero
}
