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

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/remote"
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
	limits   window.Limits
	queue    topology.Queue // as cfg describes it; with partitions, the first of them
	broker   *broker.Conn
	conn     *link.Conn // of broker
	log      *quiet.Logger
	declarer *topology.Declarer // nil with NoDeclare
	runner   *engine.Runner
	stats    *engine.Stats
	copier   *copier.Copier
	losses   *loss.Watcher

	partitions *partitions    // nil unless Config.Partitions is set
	remote     *remote.Worker // nil unless Config.RemoteControl is set
}

// New checks cfg and declares the queue, with its bindings and its dead-letter
// queue. Nothing is consumed until the first call of Run, Next or All. After
// New returns, ctx has no effect on the Consumer.
//
// It fails if channel_max leaves too few channels for the Consumer to finish its
// work. They are reserved until Close.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (*Consumer, error) {
	c, err := cfg.build()
	if err == nil {
		err = c.connect(ctx, conn, cfg.Queue == "")
	}
	if err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	return c, nil
}

// connect reserves channels, declares the queue, and sets up the Runner with its source.
func (c *Consumer) connect(ctx context.Context, conn *broker.Conn, unnamed bool) error {
	if conn == nil {
		return errors.New("conn is nil; get one from broker.Dial")
	}
	c.broker, c.conn = conn, handle.Link(conn)
	c.log = c.conn.Log.With("queue", c.cfg.Queue)
	if !c.cfg.NoDeclare {
		c.declarer = &topology.Declarer{Log: c.conn.Log}
	}
	need, gates := link.Need{Consume: 1, Spare: c.mayProtect(&c.queue)}, []engine.Gate(nil)
	if !c.cfg.auto() {
		need.Publish, gates = 1, []engine.Gate{engine.NewIsolation(&c.conn.SuspectTurn)} // it publishes copies, and may meet crash suspects
	}
	create := func(s *link.Session) (topology.Found, error) { return c.declare(s, &c.queue, c.createPlain) }
	if ps := c.partitions; ps != nil {
		need, create = ps.channels(need), ps.create
	}
	reserved, err := c.conn.Reserve(ctx, need) // first, so that a failure here leaves no queue behind
	if err != nil {
		return err
	}
	if c.cfg.RemoteControl {
		c.remote, err = remote.NewWorker(ctx, remote.Config{Conn: c.conn, Log: c.log, Name: c.cfg.Queue})
	}
	if err == nil {
		_, err = link.Do(ctx, c.conn.Consume, create)
	}
	if err != nil {
		reserved.Release()
		c.remote.Release()
		return err
	}

	from := observe.Source{Name: c.cfg.Queue, Temporary: c.cfg.temporary()}
	c.runner = engine.New(c.conn, engine.Config{
		Options: c.cfg.options(), Gates: append(c.remote.Gates(), gates...), RateLines: &c.conn.RateLines, Log: c.log, Hooks: c.conn.Hooks(), Source: from,
		Owner: engine.Owner{
			Package: "consumer", ErrClosed: ErrClosed, StopGrace: stopGrace, HandlerGrace: engine.HaltGrace, Explain: c.explain,
			OnStart: func() { c.copier.WatchDeadLetters(); c.offerBacklog(from) },
			Cleanup: func() { c.copier.Close(); reserved.Release() },
		},
	})
	c.stats = &c.runner.Scheduler.Stats
	c.losses = loss.NewWatcher(c.conn, c.log, c.stats)
	c.copier = copier.New(copier.Config{
		Conn: c.conn, Queue: &c.queue, Log: c.log, Declarer: c.declarer, RetryUntil: c.runner.Closing(),
		OnDropped: func() { c.stats.Drop(1) }, Losses: c.losses, Levels: handle.Levels(conn),
	})
	if err := c.remote.Attach(c.runner); err != nil {
		return err
	} else if c.partitions != nil {
		return c.runner.Add(c.partitions.source())
	}
	return c.runner.Add(newQueueSource(c.runner.Closing(), c, &c.queue, unnamed))
}

func (c *Consumer) explain(s *health.Status) {
	if c.partitions != nil {
		c.partitions.explain(s)
	}
	c.remote.Explain(s)
}

// closing reports that the shutdown has begun.
func (c *Consumer) closing() bool { return c.runner.Closing().Err() != nil }

// Queue returns the name of the queue.
func (c *Consumer) Queue() string { return c.cfg.Queue }

// Run calls h for each message, on Config.Workers goroutines, until ctx ends or
// Close is called. It then drains as [Consumer.Close] does, and returns nil if
// that was clean. Broker trouble never ends it, but closing the Conn does.
//
// Handlers' contexts carry the values of ctx, and outlive it by Config.Drain.
// A Consumer runs once.
func (c *Consumer) Run(ctx context.Context, h envelope.Handler) error { return c.runner.Run(ctx, h) }

// RunBatch is [Consumer.Run] for a handler that takes up to Config.BatchSize
// messages at a time, or as many as have arrived after Config.BatchWait.
func (c *Consumer) RunBatch(ctx context.Context, h envelope.BatchHandler) error {
	return c.runner.RunBatch(ctx, h)
}

// Next waits for a message. ctx bounds only that wait: the Envelope stays good,
// and can get its verdict later and from any goroutine. Until it does, it takes
// up a place in the window, and holds its key even if it has gone stale.
//
// Next returns [ErrClosed] after a shutdown. Call Close when done.
func (c *Consumer) Next(ctx context.Context) (*envelope.Envelope, error) { return c.runner.Next(ctx) }

// NextBatch is [Consumer.Next] for up to Config.BatchSize messages, or as many
// as have arrived after Config.BatchWait. With no error there is at least one.
func (c *Consumer) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	return c.runner.NextBatch(ctx)
}

// All yields what Next returns. It ends quietly after Close, and with one error
// if ctx ends or the Conn is closed. Breaking out leaves the Consumer open.
func (c *Consumer) All(ctx context.Context) iter.Seq2[*envelope.Envelope, error] {
	return c.runner.All(ctx)
}

// Pause starts no more handlers, and makes Next wait, until Resume. It does not
// wait for those that are running.
//
// In Manual mode, once they have finished, the Consumer unsubscribes and returns
// its messages to the queue, for other consumers. On a queue that is exclusive,
// auto-delete or expiring it stays subscribed. Its partitions go to the other
// processes. In Auto mode it stops the flow, and keeps what has arrived.
func (c *Consumer) Pause() { c.runner.SetPaused(true) }

// Resume undoes Pause. It does not end an operator's pause, or close an open circuit breaker.
func (c *Consumer) Resume() { c.runner.SetPaused(false) }

// Status returns the present state of the Consumer, and its counters.
func (c *Consumer) Status() health.Status { return c.runner.Status() }

// Close drains the Consumer, for no longer than ctx and Config.Drain allow. It
// returns nil after a clean drain and a [*health.DrainError] after one that ran out
// of time. It leaves the Conn open, and is safe to call again.
//
// In Manual mode it starts nothing new, waits for running handlers and for the
// verdicts on Envelopes from Next, confirms copies, flushes acks, and returns the
// rest to the queue with no attempt spent. In Auto mode it stops the flow and handles
// what has arrived: keep calling Next until it returns [ErrClosed].
//
// If ctx ends, Close takes up to 200 ms more to send the acks that it has.
func (c *Consumer) Close(ctx context.Context) error { return c.runner.Close(ctx) }
