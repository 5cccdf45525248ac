package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A message that kills the process never gets a verdict, but the broker counts
// its deliveries. It also counts those of everything prefetched with it, requeued
// or handed back by a deploy. So a high count proves nothing, and only gets a
// message watched: it runs as usual, while a copy in the side queue records that
// it is in a handler. Only a crash that leaves such a record makes it a suspect.
const (
	watchAfter = 4 // returns that this Consumer cannot account for

	// checkEvery is how often the side queue is checked for what a process that
	// never came back has left there.
	checkEvery = 10 * time.Second

	// A consumer that may be a standby takes only what this many looks in a row
	// have found waiting. The active one's copies are there for a moment each.
	standbyLooks, standbyPause = 30, 100 * time.Millisecond
)

// A guard is the crash protection of one channel. It picks the deliveries to watch,
// and takes over what other processes have left in the side queue.
type guard struct {
	ch    *channel
	ctx   context.Context
	side  *sideQueue
	off   atomic.Bool // the side queue cannot be read
	first chan bool   // gets whether the channel's first delivery was a redelivery
	once  sync.Once   // for first

	sideTimeout time.Duration // the side queue's own ack timeout, or 0

	holding atomic.Bool           // until release
	failed  atomic.Pointer[error] // why the latest check failed, if it did
	release func()                // lets the channel's deliveries start; safe to call again
	done    chan struct{}
	err     error // why, after done
}

// guarded reports whether the queue's delivery counts can and should be used.
func (c *Consumer) guarded(q *topology.Found) bool {
	limit, limited := q.Args[topology.ArgDeliveryLimit]
	return !c.auto && !c.cfg.NoCrashProtection && c.running.Load() && c.declarer != nil &&
		q.Args[topology.ArgType] == topology.Quorum && c.queue.Args[topology.ArgDeadExchange] != nil &&
		(!limited || limit == topology.NoDeliveryLimit) // moving a message would undo a limit of the user's
}

// addGuard holds the channel's deliveries until what is in the side queue has gone ahead of them.
func (ch *channel) addGuard() error {
	g := &guard{ch: ch, ctx: ch.epoch.Context(), side: newSideQueue(ch), first: make(chan bool, 1)}
	found, err := ch.c.declarer.Queue(ch.session, &g.side.queue)
	if err != nil {
		return g.turnOffIfRefused(err)
	}
	g.sideTimeout = found.AckTimeout()
	release := ch.c.dispatch.HoldForAhead(ch.epoch)
	g.holding.Store(true)
	g.release = sync.OnceFunc(func() { g.holding.Store(false); release() })
	ch.guard = g
	return nil
}

// turnOffIfRefused returns err, unless that is for lack of a permission.
func (g *guard) turnOffIfRefused(err error) error {
	if link.Code(err) != amqp.AccessRefused {
		return err
	}
	g.off.Store(true)
	g.ch.c.log.Warn("crash-loop protection is off; grant the permission, or set Config.NoCrashProtection", "error", err)
	return nil
}

// screen looks at a delivery before the dispatcher gets it. g may be nil.
func (g *guard) screen(d *delivery) {
	if g == nil {
		return
	}
	g.once.Do(func() { g.first <- d.raw.Redelivered })
	if (g.ch.c.returns.unexplained(&d.raw) >= watchAfter || header.HasCrashes(&d.raw)) && !g.off.Load() {
		newWatched(g.side, &d.task, &d.raw, d)
	}
}

func (g *guard) start() {
	g.done = make(chan struct{})
	go func() {
		defer close(g.done)
		g.err = g.run()
	}()
}

// run checks the side queue until the channel has ended. It returns an error, which
// ends the channel, only if messages that were in hand have gone back.
func (g *guard) run() error {
	c := g.ch.c
	// Only a delivery tells a single active consumer that it is not a standby.
	first, standby := g.first, g.ch.queue.SingleActive()
	if !standby {
		first = nil
	}
	if c.cfg.Key == nil { // no order is at stake, so a check that fails or hangs must not hold up the rest
		defer time.AfterFunc(dispatch.MaxIsolation, g.release).Stop()
	}
	for pauses := link.NewBackOff(); ; {
		next := checkEvery
		if err := g.turnOffIfRefused(g.check(standby)); err != nil {
			if next = pauses.NextBackOff(); g.ctx.Err() == nil && !g.ch.session.Lost() {
				c.dispatch.Note(err)
				g.failed.Store(&err)
				c.log.Warn("cannot check for crash suspects; trying again", "error", err)
			}
		} else {
			pauses.Reset()
			if g.failed.Store(nil); !standby {
				g.release()
			}
		}
		select {
		case redelivered := <-first:
			if first, standby = nil, false; redelivered { // the previous consumer's suspects may be on their way back
				link.Sleep(g.ctx, dispatch.Handover)
			}
		case err := <-g.side.lost:
			return err
		case <-time.After(next):
		case <-g.ctx.Done():
			g.excuseRunning()
			return nil
		}
	}
}

// excuseRunning marks the copies as not running when a drain runs out of time.
// The process may exit before their handlers return, and that is no crash.
func (g *guard) excuseRunning() {
	if !errors.Is(context.Cause(g.ctx), ErrClosed) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveGrace/2)
	defer cancel()
	g.side.eachHeld(func(w *watched) { w.update(ctx, header.NotRunning) })
}

// check takes over what waits in the side queue, and declares that again if it was deleted.
func (g *guard) check(standby bool) error {
	if g.off.Load() || g.ctx.Err() != nil {
		return nil
	}
	defer g.side.closeIfUnused()
	waiting, err := g.side.waiting()
	for looks := 1; standby && waiting && looks < standbyLooks; looks++ {
		if !link.Sleep(g.ctx, standbyPause) || len(g.first) > 0 {
			return nil
		}
		waiting, err = g.side.waiting()
	}
	if topology.Missing(err) {
		g.side.deleted()
		err = g.side.declare()
	}
	if err == nil && g.side.redeclared.Swap(false) {
		g.side.eachHeld(func(w *watched) { w.update(g.ctx, w.running) })
	}
	// A paused consumer would only keep them from others, unless they must go before what it holds.
	if c := g.ch.c; !waiting || c.isPaused() && c.cfg.Key == nil {
		return err
	}
	return g.side.takeOver(standby)
}

// trouble says why the channel's deliveries cannot start, or returns nil. g may be nil.
func (g *guard) trouble() error {
	if g == nil || !g.holding.Load() {
		return nil
	} else if err := g.failed.Load(); err != nil {
		return fmt.Errorf("cannot check %q for messages that must go first: %w", g.side.queue.Name, *err)
	}
	return nil
}

// close hands back what the guard holds. Call it once the channel's Epoch has ended.
func (g *guard) close() {
	if g.done != nil {
		<-g.done
	}
	g.side.close()
}

// failure says why the guard has stopped.
func (g *guard) failure() error {
	return fmt.Errorf("the channel that held messages of %q was lost: %w", g.side.queue.Name, g.err)
}
