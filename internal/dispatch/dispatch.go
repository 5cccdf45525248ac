// Package dispatch hands deliveries to workers and to callers of Next, takes
// their verdicts, and drains. It does no I/O: a Delivery carries verdicts out.
package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/retry"
)

// ErrStopped is returned by Next once nothing more will be handed out.
var ErrStopped = errors.New("dispatch: stopped")

// A Delivery is one message as its source holds it.
type Delivery interface {
	// Open fills an Envelope from the message as it arrived.
	Open(*envelope.Envelope)

	// Settle starts to carry out the verdict on an attempt. It is called with
	// the Dispatcher locked, and must neither block nor call back.
	Settle(v envelope.Verdict, attempt int)

	// Commit waits until the broker has processed the verdict.
	Commit(context.Context) error
}

// Config holds a Dispatcher's options.
type Config struct {
	// Auto says that deliveries are already acked. They need no verdict, and a
	// drain works off those that are waiting, since nothing can hand them back.
	Auto bool

	// InPlace keeps a retried or postponed message here, unacked, while it waits.
	InPlace bool

	// Measure makes Observe work, for the price of reading the clock.
	Measure bool

	Retry   retry.Policy
	Timeout time.Duration // of one handler run; 0 is none
	Log     *quiet.Logger
}

// The marks between which a source with no window must keep what is waiting.
const (
	highCount, lowCount = 1000, 250
	highBytes, lowBytes = 16 << 20, 4 << 20
)

type phase int

const (
	running  phase = iota
	draining       // handlers finish
	halted         // their contexts have ended
)

// A Dispatcher is safe for concurrent use.
type Dispatcher struct {
	cfg  Config
	ctx  context.Context // the parent of handlers' contexts
	halt context.CancelCauseFunc
	idle chan struct{}
	room chan struct{}

	mu      sync.Mutex
	more    sync.Cond // there may be a Task to take, or never again
	ready   fifo
	bytes   int // in ready
	full    bool
	active  int // running handlers, and pulled Envelopes with no verdict
	phase   phase
	run     context.Context // of Start, in Manual mode
	drained bool
	meter   meter
}

// New returns a running Dispatcher.
func New(cfg Config) *Dispatcher {
	d := &Dispatcher{cfg: cfg, idle: make(chan struct{}), room: make(chan struct{}, 1)}
	d.more.L, d.meter.since = &d.mu, time.Now()
	d.ctx, d.halt = context.WithCancelCause(context.Background())
	return d
}

// An Epoch is the life of one channel. Its Tasks go stale together.
type Epoch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Guarded by Dispatcher.mu.
	ended  bool
	pulled int
	waits  map[*Task]*time.Timer // retries in place
}

// Begin starts an Epoch.
func (d *Dispatcher) Begin() *Epoch {
	e := &Epoch{waits: map[*Task]*time.Timer{}}
	e.ctx, e.cancel = context.WithCancelCause(d.ctx)
	return e
}

// Context ends with the Epoch, or when the Dispatcher is halted.
func (e *Epoch) Context() context.Context { return e.ctx }

// End makes the Tasks of e, the latest Epoch, stale. Those not yet started are
// dropped. Once End returns, none of its Deliveries is settled.
func (d *Dispatcher) End(e *Epoch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.ended {
		return
	}
	e.ended = true
	e.cancel(envelope.ErrStale)
	for _, wait := range e.waits {
		wait.Stop()
	}
	e.waits = nil
	for d.ready.pop() != nil { // unlinked, so that no Task keeps the rest alive
		d.bytes = 0
	}
	d.full = false
	d.finish(e.pulled)
}

// Push queues a delivery, using t for its state so that the source can make the
// two in one allocation. It reports whether the high mark has been reached.
func (d *Dispatcher) Push(t *Task, e *Epoch, from Delivery) (full bool) {
	d.prepare(t, e, from)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.enqueue(t)
	return d.full
}

func (d *Dispatcher) prepare(t *Task, e *Epoch, from Delivery) {
	from.Open(&t.envelope)
	t.d, t.epoch, t.from = d, e, from
	t.attempt, t.size = t.envelope.Attempt, len(t.envelope.Body)
	hook.Attach[envelope.Verdict](&t.envelope, t)
}

func (d *Dispatcher) enqueue(t *Task) {
	if t.epoch.ended {
		return
	}
	d.ready.push(t)
	d.bytes += t.size
	d.full = d.full || d.ready.len >= highCount || d.bytes >= highBytes
	d.more.Signal()
}

// Full reports that the high mark was reached and the low one not yet.
func (d *Dispatcher) Full() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.full
}

// Room is signalled when Full turns false.
func (d *Dispatcher) Room() <-chan struct{} { return d.room }

// take returns the next Task to start, if there is one.
func (d *Dispatcher) take() *Task {
	d.notice()
	if d.over() {
		return nil
	}
	t := d.ready.pop()
	if t == nil {
		return nil
	}
	d.bytes -= t.size
	d.shift(1)
	if d.full && d.ready.len <= lowCount && d.bytes <= lowBytes {
		d.full = false
		select {
		case d.room <- struct{}{}:
		default:
		}
	}
	return t
}

// notice begins the drain as soon as the context of Start has ended. Waiting to
// be told would leave a moment in which the shutdown's failures count as real.
func (d *Dispatcher) notice() {
	if d.phase == running && d.run != nil && d.run.Err() != nil {
		d.phase = draining
		d.finish(0)
	}
}

// over reports that nothing more will be started.
func (d *Dispatcher) over() bool {
	return d.phase == halted || d.phase == draining && (!d.cfg.Auto || d.ready.len == 0)
}

// finish records that n active Tasks are done.
func (d *Dispatcher) finish(n int) {
	d.shift(-n)
	if d.over() {
		d.more.Broadcast()
		if d.active == 0 && !d.drained {
			d.drained = true
			close(d.idle)
		}
	}
}

// Next waits for an Envelope, which the caller must give a verdict.
func (d *Dispatcher) Next(ctx context.Context) (*envelope.Envelope, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for watching := false; ctx.Err() == nil; d.starve() {
		if t := d.take(); t != nil {
			if d.cfg.Auto {
				d.finish(1)
			} else {
				t.pulled = true
				t.epoch.pulled++
			}
			return &t.envelope, nil
		}
		if d.over() {
			return nil, ErrStopped
		}
		if !watching {
			watching = true
			defer context.AfterFunc(ctx, d.wakeAll)()
		}
	}
	d.more.Signal() // in case this caller was woken for a Task
	return nil, ctx.Err()
}

func (d *Dispatcher) wakeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.more.Broadcast()
}

// Drain starts nothing new, or in Auto mode nothing but what is waiting. The
// channel is closed once all that was started has finished.
func (d *Dispatcher) Drain() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.phase = max(d.phase, draining)
	d.finish(0)
	return d.idle
}

// Halt ends the handlers' contexts with cause. From now on a failure is taken
// to be the shutdown's doing, and only Ack is accepted. It returns how many
// Envelopes were unfinished, and how many will never be started.
func (d *Dispatcher) Halt(cause error) (unfinished, waiting int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.phase = halted
	d.halt(cause)
	d.finish(0)
	return d.active, d.ready.len
}

// Load returns how many Envelopes are being handled, and how many wait for that.
func (d *Dispatcher) Load() (active, waiting int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.active, d.ready.len
}
