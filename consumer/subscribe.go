package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errConnClosed = fmt.Errorf("%w: %w", ErrClosed, broker.ErrClosed)

func (c *Consumer) start() {
	c.started.Do(func() {
		c.report(health.Subscribing, nil, nil)
		c.stopped = c.dispatch.Announce(c.Status)
		c.copier.WatchDeadLetters()
		go c.maintain()
	})
}

// maintain keeps the Consumer subscribed until it shuts down. It is the
// goroutine that owns each channel in turn.
func (c *Consumer) maintain() {
	defer close(c.life.unsubscribed)
	defer context.AfterFunc(c.conn.Context(), func() { c.stop(errConnClosed) })()

	var lasting *dispatch.Epoch
	if c.auto { // what has arrived is ours, whatever becomes of its channel
		lasting = c.dispatch.Begin()
	}
	for pauses, resumed := link.NewBackOff(), false; ; resumed = true {
		c.awaitResume()
		began := time.Now()
		err := c.subscribe(lasting, resumed)
		if errors.Is(err, errPaused) {
			c.report(health.Subscribing, nil, nil)
			continue
		}
		c.report(health.Subscribing, nil, err)
		if c.conn.Context().Err() != nil {
			c.stop(errConnClosed)
		}
		if c.life.open.Err() != nil {
			return
		}
		c.dispatch.Note(err)
		c.log.Warn("not subscribed; trying again", "error", err)
		if time.Since(began) > link.Steady {
			pauses.Reset()
		}
		// A lost connection has its own backoff, which need not be sat out twice.
		if !errors.As(err, new(lostError)) && !link.Pause(c.life.open, pauses) {
			return
		}
	}
}

// A lostError is a failure that came with the loss of the connection.
type lostError struct{ cause error }

func (e lostError) Error() string { return e.cause.Error() }
func (e lostError) Unwrap() error { return e.cause }

// subscribe consumes on one channel until it is lost or the Consumer is done.
func (c *Consumer) subscribe(epoch *dispatch.Epoch, resumed bool) (err error) {
	s, err := c.conn.Consume.Session(c.life.open)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && s.Lost() {
			err = lostError{err}
		}
		c.timeoutRefused = c.timeoutRefused || topology.RefusesAckTimeout(err) // with NoDeclare it may be a classic queue
	}()
	if !c.unnamed { // or Close could delete the queue before it is declared
		s = s.While(c.life.open)
	}
	c.reportDeleted(s)
	found, err := c.declareWith(s, (*topology.Declarer).Queue)
	if err != nil || c.life.open.Err() != nil {
		return err
	}
	c.queueSeen = true
	c.rooted = c.cfg.temporary() || found.Vanishes()
	ch, err := c.openChannel(s, found, epoch)
	if err != nil {
		return err
	}
	defer ch.close()
	if err = ch.setUp(); err != nil {
		return err
	}
	defer ch.watchStandby()()
	if ch.guard != nil {
		ch.guard.start()
	}
	c.report(health.Subscribed, ch, nil)
	if resumed {
		c.log.Info("subscribed again")
	}
	if c.auto {
		return ch.serveAuto()
	}
	if err = ch.serveUntilTimeout(); err != nil && !errors.Is(err, errPaused) && c.life.open.Err() != nil && ch.unfinished() {
		c.life.lost = fmt.Errorf("consumer: the channel was lost during the drain, so some handled messages may be delivered again: %w", err)
	}
	return err
}

// declare is the first declaration, which leaves nothing behind if the queue is refused.
func (c *Consumer) declare(s *link.Session) (topology.Found, error) {
	return c.declareWith(s, (*topology.Declarer).CreateQueue)
}

// declareWith makes sure that the queue exists, and returns what is known of it.
func (c *Consumer) declareWith(
	s *link.Session, declare func(*topology.Declarer, *link.Session, *topology.Queue) (topology.Found, error),
) (topology.Found, error) {
	if c.declarer == nil {
		err := topology.FindQueue(s, c.queue.Name)
		switch {
		case topology.Missing(err):
			err = fmt.Errorf("%w: %q is missing and Config.NoDeclare is set; have it declared first: %w", broker.ErrNotFound, c.queue.Name, err)
		case topology.Hidden(err): // the subscription will say which permission it lacks
			err = nil
		}
		return topology.Found{Queue: c.queue}, topology.ExplainLookUp(s, c.queue.Name, err)
	}

	found, err := declare(c.declarer, s, &c.queue)
	if topology.Missing(err) && c.conn.RestoreSources(s, c.queue.Bindings) { // an exchange of the Conn's may have been deleted too
		found, err = declare(c.declarer, s, &c.queue)
	}
	switch {
	case link.Code(err) == amqp.AccessRefused:
		err = fmt.Errorf("%w; grant the permission, or set Config.NoDeclare", err)
	case found.Stream():
		err = fmt.Errorf("%q is a stream, which keeps its messages after an ack; read it with package stream", c.queue.Name)
	}
	return found, err
}
