// Package pipe publishes with confirms, many messages at a time, across
// reconnects. It serves the publisher, and the copies that retries make.
package pipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
)

// The errors of package publisher, which has their documentation.
var (
	ErrInvalid     = errors.New("publisher: invalid message")
	ErrUnroutable  = errors.New("publisher: no queue for the message")
	ErrRefused     = errors.New("publisher: the broker refused the message")
	ErrUnconfirmed = errors.New("publisher: the message was not confirmed")
	ErrClosed      = errors.New("publisher: closed")
)

// errAborted is not ErrClosed, which promises that a message was never sent.
var errAborted = errors.New("the publisher was closed first")

// maxBytes bounds the bodies and headers in flight. A larger message is sent alone.
const maxBytes = 64 << 20

// CheckLimit reports a limit on Items that is out of range. 0 stands for a default.
func CheckLimit(name string, limit int) error {
	const maxLimit = 1 << 16
	if limit < 0 || limit > maxLimit {
		return fmt.Errorf("%s is %d; use 1 to %d, or 0 for the default", name, limit, maxLimit)
	}
	return nil
}

// A Pipe publishes Items, in order, on one channel of the publishing socket.
type Pipe struct {
	// These hooks must be set before the first Send, if at all. They are called on the Pipe's goroutine:
	// AfterWrite after each batch of Items, and BeforeIdle before the last Item in flight gets its result.
	// What they publish is sent once, and has no result.
	AfterWrite, BeforeIdle func(publish func(queue string, m amqp.Publishing))

	// CarrierErr, if set before the first Send, says why the Carriers of its Items cannot publish, or returns nil.
	CarrierErr func() error

	conn     *link.Conn
	limit    int64
	capacity *semaphore.Weighted

	ctx   context.Context // ends when the Pipe is aborted
	abort context.CancelCauseFunc
	wake  chan struct{}

	pendingCallbacks sync.Map // the Items whose OnResult has not been called yet

	accepting     context.Context // ends with ctx, or when Close begins
	stopAccepting context.CancelCauseFunc

	mu       sync.Mutex
	incoming []*Item
	pending  int // counts the Items that Close and Flush wait for
	started  bool

	lastSeq    uint64   // of the latest Item
	flushedSeq uint64   // Flush has reported the failures up to this Item
	unreported failures // after flushedSeq
	flushes    []*flush

	notify map[*Item]struct{} // the Items given to NotifyDone that have no result
}

// New returns a Pipe that holds at most limit Items. It does nothing until used.
// Its owner reserves a channel of the publishing socket for it.
func New(conn *link.Conn, limit int) *Pipe {
	p := &Pipe{conn: conn, limit: int64(limit), capacity: semaphore.NewWeighted(int64(limit)), wake: make(chan struct{}, 1)}
	p.ctx, p.abort = context.WithCancelCause(conn.Context())
	p.accepting, p.stopAccepting = context.WithCancelCause(p.ctx)
	return p
}

// Send waits until the Pipe has capacity, and queues the Item. From then on the
// Pipe owns it, and resends it until it has a result or the Pipe is closed.
func (p *Pipe) Send(ctx context.Context, it *Item) error {
	// One semaphore bounds both count and bytes: a large Item counts as several.
	size := int64(len(it.Message.Body) + field.Size(it.Message.Headers))
	it.weight = min(1+size*p.limit/maxBytes, p.limit)
	if it.Carrier == nil || it.published { // at a Carrier's rates, most Receipts are never waited for
		it.done = make(chan struct{})
	}
	acquired := p.acquire(ctx, it.weight)

	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.Closed(); err != nil {
		if acquired {
			p.capacity.Release(it.weight)
		}
		return err
	}
	if !acquired {
		return fmt.Errorf("%w: it was not sent: %w", ErrUnconfirmed, p.contextErr(ctx))
	}
	if it.pending = true; it.OnResult != nil {
		p.pendingCallbacks.Store(it, nil)
	}
	p.lastSeq++
	it.seq = p.lastSeq
	if p.pending++; it.Carrier != nil {
		it.Carrier.Carry(it)
		return nil
	}
	p.incoming = append(p.incoming, it)
	if !p.started {
		p.started = true
		go (&sender{Pipe: p}).run()
	}
	if len(p.incoming) == 1 {
		chans.Signal(p.wake)
	}
	return nil
}

// acquire takes capacity, unless ctx ends or the Pipe closes first. A closed Pipe
// may never free any: its goroutine can be stuck in a write.
func (p *Pipe) acquire(ctx context.Context, weight int64) bool {
	if ctx.Err() == nil && p.capacity.TryAcquire(weight) {
		return true
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.accepting, cancel)()
	return p.capacity.Acquire(ctx, weight) == nil
}

// Closed returns why the Pipe accepts no more Items, or nil if it does.
func (p *Pipe) Closed() error {
	// ctx comes first, because accepting ends a moment after it.
	cause := cmp.Or(context.Cause(p.ctx), context.Cause(p.accepting))
	if errors.Is(cause, link.ErrClosed) {
		return fmt.Errorf("%w: %w", ErrClosed, cause)
	} else if cause != nil {
		return ErrClosed
	}
	return nil
}

// Publish sends it and waits for its result. Once ctx ends it is not sent
// again, and Close does not wait for it.
func (p *Pipe) Publish(ctx context.Context, it *Item) error {
	it.published = true
	if err := p.Send(ctx, it); err != nil {
		return err
	}
	err := p.Wait(ctx, it)
	if err != nil && p.ctx.Err() == nil {
		it.abandoned.Store(true)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.removePending(it)
	}
	return err
}

// Close refuses new Items and waits for those it holds, until ctx ends.
func (p *Pipe) Close(ctx context.Context) error {
	p.mu.Lock()
	p.stopAccepting(ErrClosed)
	p.abortIfDrained()
	p.mu.Unlock()
	select {
	case <-p.ctx.Done():
	case <-ctx.Done():
	}

	// The Pipe's goroutine may be stuck in a write, and the process about to end.
	defer p.pendingCallbacks.Range(func(it, _ any) bool { p.runCallback(it.(*Item), p.abortError()); return true })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Abort()
	if p.pending == 0 {
		return nil
	}
	return p.stillInFlight(ctx, p.pending, "Close")
}

// stillInFlight is the error of a call that stopped waiting for n Items.
func (p *Pipe) stillInFlight(ctx context.Context, n int, call string) error {
	cause := context.Cause(p.ctx)
	if ctx.Err() != nil {
		cause = p.contextErr(ctx)
	}
	return fmt.Errorf("%w: %d in flight at %s: %w", ErrUnconfirmed, n, call, cause)
}

// contextErr returns the error of ctx, with the reason why nothing is being published, if one is known.
func (p *Pipe) contextErr(ctx context.Context) error {
	if p.CarrierErr == nil {
		return p.conn.Publish.ContextErr(ctx)
	} else if why := p.CarrierErr(); why != nil {
		return fmt.Errorf("%w (%w)", ctx.Err(), why)
	}
	return ctx.Err()
}

// Abort fails every Item that has no result, and stops the Pipe.
func (p *Pipe) Abort() { p.abort(errAborted) }

// takeIncoming moves the Items that Send has accepted to the end of queue.
func (p *Pipe) takeIncoming(queue []*Item) []*Item {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue = append(queue, p.incoming...)
	clear(p.incoming)
	p.incoming = p.incoming[:0]
	return queue
}
