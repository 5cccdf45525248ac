// Package stream reads and writes RabbitMQ streams and super streams, over
// AMQP 0-9-1, or over the faster stream protocol with package native.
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
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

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
	"github.com/ackq/ackq/internal/transport"
	"github.com/ackq/ackq/observe"
)

// ErrClosed is returned once the Reader has shut down. It is also the cause that
// ends a handler's context when the drain runs out of time.
var ErrClosed = errors.New("stream: closed")

// A Reader reads one stream or super stream. It is safe for concurrent use.
type Reader struct {
	cfg             Config // with its defaults filled in
	window          windowLimits
	conn            *link.Conn
	transport       transport.Transport // nil for AMQP
	matcher         *matcher            // nil with no Config.Filter
	log             *quiet.Logger
	layout          *layout
	runner          *engine.Runner
	stats           *engine.Stats
	assigned        assignment
	membership      *membership    // nil with no group
	remote          *remote.Worker // nil unless Config.RemoteControl is set
	positions       *positions
	prober          *prober
	deadLetters     deadLetters
	lastingBlockage atomic.Pointer[blockage] // one that has lasted for two checks in a row
}

// deadLetters sends a Reader's dead letters.
type deadLetters struct {
	name   string // they go to name + ".dlq"
	copier *copier.Copier
	waits  waitTimer
}

// New checks cfg, declares the stream and the queue for its dead letters, and
// finds where to start. It reads nothing and joins no group until the first call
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
	} else if conn == nil {
		return nil, errNoConn
	}
	r := &Reader{cfg: cfg.withDefaults(), conn: handle.Link(conn), deadLetters: deadLetters{name: cfg.groupedName(cfg.Stream)}}
	r.log = r.conn.Log.With("stream", cfg.Stream)
	if r.transport, _, err = openTransport(ctx, r.conn, cfg.Transport); err != nil {
		return nil, err
	}
	r.matcher = newMatcher(r)
	r.positions, r.prober = newPositions(r), &prober{r: r, slots: semaphore.NewWeighted(maxParallelQueries)}
	if r.layout, err = openLayout(ctx, conn, cfg.Stream, cfg.Options, cfg.NoDeclare, r.prober.inspector(cfg.Stream)); err != nil {
		return nil, err
	}
	r.window = newWindowLimits(&r.cfg, len(r.layout.streams))
	defer func() {
		if err != nil && r.assigned.reserved != nil {
			r.assigned.reserved.Release()
			r.remote.Release()
		}
	}()
	if err = r.assignInitial(ctx); err != nil {
		return nil, err
	}
	if cfg.RemoteControl {
		if r.remote, err = remote.NewWorker(ctx, remote.Config{Conn: r.conn, Log: r.log, Name: cfg.groupedName(cfg.Stream), Partitions: r.partitionsBeingRead}); err != nil {
			return nil, err
		}
	}
	var declarer *topology.Declarer
	if !cfg.NoDeclare && !cfg.auto() { // last, so that no later failure leaves it behind
		declarer = &topology.Declarer{Log: r.conn.Log}
		if _, err := link.Do(ctx, r.conn.Consume, func(s *link.Session) (func(), error) { return declarer.CreateDeadLetterQueue(s, r.deadLetters.name) }); err != nil {
			return nil, err
		}
	}
	r.newRunner()
	r.deadLetters.copier = copier.New(copier.Config{
		Conn: r.conn, Log: r.log, Declarer: declarer, RetryUntil: r.runner.Closing(), Losses: loss.NewWatcher(r.conn, r.log, r.stats),
		Queue: &topology.Queue{
			Name: r.deadLetters.name, HasDeadLetterQueue: !cfg.auto(),
			Args: amqp.Table{topology.ArgType: topology.Stream, topology.ArgDeadExchange: topology.DeadExchange(r.deadLetters.name)},
		},
	})
	if err = r.remote.Attach(r.runner); err != nil {
		return nil, err
	}
	all := sources(r.partitions())
	if cfg.Group != "" {
		r.membership = newMembership(r)
		all = append(all, r.membership) // last, so that the partitions start first
	}
	err = r.runner.Add(all...)
	r.stopWithTransport()
	return r, err
}

// stopGrace is the least time that a shutdown gives the Store to take the last positions.
const stopGrace = 4 * time.Second

