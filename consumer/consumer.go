// Package consumer hands out the messages of a queue as Envelopes: to a pool of
// workers with [Consumer.Run], or on demand with [Consumer.Next] and
// [Consumer.All].
//
// A Consumer subscribes again after a lost connection, a channel error or a
// deleted queue, for as long as it is open. In Manual mode a message leaves its
// queue only by Ack, or once its retry or dead-letter copy is confirmed.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/internal/window"
	"github.com/ackq/ackq/observe"
)

// ErrClosed is returned by Run and Next once the Consumer has shut down. It is
// also the cause that ends a handler's context when the drain runs out of time.
var ErrClosed = errors.New("consumer: closed")

// A Consumer reads one queue. It is safe for concurrent use.
type Consumer struct {
	cfg      Config // with its defaults filled in
	auto     bool
	unnamed  bool // the queue's name is ours
	limits   window.Limits
	conn     *link.Conn
	reserved *link.Reservation
	log      *quiet.Logger
	queue    topology.Queue
	declarer *topology.Declarer
	dispatch *dispatch.Dispatcher
	copier   *copier.Copier
	losses   *loss.Watcher

	started   sync.Once
	stopped   func() // for the hooks; set by started
	running   atomic.Bool
	returns   *returns      // for crash protection
	hangs     *hangs        // for ack timeouts
	toggled   chan struct{} // signalled by Pause and Resume
	rooted    bool          // its queue needs it subscribed, even when paused; the owner of the channel uses it
	queueSeen bool          // its queue existed when last asked for; the owner of the channel uses it
	window    atomic.Int32  // of the latest subscription
	life      lifecycle

	// These pass from one channel's owner to the next.
	guessedTimeout time.Duration // see maxGuess; 0 at first
	timeoutRefused bool          // the queue takes no timeout from a consumer
	lostHeld       bool          // the last connection was lost with deliveries held

	mu      sync.Mutex
	state   health.State
	paused  bool
	err     error
	channel *channel // nil between subscriptions
}

