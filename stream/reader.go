// Package stream reads and writes RabbitMQ streams and super streams, over
// AMQP 0-9-1.
//
// A [Reader] hands out the same Envelopes as a queue's consumer, to the same
// handlers. A verdict removes nothing: it lets the Reader's position advance,
// and an [offset.Store] makes that last. Delivery is at least once.
package stream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/offset"
)

// ErrClosed is returned once the Reader has shut down. It is also the cause that
// ends a handler's context when the drain runs out of time.
var ErrClosed = errors.New("stream: closed")

// A Reader reads one stream or super stream. It is safe for concurrent use.
type Reader struct {
	cfg      Config // with its defaults filled in
	owner    string // the name in its dead letters
	limits   window.Limits
	conn     *link.Conn
	reserved *link.Reservation
	log      *quiet.Logger
	layout   *layout
	store    *watchedStore
	table    *offset.Table
	dispatch *dispatch.Dispatcher
	copier   *copier.Copier

	running atomic.Bool
	copies  tally         // dead letters on their way
	due     chan struct{} // asks for a flush
	steer   chan struct{} // held by a move, or a change of partitions
	voids   map[int]int64 // by partition, positions in a former stream; under steer
	life    lifecycle

	asides          chan struct{} // the slots of aside
	fragile         atomic.Bool   // the broker has closed the connection as it does at a compressed batch
	inspectorFailed atomic.Pointer[inspectorFailure]

	keptLocks tally // of partitions that have been unassigned

	copyWaits, flushWaits, commitWaits waitList               // for Status
	lasting                            atomic.Pointer[holdUp] // one that was there at two looks in a row

	mu         sync.Mutex
	partitions []*partition // those assigned, in order; replaced, never changed
	started    bool
	paused     bool
	storeErr   error // of the latest flush
}

// New checks cfg, declares the stream and the queue for its dead letters, and
// finds where to start. It reads nothing and takes no lock until the first call
// of Run, Next, All, Seek or Rewind. After New returns, ctx has no effect on
// the Reader.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (*Reader, error) {
	r, err := newReader(ctx, conn, cfg)
	if err != nil {
		return nil, fmt.Errorf("stream: %w", err)
	}
	return r, nil
}

func newReader(ctx context.Context, conn *broker.Conn, cfg Config) (_ *Reader, err error) {
	if err = cfg.check(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults()
	r := &Reader{
		cfg: cfg, owner: cfg.grouped(cfg.Stream), store: watchStore(cfg.Store),
		due: make(chan struct{}, 1), steer: make(chan struct{}, 1), asides: make(chan struct{}, maxSurveys),
	}
	r.table = r.store.table(cfg.Group)
	if r.limits, err = window.LimitsOf(cfg.Prefetch, cfg.Workers, cfg.BatchSize); err != nil {
		return nil, fmt.Errorf("Config.Prefetch: %w", err)
	}
	if r.layout, err = openLayout(ctx, conn, cfg.Stream, cfg.Options, cfg.NoDeclare, r.inspector(cfg.Stream)); err != nil {
		return nil, err
	}
	r.conn = link.Of(conn)
	r.log = r.conn.Log.With("stream", cfg.Stream)
	if err = r.reserve(ctx); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			r.reserved.Release()
		}
	}()

	numbers := cfg.Assign
	if len(numbers) == 0 {
		numbers = make([]int, r.layout.count())
		for i := range numbers {
			numbers[i] = i
		}
	}
	if err := r.noteVoids(ctx); err != nil {
		return nil, err
	}
	if r.partitions, err = r.prepare(ctx, numbers); err != nil {
		return nil, err
	}
	auto := cfg.Acking == acking.Auto
	var declarer *topology.Declarer
	if !cfg.NoDeclare && !auto { // last, so that no later failure leaves it behind
		declarer = &topology.Declarer{Log: r.conn.Log}
		if _, err := link.Do(ctx, r.conn.Consume, func(s *link.Session) (func(), error) { return declarer.CreateParking(s, r.owner) }); err != nil {
			return nil, err
		}
	}

	r.life.init()
	r.dispatch = dispatch.New(dispatch.Config{
		Stream: true, InPlace: true, Auto: auto, Retry: cfg.Retry, Timeout: cfg.HandlerTimeout, Log: r.log,
		StuckAfter: cfg.StuckAfter, Source: observe.Source{Name: cfg.Stream, Group: cfg.Group}, Hooks: r.conn.Hooks(),
		Key: cfg.Key, Ordered: true, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait,
		Limiter: cfg.RateLimit, Breaker: dispatch.BreakerOf(cfg.Breaker, cfg.BatchSize),
	})
	losses := loss.NewWatcher(r.conn, r.log, r.dispatch)
	r.copier = copier.New(copier.Config{Conn: r.conn, Log: r.log, Declarer: declarer, Patient: r.life.open, Losses: losses, Queue: &topology.Queue{
		Name: r.owner, Parks: !auto,
		Args: amqp.Table{topology.ArgType: topology.Stream, topology.ArgDeadExchange: topology.DeadExchange(r.owner)},
	}})
	return r, nil
}