func (r *Reader) newRunner() {
	flushing, stopFlushing := context.WithCancel(context.Background())
	r.runner = engine.New(r.conn, engine.Config{
		Options: r.cfg.options(), Gates: r.remote.Gates(), RateLines: &r.conn.RateLines, Log: r.log, Hooks: r.conn.Hooks(),
		Source: observe.Source{Name: r.cfg.Stream, Group: r.cfg.Group},
		Owner: engine.Owner{
			Package: "stream", ErrClosed: ErrClosed, StopGrace: stopGrace,
			Explain: func(s *health.Status) {
				r.explainBlockage(s)
				r.membership.explain(s)
				r.remote.Explain(s)
				s.Lag = r.lag()
			},
			OnStart: func() {
				r.deadLetters.copier.WatchDeadLetters()
				go r.positions.flushLoop(flushing)
				go r.monitorBlockages()
			},
			Flush:   func(ctx context.Context) error { return r.stopReading(ctx, r.partitions()) },
			Cleanup: func() { stopFlushing(); r.deadLetters.copier.Close(); r.assigned.reserved.Release() },
		},
	})
	r.stats = &r.runner.Scheduler.Stats
}

// Run calls h for each message, on Config.Workers goroutines, until ctx ends or
// Close is called. It then drains as [Reader.Close] does, and returns nil if
// that was clean. Trouble with the broker or the Store never ends it, but
// closing the Conn does, and so does an error from Config.OnGap.
//
// Handlers' contexts carry the values of ctx, and outlive it by Config.Drain.
// A Reader runs once.
func (r *Reader) Run(ctx context.Context, h envelope.Handler) error {
	r.membership.claimAll()
	return r.runner.Run(context.WithValue(ctx, handlerKey{r}, true), h)
}

// RunBatch is [Reader.Run] for a handler that takes up to Config.BatchSize
// messages at a time, or as many as have arrived after Config.BatchWait.
func (r *Reader) RunBatch(ctx context.Context, h envelope.BatchHandler) error {
	r.membership.claimAll()
	return r.runner.RunBatch(context.WithValue(ctx, handlerKey{r}, true), h)
}

// Next waits for a message. ctx bounds only that wait: the Envelope stays good,
// and can get its verdict later and from any goroutine. Until it does, the
// position stays below it, and it holds its key even if it has gone stale.
//
// Next returns [ErrClosed] after a shutdown. Call Close when done.
func (r *Reader) Next(ctx context.Context) (*envelope.Envelope, error) {
	r.membership.claimAll()
	return r.runner.Next(ctx)
}

// NextBatch is [Reader.Next] for up to Config.BatchSize messages, or as many as
// have arrived after Config.BatchWait. With no error there is at least one.
func (r *Reader) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	r.membership.claimAll()
	return r.runner.NextBatch(ctx)
}

// All yields what Next returns. It ends quietly after Close, and otherwise with
// one error. Breaking out leaves the Reader open.
func (r *Reader) All(ctx context.Context) iter.Seq2[*envelope.Envelope, error] {
	r.membership.claimAll()
	return r.runner.All(ctx)
}

// Pause starts no more handlers, and makes Next wait, until Resume. The Reader
// keeps its share of a group's partitions.
func (r *Reader) Pause() { r.runner.SetPaused(true) }

// Resume undoes Pause. It does not end an operator's pause, or close an open circuit breaker.
func (r *Reader) Resume() { r.runner.SetPaused(false) }

// Status returns the present state of the Reader. It is Subscribing if any of
// its partitions is, and Standby only if all are. Its Group says who has each partition.
func (r *Reader) Status() health.Status { return r.runner.Status() }

// Close drains the Reader, for no longer than ctx and Config.Drain allow: it
// starts nothing new, waits for running handlers, for the verdicts on Envelopes
// from Next and for dead letters, stores the positions, and frees its locks.
// A message that waits for a retry is left for the next Reader.
//
// It returns nil if all that was clean, and a [*health.DrainError] if the drain ran out
// of time. If ctx ends, it takes up to 200 ms more to store what it has. It leaves
// the Conn and the Store open, and is safe to call again.
func (r *Reader) Close(ctx context.Context) error { return r.runner.Close(ctx) }
