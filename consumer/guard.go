package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A message that kills the process never gets a verdict, but the broker counts
// its deliveries. It also counts those of everything prefetched with it, and
// those that a deploy hands back. So a high count only makes a suspect, which is
// moved to a side queue and run from there with no other. Only the count that it
// gathers there is its own doing.
const (
	suspectAfter = 5 // deliveries with no verdict
	convictAfter = 3 // of those, while running alone

	// patrol is how often the side queue is checked for what a process that never
	// came back has left there.
	patrol = 10 * time.Second

	// neglect is how many looks, a second apart, must find a suspect waiting
	// before a consumer that may be a standby takes it.
	neglect = 4
)

// A guard runs the suspects of one channel, on a goroutine and an AMQP channel
// of its own.
type guard struct {
	ch     *channel
	ctx    context.Context
	side   string
	amqp   *amqp.Channel
	closes chan *amqp.Error

	first   chan struct{} // closed at the channel's first delivery
	done    chan struct{}
	err     error     // why, after done
	failed  time.Time // when a suspect last could not be moved
	release func()    // of the dispatcher; nil while it is not held
}

// guarded reports whether the queue's delivery counts can and should be used.
func (c *Consumer) guarded(q *topology.Found) bool {
	limit, limited := q.Args[topology.ArgDeliveryLimit]
	return !c.auto && !c.cfg.NoCrashProtection && c.running.Load() && c.declarer != nil &&
		q.Args[topology.ArgType] == topology.Quorum && c.queue.Args[topology.ArgDeadExchange] != nil &&
		(!limited || limit == topology.NoDeliveryLimit) // moving a message would undo a limit of the user's
}

// postGuard holds the dispatcher until the side queue is known to be empty.
func (ch *channel) postGuard() error {
	c, side := ch.c, topology.SuspectQueue(&ch.c.queue)
	if _, err := c.declarer.Queue(ch.session, &side); link.Code(err) == amqp.AccessRefused {
		c.log.Warn("crash-loop protection is off; grant the permission, or set Config.NoCrashProtection", "error", err)
		return nil
	} else if err != nil {
		return err
	}
	g := &guard{ch: ch, ctx: ch.epoch.Context(), side: side.Name, first: make(chan struct{})}
	g.hold()
	ch.guard = g
	return nil
}

// screen looks at a delivery before the dispatcher gets it. g may be nil.
func (g *guard) screen(d *delivery) {
	if g == nil {
		return
	}
	d.task.Suspect = header.DeliveryCount(&d.raw) >= suspectAfter
	if d.raw.DeliveryTag == 1 {
		close(g.first)
	}
}

func (g *guard) start() {
	g.done = make(chan struct{})
	go func() {
		defer close(g.done)
		g.err = g.ch.session.With(func(raw *amqp.Channel) error {
			g.amqp, g.closes = raw, raw.NotifyClose(make(chan *amqp.Error, 1))
			return g.run()
		})
	}()
}

func (g *guard) hold() {
	if g.release == nil {
		g.release = g.ch.c.dispatch.Hold(g.ch.epoch)
	}
}

// run returns only with an error, which ends the channel, or when that has ended.
// The dispatcher stays held, so that nothing overtakes a suspect.
func (g *guard) run() error {
	ticks := time.NewTicker(patrol)
	defer ticks.Stop()
	for first := g.first; ; {
		if turn, err := g.ourTurn(first == nil); err != nil {
			return err
		} else if turn {
			if err := g.round(); err != nil {
				return err
			}
			// A standby may still lose its turn, and must look again when it gets one.
			if g.release != nil && (first == nil || !g.ch.queue.SingleActive()) {
				g.release()
				g.release = nil
			}
		}
		select {
		case <-first:
			first = nil
		case <-g.ch.epoch.Suspects():
		case <-ticks.C:
		case <-g.ctx.Done():
			return nil
		}
	}
}

