// Package dispatch hands deliveries to workers and to callers of Next, takes
// their verdicts, and drains. It does no I/O: a Delivery carries verdicts out.
package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/retry"
)

// ErrStopped is returned by Next once nothing more will be handed out.
var ErrStopped = errors.New("dispatch: stopped")

// A Delivery is one message as its source holds it.
type Delivery interface {
	// Open fills an Envelope from the message as it arrived.
	Open(*envelope.Envelope)

	// Settle starts to carry out the verdict on an attempt. It is called with
	// the Dispatcher locked, and must neither block nor call back. After a dead
	// letter, a source with keys must later call Task.Parked.
	Settle(v envelope.Verdict, attempt int)

	// Commit waits until the broker has processed the verdict.
	Commit(context.Context) error
}

// Config holds a Dispatcher's options.
type Config struct {
	// Auto says that deliveries are already acked. They need no verdict, and a
	// drain works off those that are waiting, since nothing can hand them back.
	Auto bool

	// Stream says that the source keeps its messages. In Auto mode each is then
	// settled as it is handed out, and a drain leaves those that are waiting.
	// Requeue waits in place, as there is nowhere to hand a message back to.
	Stream bool

	// InPlace keeps a retried or postponed message here, unacked, while it waits.
	InPlace bool

	// Key gives the keys whose messages run one at a time. With Ordered, one
	// that is put off in any way waits in place, and holds up the rest.
	Key     func(*envelope.Envelope) string
	Ordered bool

	// A batch goes when it has BatchSize, or its oldest has waited BatchWait.
	BatchSize int
	BatchWait time.Duration

	Limiter *rate.Limiter
	Breaker retry.Breaker // off if zero

	// WindowFull reports whether the source can get nothing more. It is called
	// unlocked. If it is nil, what is here is compared with Status.Window.
	WindowFull func() bool

	// Measure makes Observe work, for the price of reading the clock.
	Measure bool

	Retry   retry.Policy
	Timeout time.Duration // of one handler run; 0 is none
	Log     *quiet.Logger

	StuckAfter time.Duration // 0 is the default
	Source     observe.Source
	Hooks      observe.Hooks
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
	born time.Time
	ctx  context.Context // the parent of handlers' contexts
	halt context.CancelCauseFunc
	idle chan struct{}
	room chan struct{}

	mu      sync.Mutex
	more    sync.Cond       // there may be a Task to take, or never again
	calm    sync.Cond       // nothing is active
	ready   fifo            // Tasks whose keys are free
	keys    map[string]fifo // the keys in use, and the Tasks that wait for each
	waiting int             // in those two, and suspects
	delayed int             // Tasks that wait in place
	bytes   int
	full    bool
	workers []*worker
	apart   int // of the waiting, those that are Unbatched
	active  int // running handlers, and pulled Envelopes with no verdict

	phase     phase
	run       context.Context // of Start, in Manual mode
	drained   bool
	paused    bool
	alarm     *time.Timer // wakes the workers when a wait for time is over
	alarmAt   time.Duration
	inLine    bool // at the Limiter
	refused   bool // by it, in this look for work
	circuit   circuit
	isolation isolation
	meter     meter
	journal   journal
}

// New returns a running Dispatcher.
func New(cfg Config) *Dispatcher {
	cfg.BatchSize = max(cfg.BatchSize, 1)
	d := &Dispatcher{cfg: cfg, born: time.Now(), idle: make(chan struct{}), room: make(chan struct{}, 1), keys: map[string]fifo{}}
	d.more.L, d.calm.L = &d.mu, &d.mu
	d.ctx, d.halt = context.WithCancelCause(context.Background())
	return d
}

// now is the time since New, which is cheaper to read and to keep than a time.Time.
func (d *Dispatcher) now() time.Duration { return time.Since(d.born) }

// An Epoch is the life of one channel, or of one pass over a stream. Its Tasks
// go stale together.
type Epoch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	maxHold time.Duration

	// Guarded by Dispatcher.mu.
	begun, ended bool
	outstanding  outstanding
	pulled       int
	waits        map[*Task]delayed
	holds        int // see Hold
	aheadOnly    int // see HoldForAhead
	notBefore    time.Duration
}

// Begin starts an Epoch.
func (d *Dispatcher) Begin() *Epoch {
	e := &Epoch{waits: map[*Task]delayed{}}
	e.ctx, e.cancel = context.WithCancelCause(d.ctx)
	return e
}

// Context ends with the Epoch, or when the Dispatcher is halted.
func (e *Epoch) Context() context.Context { return e.ctx }

// LimitHold sets how long after its arrival a handler may ask a message to wait in
// place until. Zero is no limit. Call it before the first Push.
func (e *Epoch) LimitHold(maxHold time.Duration) { e.maxHold = maxHold }