// New checks cfg and declares the queue, with its bindings and its dead-letter
// queue. Nothing is consumed until the first call of Run, Next or All. After
// New returns, ctx has no effect on the Consumer.
//
// It fails if channel_max leaves too few channels for the Consumer to finish its
// work. They are reserved until Close.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (*Consumer, error) {
	c, err := newConsumer(conn, cfg)
	if err == nil {
		err = c.reserveAndDeclare(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	c.life.init()
	c.queueSeen, c.losses = true, loss.NewWatcher(c.conn, c.log, c.dispatch)
	c.copier = copier.New(copier.Config{
		Conn: c.conn, Queue: &c.queue, Log: c.log, Declarer: c.declarer, Patient: c.life.open,
		Dropped: func() { c.dispatch.Drop(1) }, Losses: c.losses,
	})
	return c, nil
}

func newConsumer(conn *broker.Conn, cfg Config) (*Consumer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	c := &Consumer{auto: cfg.Acking == acking.Auto, unnamed: cfg.Queue == ""}
	cfg = cfg.withDefaults()
	c.toggled, c.rooted = make(chan struct{}, 1), cfg.temporary()
	c.cfg = cfg

	var err error
	if c.limits, err = window.LimitsOf(cfg.Prefetch, cfg.Workers, cfg.BatchSize); err != nil {
		return nil, fmt.Errorf("Config.Prefetch: %w", err)
	}
	if cfg.Key != nil && !c.limits.Asked { // a key's wait says nothing about the broker, and the window is its reach
		n := c.limits.Blind(max(4*cfg.Workers, cfg.slots()))
		c.limits = window.Limits{Min: n, Max: n}
	}
	c.returns, c.hangs = newReturns(c.limits.Max), newHangs(cfg.Queue, c.limits.Max)
	if !c.limits.Adaptive() && !c.auto {
		c.window.Store(int32(c.limits.Max))
	}
	if c.queue, err = topology.NewQueue(cfg.Queue, topology.Options[broker.QueueType, broker.Binding](cfg.QueueOptions)); err != nil {
		return nil, fmt.Errorf("Config.Queue and QueueOptions: %w", err)
	}
	if cfg.Key != nil && !cfg.NoSingleActiveConsumer && !c.queue.Exclusive { // not required: an existing queue draws a warning
		c.queue.Args[topology.ArgSingleActive] = true
	}
	if why := whyFixed(&topology.Found{Queue: c.queue, Verified: !cfg.NoDeclare}); why != "" && c.limits.Asked && c.limits.Adaptive() {
		return nil, fmt.Errorf("Config.Prefetch cannot be adaptive on a queue that %s; use prefetch.Fixed or the default", why)
	}
	if conn == nil {
		return nil, errors.New("conn is nil; get one from broker.Dial")
	}
	c.conn = link.Of(conn)
	c.log = c.conn.Log.With("queue", cfg.Queue)
	if !cfg.NoDeclare {
		c.declarer = &topology.Declarer{Log: c.conn.Log}
	}
	work := dispatch.Config{
		Auto: c.auto, Measure: !c.auto && c.limits.Adaptive(), Retry: cfg.Retry, Timeout: cfg.HandlerTimeout, Log: c.log,
		StuckAfter: cfg.StuckAfter, Source: observe.Source{Name: cfg.Queue, Temporary: cfg.temporary()}, Hooks: c.conn.Hooks(),
		WindowFull: c.windowFull, InPlace: cfg.temporary(), Key: cfg.Key, Ordered: cfg.ordered(),
		BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, Limiter: cfg.RateLimit, Breaker: dispatch.BreakerOf(cfg.Breaker, cfg.BatchSize),
	}
	c.dispatch = dispatch.New(work)
	return c, nil
}

// Queue returns the name of the queue.
func (c *Consumer) Queue() string { return c.cfg.Queue }

// Run calls h for each message, on Config.Workers goroutines, until ctx ends or
// Close is called. It then drains as [Consumer.Close] does, and returns nil if
// that was clean. Broker trouble never ends it, but closing the Conn does.
//
// Handlers' contexts carry the values of ctx, and outlive it by Config.Drain.
// A Consumer runs once.
func (c *Consumer) Run(ctx context.Context, h envelope.Handler) error {
	if h == nil {
		return errors.New("consumer: Run needs a handler")
	}
	return c.run(ctx, func() { c.dispatch.Start(ctx, c.cfg.Workers, h) })
}

// RunBatch is [Consumer.Run] for a handler that takes up to Config.BatchSize
// messages at a time, or as many as have arrived after Config.BatchWait.
func (c *Consumer) RunBatch(ctx context.Context, h envelope.BatchHandler) error {
	if h == nil {
		return errors.New("consumer: RunBatch needs a handler")
	}
	return c.run(ctx, func() { c.dispatch.StartBatch(ctx, c.cfg.Workers, h) })
}

func (c *Consumer) run(ctx context.Context, startWorkers func()) error {
	switch {
	case c.life.open.Err() != nil:
		return c.closedError()
	case c.running.Swap(true):
		return errors.New("consumer: Run is already running; set Config.Workers to run handlers side by side")
	}
	if ctx.Err() == nil {
		startWorkers()
		c.start()
	}
	select {
	case <-ctx.Done():
		c.stop(ErrClosed)
	case <-c.life.open.Done():
	}
	<-c.life.done
	if errors.Is(c.closedError(), broker.ErrClosed) {
		return errors.Join(c.closedError(), c.life.err)
	}
	return c.life.err
}

// Next waits for a message. ctx bounds only that wait: the Envelope stays good,
// and can get its verdict later and from any goroutine. Until it does, it takes
// up a place in the window, and holds its key even if it has gone stale.
//
// Next returns [ErrClosed] after a shutdown. Call Close when done.
func (c *Consumer) Next(ctx context.Context) (*envelope.Envelope, error) {
	return pull(ctx, c, c.dispatch.Next)
}

// NextBatch is [Consumer.Next] for up to Config.BatchSize messages, or as many
// as have arrived after Config.BatchWait. With no error there is at least one.
func (c *Consumer) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	return pull(ctx, c, c.dispatch.NextBatch)
}

func pull[T any](ctx context.Context, c *Consumer, next func(context.Context) (T, error)) (T, error) {
	if ctx.Err() == nil {
		c.start()
	}
	e, err := next(ctx)
	if errors.Is(err, dispatch.ErrStopped) {
		c.stop(ErrClosed) // Run may not have seen its context end yet
		err = c.closedError()
	}
	return e, err
}

// All yields what Next returns. It ends quietly after Close, and with one error
// if ctx ends or the Conn is closed. Breaking out leaves the Consumer open.
func (c *Consumer) All(ctx context.Context) iter.Seq2[*envelope.Envelope, error] {
	return func(yield func(*envelope.Envelope, error) bool) {
		for {
			e, err := c.Next(ctx)
			if errors.Is(err, ErrClosed) && !errors.Is(err, broker.ErrClosed) {
				return
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

func (c *Consumer) closedError() error { return context.Cause(c.life.open) }