// ourTurn keeps a standby away from the suspects of the active consumer. Only a
// delivery tells a consumer that it is the active one, so until then it takes
// just what nobody else has.
func (g *guard) ourTurn(delivered bool) (bool, error) {
	if delivered || !g.ch.queue.SingleActive() {
		return link.Sleep(g.ctx, g.ch.c.dispatch.Handover(g.ch.epoch)), nil
	}
	for looks := 1; ; looks++ {
		side, err := g.amqp.QueueDeclarePassive(g.side, false, false, false, false, nil)
		if err != nil || side.Messages == 0 || looks == neglect {
			return side.Messages > 0, err
		}
		select {
		case <-time.After(time.Second):
		case <-g.first:
			return false, nil
		case <-g.ctx.Done():
			return false, nil
		}
	}
}

// round runs what is in the side queue, and then each suspect that is next in line.
func (g *guard) round() error {
	d := g.ch.c.dispatch
	side, err := g.amqp.QueueDeclarePassive(g.side, false, false, false, false, nil)
	for pending := side.Messages > 0; err == nil; {
		if pending {
			g.hold()
			if err := g.emptySide(); err != nil {
				return err
			}
		}
		// Calm comes first, so that a suspect is in the side queue only for a moment.
		if g.hold(); !d.SuspectIsNext() {
			return nil
		}
		if err := d.Calm(g.ctx); err != nil {
			return err
		}
		from, done := d.TakeSuspect(g.ch.epoch)
		if from == nil {
			return nil
		}
		pending, err = g.move(from.(*delivery))
		done(pending)
	}
	return err
}

// move puts a suspect in the side queue, and reports false if it cannot. That
// one runs unprotected, since waiting would stop every other message too.
func (g *guard) move(d *delivery) (bool, error) {
	if time.Since(g.failed) < patrol {
		return false, nil
	}
	if !g.isolate(g.ctx, &d.raw) {
		g.failed = time.Now()
		return false, nil
	}
	d.record(ledger.Ack)
	// Before it runs, or a crash would leave it in both queues.
	return true, d.Commit(g.ctx)
}

func (g *guard) isolate(ctx context.Context, d *amqp.Delivery) bool {
	c := g.ch.c
	err := c.copier.Isolate(ctx, d, g.ch.session.FrameMax())
	if err != nil && g.ctx.Err() == nil {
		c.log.Warn("a message that may be crashing the process cannot be set apart", "id", d.MessageId, "error", err)
	}
	return err == nil
}

func (g *guard) emptySide() error {
	c := g.ch.c
	for {
		// Fetched only when it can start, since being held counts against it.
		if err := c.dispatch.Calm(g.ctx); err != nil {
			return err
		}
		if !c.dispatch.Starting() {
			if !link.Sleep(g.ctx, time.Second) {
				return g.ctx.Err()
			}
			continue
		}
		raw, ok, err := g.amqp.Get(g.side, false)
		if err != nil || !ok {
			return err
		}
		s := newSuspect(g, raw)
		switch crashes := header.DeliveryCount(&raw); {
		case crashes > 0 && c.excused.Swap(false) && g.pardon(g.ctx, &raw):
		case crashes >= convictAfter:
			err = s.convict(fmt.Errorf("the process ended %d times while this message was the only one running: "+
				"it crashes its handler, or runs it out of memory", crashes))
		default:
			err = s.try()
		}
		if err != nil { // this process lives, so that delivery was no crash
			ctx, cancel := context.WithTimeout(context.WithoutCancel(g.ctx), leaveGrace/2)
			c.excused.Store(g.amqp.IsClosed() || !g.pardon(ctx, &raw))
			cancel()
			return err
		}
	}
}

// pardon replaces a suspect with a copy, whose count starts over.
func (g *guard) pardon(ctx context.Context, d *amqp.Delivery) bool {
	return g.isolate(ctx, d) && d.Ack(false) == nil
}

// failure says why the guard has stopped.
func (g *guard) failure() error {
	if g.err == nil || errors.Is(g.err, context.Canceled) {
		return errCancelled
	}
	return fmt.Errorf("check %q: %w", g.side, g.err)
}
