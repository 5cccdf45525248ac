package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/link"
)

const (
	haltGrace  = time.Second            // for handlers to notice that their contexts have ended
	leaveGrace = 2 * time.Second        // for the broker to take the last acks
	closeGrace = 200 * time.Millisecond // for both, once the context of Close has ended
)

// leaveLimit replaces leaveGrace while the drain has time left. A busy broker can take seconds to answer.
const leaveLimit = 5 * time.Second

func orNil(cut health.DrainError) error {
	if cut == (health.DrainError{}) {
		return nil
	}
	return &cut
}

// A lifecycle holds the steps of a shutdown, in order.
type lifecycle struct {
	once sync.Once

	open         context.Context // ends when the shutdown begins, with what Next should return
	shut         context.CancelCauseFunc
	patience     context.Context // ends when the drain is out of time
	giveUp       context.CancelFunc
	finish       chan struct{} // closed when there will be no more verdicts
	unsubscribed chan struct{} // closed when the last channel is
	lost         error         // set before unsubscribed
	done         chan struct{}
	err          error // set before done
}

func (l *lifecycle) init() {
	l.open, l.shut = context.WithCancelCause(context.Background())
	l.patience, l.giveUp = context.WithCancel(context.Background())
	l.finish, l.unsubscribed, l.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
}

// leaveContext ends after leaveLimit or with the drain, but not before leaveGrace.
func (l *lifecycle) leaveContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), leaveLimit)
	grace := time.AfterFunc(leaveGrace, func() { context.AfterFunc(l.patience, cancel) })
	return ctx, func() { grace.Stop(); cancel() }
}

// Close drains the Consumer, for no longer than ctx and Config.Drain allow. It
// returns nil after a clean drain and a [*health.DrainError] after one that was cut
// short. It leaves the Conn open, and is safe to call again.
//
// In Manual mode it starts nothing new, waits for running handlers and for the
// verdicts on Envelopes from Next, confirms copies, flushes acks, and hands the
// rest back with no attempt spent. In Auto mode it stops the flow and works off
// what has arrived: keep calling Next until it returns [ErrClosed].
//
// If ctx ends, Close takes up to 200 ms more to send the acks that it has.
func (c *Consumer) Close(ctx context.Context) error {
	c.stop(ErrClosed)
	if reached(c.life.done, ctx.Done()) {
		return c.life.err
	}
	c.life.giveUp()
	if within(c.life.done, closeGrace) {
		return c.life.err
	}
	cut := c.halt()
	return errors.Join(fmt.Errorf("consumer: close: %w", ctx.Err()), orNil(cut))
}

// stop begins the shutdown, once.
func (c *Consumer) stop(cause error) {
	c.life.once.Do(func() {
		c.life.shut(cause)
		c.report(health.Draining, nil, nil)
		if !c.auto {
			c.dispatch.Drain()
		}
		c.started.Do(func() { c.stopped = func() {}; close(c.life.unsubscribed) })
		go func() {
			limit := time.AfterFunc(c.cfg.Drain, c.life.giveUp)
			c.life.err = c.shutdown()
			limit.Stop()
			c.life.giveUp()
			c.copier.Close()
			c.reserved.Release()
			c.report(health.Closed, nil, nil)
			c.stopped()
			close(c.life.done)
		}()
	})
}

func (c *Consumer) shutdown() error {
	life, timeout := &c.life, c.life.patience.Done()
	var cut health.DrainError
	if c.auto {
		reached(life.unsubscribed, timeout) // until then more may arrive
	}
	idle := c.dispatch.Drain()
	// In Auto mode more can arrive after the workers have gone. The halt counts those.
	if !reached(idle, timeout) || c.auto && life.patience.Err() != nil {
		cut = c.halt()
		within(idle, haltGrace)
	}
	close(life.finish)

	// Copies have the rest of the drain. A broker that does not answer has less.
	for orNil(cut) == nil && c.pendingCopies() > 0 {
		select {
		case <-life.unsubscribed:
		case <-time.After(leaveGrace):
		case <-timeout:
			cut = c.halt()
		}
	}
	ctx, cancel := life.leaveContext()
	defer cancel()
	if !reached(life.unsubscribed, ctx.Done()) {
		c.halt()
		return errors.Join(orNil(cut), errors.New("consumer: the broker did not answer at shutdown, so the last acks may be lost and their messages delivered again"))
	}
	if c.auto && life.patience.Err() != nil { // more may have arrived since the halt
		_, cut.Dropped = c.dispatch.Load()
	}
	c.deleteUnnamed(ctx)
	if life.lost != nil {
		return errors.Join(orNil(cut), life.lost)
	}
	return orNil(cut)
}

// halt ends the handlers' contexts, and reports what that cut short.
func (c *Consumer) halt() health.DrainError {
	copies := c.pendingCopies()
	unfinished, waiting := c.dispatch.Halt(ErrClosed)
	cut := health.DrainError{Unfinished: unfinished + copies}
	if c.auto {
		cut.Dropped = waiting
	}
	return cut
}

func (c *Consumer) pendingCopies() int {
	c.mu.Lock()
	ch := c.channel
	c.mu.Unlock()
	if ch == nil {
		return 0
	}
	return ch.pendingCopies()
}

// deleteUnnamed removes a queue that nobody else could ever read. It would
// otherwise go on filling for as long as the connection lasts.
func (c *Consumer) deleteUnnamed(ctx context.Context) {
	if !c.unnamed || c.conn.Consume.Trouble() != nil { // a lost connection took it along
		return
	}
	_, _ = link.Do(ctx, c.conn.Consume, func(s *link.Session) (int, error) {
		return 0, s.With(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(c.queue.Name, false, false, false)
			return err
		})
	})
}

// reached waits for step, and reports whether it came no later than limit.
func reached(step, limit <-chan struct{}) bool {
	select {
	case <-step:
		return true
	case <-limit:
	}
	select {
	case <-step:
		return true
	default:
		return false
	}
}

func within(step <-chan struct{}, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return reached(step, ctx.Done())
}
