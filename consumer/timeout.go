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
// timeout. So there the Consumer times the deliveries, and closes the channel itself.

const (
	// The Consumer gives up a twentieth of the timeout early, and no more than this.
	maxEarly = 10 * time.Second

	// brokerGrace is how much later the broker is asked to time a delivery out. It covers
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

// A timeoutHistory is what earlier channels have shown about ack timeouts.
type timeoutHistory struct {
	guess   time.Duration // see maxGuess; 0 at first
	refused bool          // the queue takes no timeout from a consumer
}

// ackTimeoutOf returns the timeout that is in force on q.
func (h *timeoutHistory) ackTimeoutOf(cfg *Config, s *link.Session, q *topology.Found) ackTimeout {
	asked := cfg.QueueOptions.AckTimeout
	switch {
	case !s.AtLeast(4, 3): // the queue's own applies, and cannot be read
		return ackTimeout{after: cmp.Or(asked, defaultAckTimeout)}
	case q.Classic(): // closing the channel could delete a queue that vanishes
		return ackTimeout{after: asked, enforced: asked > 0 && !q.DeletedWhenUnused()}
	}
	if known := cmp.Or(q.AckTimeout(), asked); known > 0 {
		return ackTimeout{after: known, enforced: true}
	}
	// A policy or the broker's own setting cannot be read. They are left to apply, unless they could break key order.
	if cfg.Key != nil && q.SingleActive() {
		return ackTimeout{after: cmp.Or(h.guess, defaultAckTimeout), enforced: true, guessed: true}
	}
	return ackTimeout{after: defaultAckTimeout}
}

// consumeArgs returns the arguments of a subscription. A timeout there overrides
// the queue's and a policy's, so the broker cannot be the first to act.
func (ch *channel) consumeArgs() amqp.Table {
	if !ch.timeout.enforced || ch.queue.Classic() || ch.source.timeouts.refused {
		return nil
	}
	return amqp.Table{topology.ArgAckTimeout: topology.Millis(ch.timeout.after) + topology.Millis(brokerGrace)}
}

// afterTimeout takes and returns the error that has ended the channel's loop. After a
// timeout it records which messages were running, before their handlers are told to stop.
func (m *manualReader) afterTimeout(err error) error {
	own := errors.Is(err, errTimedOut)
	if own || m.brokerTimedOut(err) {
		inQueue, inSuspects := m.longestHeld()
		m.noteUnfinished(max(inQueue, inSuspects))
	}
	if own {
		_ = m.sendLastAcks() // it fails only if the channel is lost, which requeues everything too
	}
	if h := &m.source.timeouts; own && m.timeout.guessed {
		h.guess = min(2*m.timeout.after, maxGuess)
		err = fmt.Errorf("%w; ackq cannot read the broker's timeout, and now allows %v: set QueueOptions.AckTimeout", err, h.guess)
	}
	return err
}

// brokerTimedOut reports whether err may be the broker's ack timeout. On RabbitMQ 4.3
// that looks like a deleted queue, whose messages never come back, so the mistake does no harm.
func (ch *channel) brokerTimedOut(err error) bool {
	if reply, ok := link.Reply(err); ok {
		return reply.Code == amqp.PreconditionFailed && strings.Contains(reply.Reason, "delivery acknowledgement")
	}
	return errors.Is(err, errCancelled) && ch.session.AtLeast(4, 3)
}

// longestHeld returns the age of the oldest delivery with no verdict, and that of the oldest copy from the suspects queue.
func (m *manualReader) longestHeld() (inQueue, inSuspects time.Duration) {
	m.acks.mu.Lock()
	if arrived, ok := m.acks.ledger.Oldest(); ok {
		inQueue = time.Since(m.opened) - arrived
	}
	m.acks.mu.Unlock()
	if m.suspects != nil {
		inSuspects = m.suspects.queue.longestHeld()
	}
	return inQueue, inSuspects
}

// checkDeadline returns errTimedOut, or sets deadline for the first moment at which
// something can be overdue. What arrives meanwhile is due later.
func (m *manualReader) checkDeadline(deadline *time.Timer) error {
	if err := m.acks.flush(0); err != nil {
		return err
	}
	left := func(timeout, held time.Duration) time.Duration { return timeout - min(timeout/20, maxEarly) - held }
	inQueue, inSuspects := m.longestHeld()
	timeout, suspectsTimeout := m.timeout.after, m.timeout.after
	if m.suspects != nil && m.suspects.timeout > 0 {
		suspectsTimeout = min(timeout, m.suspects.timeout)
	}
	next := left(timeout, inQueue)
	if other := left(suspectsTimeout, inSuspects); other < next {
		next, timeout = other, suspectsTimeout
	}
	if next <= 0 {
		return fmt.Errorf("%w: the ack timeout is %v; make handlers faster or the window smaller, or raise the timeout", errTimedOut, timeout)
	}
	deadline.Reset(next)
	return nil
}