// End makes the Tasks of e stale. Those not yet started are
// dropped; those that have been keep their keys until they finish. Once End
// returns, none of its Deliveries is settled.
func (d *Dispatcher) End(e *Epoch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.ended {
		return
	}
	e.ended = true
	e.cancel(envelope.ErrStale)
	stale := func(t *Task) bool { return t.epoch == e }
	for key, behind := range d.keys {
		behind.remove(stale, d.uncount)
		d.keys[key] = behind
	}
	// Freeing a key offers the next Task, so that waits until the queues are whole.
	var dropped fifo
	d.ready.remove(stale, dropped.push)
	d.isolation.waiting.remove(stale, dropped.push)
	for t := dropped.pop(); t != nil; t = dropped.pop() {
		d.uncount(t)
		d.freeKey(t)
	}
	for t, wait := range e.waits {
		wait.timer.Stop()
		t.unpin()
	}
	d.delayed, e.waits = d.delayed-len(e.waits), nil
	if probe := d.circuit.probe; probe != nil && probe.pulled && probe.epoch == e { // its verdict may never come
		d.circuit.probe = nil
	}
	d.more.Broadcast() // another Epoch's Tasks may be next now
	d.finish(e.pulled)
}

// Push queues a delivery, using t for its state so that the source can make the
// two in one allocation. It reports whether the high mark has been reached.
func (d *Dispatcher) Push(t *Task, e *Epoch, from Delivery) (full bool) {
	d.open(t, e, from)
	d.mu.Lock()
	if !e.ended {
		d.noteHandover(t)
		d.count(t)
		if d.claimKey(t) {
			d.offer(t)
		}
	}
	full, lost := d.full, d.phase == halted && d.worksOff()
	d.mu.Unlock()
	if lost {
		d.Drop(1)
	}
	return full
}

// open prepares t for a delivery. It is called unlocked, since it calls Config.Key.
func (d *Dispatcher) open(t *Task, e *Epoch, from Delivery) {
	if t.Watch != nil {
		from = t.Watch
	}
	from.Open(&t.envelope)
	t.envelope.Attempt = max(t.envelope.Attempt, t.MinAttempt)
	t.key = d.keyOf(&t.envelope)
	t.attach(d, e, from, t)
	if e.maxHold > 0 {
		t.arrived = d.now()
	}
}

// count notes that t waits.
func (d *Dispatcher) count(t *Task) {
	if d.waiting++; t.first.Unbatched {
		d.apart++
	}
	d.bytes += t.size
	d.full = d.full || d.waiting >= highCount+d.cfg.BatchSize-1 || d.bytes >= highBytes
}

// uncount notes that t waits no longer.
func (d *Dispatcher) uncount(t *Task) {
	if d.waiting--; t.first.Unbatched {
		d.apart--
	}
	d.bytes -= t.size
	if d.full && d.waiting <= lowCount+d.cfg.BatchSize-1 && d.bytes <= lowBytes {
		d.full = false
		signal(d.room)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// offer makes t, which has its key, ready to start.
func (d *Dispatcher) offer(t *Task) {
	if t.Due != 0 && d.resumeWait(t) {
		return
	}
	if d.cfg.BatchSize > 1 {
		t.offered = d.now()
	}
	d.lineOf(t).push(t)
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
	return d.phase == halted || d.phase == draining && (!d.worksOff() || d.waiting == 0)
}

// worksOff reports that what waits here exists nowhere else.
func (d *Dispatcher) worksOff() bool { return d.cfg.Auto && !d.cfg.Stream }

// finish records that n active Tasks are done.
func (d *Dispatcher) finish(n int) {
	if d.shift(-n); d.active == 0 {
		d.calm.Broadcast()
	}
	if d.over() {
		d.leaveLine()
		d.more.Broadcast()
		if d.alarm != nil {
			d.alarm.Stop()
		}
		if d.active == 0 && !d.drained {
			d.drained = true
			close(d.idle)
		}
	}
}

// Drain starts nothing new, or in Auto mode nothing but what is waiting. The
// channel is closed once all that was started has finished.
func (d *Dispatcher) Drain() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.phase = max(d.phase, draining)
	d.more.Broadcast() // a pause, or a batch that is not full, holds nothing back now
	d.finish(0)
	return d.idle
}

// Halt ends the handlers' contexts with cause. From now on a failure is taken
// to be the shutdown's doing, and only Ack is accepted. It returns how many
// Envelopes were unfinished, and how many will never be started.
func (d *Dispatcher) Halt(cause error) (unfinished, waiting int) {
	d.mu.Lock()
	lost := d.phase != halted && d.worksOff()
	d.phase = halted
	d.halt(cause)
	d.finish(0)
	unfinished, waiting = d.active, d.waiting
	d.mu.Unlock()
	if lost && waiting > 0 {
		d.Drop(waiting)
	}
	return unfinished, waiting
}

// Load returns how many Envelopes are being handled, and how many wait for that.
func (d *Dispatcher) Load() (active, waiting int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.active, d.waiting
}

func (t *Task) attach(d *Dispatcher, e *Epoch, from Delivery, first *Task) {
	t.d, t.epoch, t.from, t.first = d, e, from, first
	t.attempt, t.size = t.envelope.Attempt, len(t.envelope.Body)
	hook.Attach[envelope.Verdict](&t.envelope, t)
}