// start sets the partitions and the flushes going, once.
func (r *Reader) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started || r.life.open.Err() != nil {
		return
	}
	r.started = true
	for _, p := range r.partitions {
		p.start()
	}
	r.copier.WatchDeadLetters()
	go r.keepFlushing()
	go r.watchHoldUps()
}

// Run calls h for each message, on Config.Workers goroutines, until ctx ends or
// Close is called. It then drains as [Reader.Close] does, and returns nil if
// that was clean. Trouble with the broker or the Store never ends it, but
// closing the Conn does, and so does an error from Config.OnGap.
//
// Handlers' contexts carry the values of ctx, and outlive it by Config.Drain.
// A Reader runs once.
func (r *Reader) Run(ctx context.Context, h envelope.Handler) error {
	if h == nil {
		return errors.New("stream: Run needs a handler")
	}
	return r.run(ctx, func() { r.dispatch.Start(r.forHandlers(ctx), r.cfg.Workers, h) })
}

// RunBatch is [Reader.Run] for a handler that takes up to Config.BatchSize
// messages at a time, or as many as have arrived after Config.BatchWait.
func (r *Reader) RunBatch(ctx context.Context, h envelope.BatchHandler) error {
	if h == nil {
		return errors.New("stream: RunBatch needs a handler")
	}
	return r.run(ctx, func() { r.dispatch.StartBatch(r.forHandlers(ctx), r.cfg.Workers, h) })
}

func (r *Reader) run(ctx context.Context, startWorkers func()) error {
	switch {
	case r.life.open.Err() != nil:
		return r.closedError()
	case r.running.Swap(true):
		return errors.New("stream: Run is already running; set Config.Workers to run handlers side by side")
	}
	if ctx.Err() == nil {
		startWorkers()
		r.start()
	}
	select {
	case <-ctx.Done():
		r.stop(ErrClosed)
	case <-r.life.open.Done():
	}
	<-r.life.done
	if cause := r.closedError(); !asked(cause) {
		return errors.Join(cause, r.life.err)
	}
	return r.life.err
}

// Next waits for a message. ctx bounds only that wait: the Envelope stays good,
// and can get its verdict later and from any goroutine. Until it does, the
// position stays below it, and it holds its key even if it has gone stale.
//
// Next returns [ErrClosed] after a shutdown. Call Close when done.
func (r *Reader) Next(ctx context.Context) (*envelope.Envelope, error) {
	return pull(ctx, r, r.dispatch.Next)
}

// NextBatch is [Reader.Next] for up to Config.BatchSize messages, or as many as
// have arrived after Config.BatchWait. With no error there is at least one.
func (r *Reader) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	return pull(ctx, r, r.dispatch.NextBatch)
}

func pull[T any](ctx context.Context, r *Reader, next func(context.Context) (T, error)) (T, error) {
	if ctx.Err() == nil {
		r.start()
	}
	e, err := next(ctx)
	if errors.Is(err, dispatch.ErrStopped) {
		r.stop(ErrClosed) // Run may not have seen its context end yet
		err = r.closedError()
	}
	return e, err
}

// All yields what Next returns. It ends quietly after Close, and otherwise with
// one error. Breaking out leaves the Reader open.
func (r *Reader) All(ctx context.Context) iter.Seq2[*envelope.Envelope, error] {
	return func(yield func(*envelope.Envelope, error) bool) {
		for {
			e, err := r.Next(ctx)
			if asked(err) || !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// Pause starts no more handlers, and makes Next wait, until Resume. The Reader
// keeps its partitions.
func (r *Reader) Pause() { r.setPaused(true) }

// Resume undoes Pause. It does not close an open circuit breaker.
func (r *Reader) Resume() { r.setPaused(false) }

func (r *Reader) setPaused(paused bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = paused
	r.dispatch.Pause(paused)
}

func (r *Reader) closedError() error { return context.Cause(r.life.open) }

// asked reports that err is a shutdown that the user asked for, with no other cause.
func asked(err error) bool { return err == ErrClosed } //nolint:errorlint // the other causes wrap it
