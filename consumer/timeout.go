package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Until RabbitMQ 4.2 an ack timeout closes the channel, and all that it held goes
// back in order. From 4.3 a quorum queue takes back only the overdue messages and
// turns to a standby at once, which breaks key order; a classic queue has no
// timeout. So there the Consumer keeps the time, and closes the channel itself.

const (
	// The Consumer gives up a twentieth of the timeout early, and no more than this.
	maxEarly = 10 * time.Second

	// brokerGrace is how much later the broker is asked to step in. It covers
	// deliveries in transit, and the time to notice that a link is dead.
	brokerGrace = time.Minute

	// A guessed timeout doubles each time it runs out, up to this. A policy may allow for long jobs.
	maxGuess = 8 * time.Hour
)

var errTimedOut = errors.New("a delivery timed out, so all unacked messages were handed back")

// An ackTimeout is the timeout of one channel's deliveries.
type ackTimeout struct {
	after    time.Duration // 0 if there is none
	enforced bool          // by the Consumer; otherwise it is the best guess at the broker's
	guessed  bool          // it is enforced, though nobody has asked for it
}

// ackTimeoutOf returns the timeout that is in force on q.
func (c *Consumer) ackTimeoutOf(s *link.Session, q *topology.Found) ackTimeout {
	asked := c.cfg.QueueOptions.AckTimeout
	switch {
	case !s.AtLeast(4, 3): // the queue's own applies, and cannot be read
		return ackTimeout{after: cmp.Or(asked, defaultAckTimeout)}
	case q.Classic(): // closing the channel could delete a queue that vanishes
		return ackTimeout{after: asked, enforced: asked > 0 && !q.Vanishes()}
	}
	if known := cmp.Or(q.AckTimeout(), asked); known > 0 {
		return ackTimeout{after: known, enforced: true}
	}
	// A policy or the broker's own setting cannot be read. They are left to apply, unless order is at stake.
	if c.cfg.Key != nil && q.SingleActive() {
		return ackTimeout{after: cmp.Or(c.guessedTimeout, defaultAckTimeout), enforced: true, guessed: true}
	}
	return ackTimeout{after: defaultAckTimeout}
}

// adoptAckTimeout sets the channel's timeout, and the longest wait in place.
func (ch *channel) adoptAckTimeout() {
	c := ch.c
	ch.timeout = c.ackTimeoutOf(ch.session, &ch.queue)
	if !c.cfg.waitsInPlace() {
		return
	}
	ch.epoch.LimitHold(maxHold(ch.timeout.after))
	if err := c.cfg.checkHold(ch.timeout.after); err != nil {
		c.log.Warn("the queue's own ack timeout is too short for the retries, so it will interrupt their waits", "timeout", ch.timeout.after, "error", err)
	}
}

// consumeArgs returns the arguments of a subscription. A timeout there outranks
// the queue's and a policy's, so the broker cannot be the first to act.
func (ch *channel) consumeArgs() amqp.Table {
	if !ch.timeout.enforced || ch.queue.Classic() || ch.c.timeoutRefused {
		return nil
	}
	return amqp.Table{topology.ArgAckTimeout: topology.Millis(ch.timeout.after) + topology.Millis(brokerGrace)}
}

// serveUntilTimeout is serveManual. After a timeout it records which messages were
// running, before their handlers are told to stop.
func (ch *channel) serveUntilTimeout() error {
	err := ch.serveManual()
	own := errors.Is(err, errTimedOut)
	if own || ch.brokerTimedOut(err) {
		inQueue, inSide := ch.longestHeld()
		ch.noteUnfinished(max(inQueue, inSide))
	}
	if own {
		_ = ch.leave() // it fails only with the channel, which hands all back too
	}
	if own && ch.timeout.guessed {
		ch.c.guessedTimeout = min(2*ch.timeout.after, maxGuess)
		err = fmt.Errorf("%w; ackq cannot read the broker's timeout, and now allows %v: set QueueOptions.AckTimeout", err, ch.c.guessedTimeout)
	}
	return err
}

// brokerTimedOut reports whether err may be the broker's ack timeout. On RabbitMQ 4.3
// that looks like a deleted queue, whose messages never come back to be blamed.
func (ch *channel) brokerTimedOut(err error) bool {
	if reply, ok := link.Reply(err); ok {
		return reply.Code == amqp.PreconditionFailed && strings.Contains(reply.Reason, "delivery acknowledgement")
	}
	return errors.Is(err, errCancelled) && ch.session.AtLeast(4, 3)
}

// longestHeld returns how long the oldest open delivery has been here, and the oldest copy in the side queue.
func (ch *channel) longestHeld() (inQueue, inSide time.Duration) {
	ch.mu.Lock()
	if arrived, ok := ch.ledger.Oldest(); ok {
		inQueue = time.Since(ch.opened) - arrived
	}
	ch.mu.Unlock()
	if ch.guard != nil {
		inSide = ch.guard.side.longestHeld()
	}
	return inQueue, inSide
}

// newDeadline returns a timer for checkDeadline. It never fires if the timeout is left to the broker.
func (ch *channel) newDeadline() *time.Timer {
	deadline := time.NewTimer(0)
	if !ch.timeout.enforced {
		deadline.Stop()
	}
	return deadline
}

// checkDeadline returns errTimedOut, or sets deadline for the first moment at which
// something can be overdue. What arrives meanwhile is due later.
func (ch *channel) checkDeadline(deadline *time.Timer) error {
	if err := ch.flush(0); err != nil {
		return err
	}
	left := func(timeout, held time.Duration) time.Duration { return timeout - min(timeout/20, maxEarly) - held }
	inQueue, inSide := ch.longestHeld()
	timeout, sideTimeout := ch.timeout.after, ch.timeout.after
	if ch.guard != nil && ch.guard.sideTimeout > 0 {
		sideTimeout = min(timeout, ch.guard.sideTimeout)
	}
	next := left(timeout, inQueue)
	if side := left(sideTimeout, inSide); side < next {
		next, timeout = side, sideTimeout
	}
	if next <= 0 {
		return fmt.Errorf("%w: the ack timeout is %v; make handlers faster or the window smaller, or raise the timeout", errTimedOut, timeout)
	}
	deadline.Reset(next)
	return nil
}

// suspectQueue returns the side queue to declare, with the timeouts that are in force on the work queue.
func (ch *channel) suspectQueue() topology.Queue {
	q := topology.SuspectQueue(&ch.queue.Queue)
	if asked, ok := ch.c.queue.Args[topology.ArgAckTimeout]; ok && q.AckTimeout() == 0 {
		q.Args[topology.ArgAckTimeout] = asked
	}
	return q
}

// longestHeld returns how long ago the oldest copy that is held was fetched.
func (s *sideQueue) longestHeld() (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.held {
		longest = max(longest, time.Since(w.fetched))
	}
	return longest
}
