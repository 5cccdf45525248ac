// Package copier publishes the retry and dead-letter copies of one queue's
// deliveries, and tries again until each is confirmed.
package copier

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

const maxInFlight = 1024

// ErrUnsendable means that the broker will never take this copy. The original
// should be rejected: the queue is known to dead-letter it.
var ErrUnsendable = errors.New("the broker does not accept a copy of this message")

// Config says where copies go.
type Config struct {
	Conn  *link.Conn
	Queue *topology.Queue
	Log   *quiet.Logger

	// Declarer is nil for a user who may not declare.
	Declarer *topology.Declarer

	// Levels are the shared delay queues of Conn. Only a Copier that sends retries needs them.
	Levels *delay.Levels

	// RetryUntil ends at shutdown. After that a copy that fails is not tried again.
	RetryUntil context.Context

	// OnDropped, if set, is called for a dead letter of a queue with no dead-letter exchange.
	OnDropped func()

	// Losses watches the queues that copies go to.
	Losses *loss.Watcher
}

// A Copier is safe for concurrent use.
type Copier struct {
	cfg Config
	*routes
}

// routes are where a Copier sends to. The partitions of a queue share them.
type routes struct {
	pipe            *pipe.Pipe
	deadLetterRoute *route // nil if the queue has no dead-letter exchange

	deadLetterWatch *loss.DeadLetters     // nil unless dead letters go to Q.dlq
	runningCheck    topology.RunningCheck // of Q.dlq

	target           atomic.Pointer[topology.Target] // of dead letters
	skipTargetLookup atomic.Bool                     // the lookup has closed a connection once
	noHighTiers      atomic.Bool                     // the broker refused to declare a high-priority delay queue

	shared shared

	mu      sync.Mutex
	tiers   map[string]*route           // by the name of the delay queue
	watches map[string]*loss.DelayQueue // the same, and shared ones too
}

// New returns a Copier. It does nothing until used.
func New(cfg Config) *Copier {
	c := &Copier{cfg, &routes{pipe: pipe.New(cfg.Conn, maxInFlight), tiers: map[string]*route{}, watches: map[string]*loss.DelayQueue{}}}
	c.initShared()
	if target, ok := cfg.Queue.DeadLetterTarget(); ok {
		c.target.Store(&target)
		c.deadLetterRoute = newRoute(c.prepareDeadLetters)
	}
	if cfg.Queue.HasDeadLetterQueue {
		c.deadLetterWatch = cfg.Losses.DeadLetters(topology.DeadQueue(cfg.Queue.Base()), c.prepareDeadLetters)
	}
	return c
}

// For returns a Copier for q, which has the same dead-letter queue as that of c. Closing one closes both.
func (c *Copier) For(q *topology.Queue) *Copier {
	other := *c
	other.cfg.Queue = q
	return &other
}

// WatchDeadLetters reports from now on if Q.dlq loses letters. Call it once.
func (c *Copier) WatchDeadLetters() {
	if c.deadLetterWatch != nil {
		c.deadLetterWatch.Start(c.cfg.Declarer != nil)
	}
}

// CheckDeadLetters reports it if Q.dlq has been deleted.
func (c *Copier) CheckDeadLetters(s *link.Session) {
	if c.deadLetterWatch != nil {
		c.deadLetterWatch.Check(s)
	}
}

// Close gives up on the copies in flight, and stops watching.
func (c *Copier) Close() {
	c.pipe.Abort()
	c.cfg.Losses.Close()
}

// Err returns why copies are not being confirmed. It returns nil if they are,
// or if none is waiting.
func (c *Copier) Err() error {
	if err := c.shared.route.waitError(c.cfg.Conn); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.tiers {
		if err := r.waitError(c.cfg.Conn); err != nil {
			return err
		}
	}
	if c.deadLetterRoute != nil {
		return c.deadLetterRoute.waitError(c.cfg.Conn)
	}
	return nil
}

// Send publishes the copy of d for a Retried, Postponed or DeadLettered verdict.
// When it returns nil, the original may be acked.
func (c *Copier) Send(ctx context.Context, d *amqp.Delivery, v envelope.Verdict, attempt, frameMax int) error {
	h := c.history(d, v, attempt)
	if v.Outcome != envelope.DeadLettered {
		err := c.delayInLevels(ctx, d, h, v.Delay, frameMax)
		if errors.Is(err, ErrUnsendable) {
			err = c.delayInTier(ctx, d, h, v.Delay, frameMax)
		}
		if !errors.Is(err, ErrUnsendable) {
			return err
		}
		h.FailedAt, h.Error = time.Now(), fmt.Sprintf("cannot be retried: %v; it failed with: %s", err, h.Error)
	}
	return c.deadLetter(ctx, d, h, frameMax)
}

// DeadLetterFromStream dead-letters d, which is at that offset of a stream. The broker cannot
// dead-letter from a stream, so this keeps trying even after ErrUnsendable.
func (c *Copier) DeadLetterFromStream(ctx context.Context, d *amqp.Delivery, stream string, offset int64, v envelope.Verdict, attempt, frameMax int) error {
	h := c.history(d, v, attempt)
	h.Stream, h.Offset = stream, offset
	return c.deadLetter(ctx, d, h, frameMax)
}

func (c *Copier) history(d *amqp.Delivery, v envelope.Verdict, attempt int) header.History {
	h := header.Read(d, c.cfg.Queue.Name)
	if v.Outcome != envelope.Postponed {
		h.Attempts, h.FailedAt, h.Error = attempt, time.Now(), "no cause given"
		if v.Cause != nil {
			h.Error = fmt.Sprint(v.Cause) // Sprint recovers if the Error method panics
		}
	}
	return h
}

func (c *Copier) deadLetter(ctx context.Context, d *amqp.Delivery, h header.History, frameMax int) error {
	if c.deadLetterRoute == nil {
		c.cfg.Log.Error("a message was dropped, because its queue has no dead-letter exchange",
			"id", d.MessageId, "attempts", h.Attempts, "error", h.Error)
		if c.cfg.OnDropped != nil {
			c.cfg.OnDropped()
		}
		return nil
	}
	to := func() address { return c.deadLetterAddress(h.RoutingKey) }
	p, _ := header.Copy(d, h, frameMax-header.QueueRoom)
	defer c.deadLetterRoute.addWaiter()()
	for pauses := link.NewBackOff(); ; {
		err := c.deliver(ctx, c.deadLetterRoute, to, &p, c.trackDeadLetter)
		if err == nil {
			c.cfg.Log.Warn("a message was dead-lettered", "id", d.MessageId, "attempts", h.Attempts, "error", h.Error)
		}
		if !errors.Is(err, ErrUnsendable) {
			return err
		}
		switch can, down := c.brokerCanDeadLetter(ctx); {
		case can:
			c.cfg.Log.Warn("a message is left to the broker to dead-letter", "id", d.MessageId, "error", h.Error, "reason", err)
			return err
		case down != nil:
			err = fmt.Errorf("%w; nor can the broker dead-letter it yet: %w", err, down)
		}
		c.recordFailure(c.deadLetterRoute, to().wrapError(err))
		if !c.pause(ctx, pauses) {
			return context.Canceled
		}
	}
}

// trackDeadLetter counts a copy that goes to Q.dlq, so that its loss can be detected.
func (c *Copier) trackDeadLetter() (done func(error)) {
	if c.deadLetterWatch == nil || c.target.Load().Exchange != topology.DeadExchange(c.cfg.Queue.Base()) {
		return func(error) {}
	}
	return c.deadLetterWatch.Sending()
}

// brokerCanDeadLetter reports whether a rejected message is sure to reach Q.dlq.
// If the only obstacle is that Q.dlq is down, it also returns that error.
func (c *Copier) brokerCanDeadLetter(ctx context.Context) (can bool, down error) {
	q := c.cfg.Queue
	if !q.HasDeadLetterQueue || c.cfg.Declarer == nil || q.Stream() {
		return false, nil
	}
	found, err := link.Do(ctx, c.cfg.Conn.Consume, func(s *link.Session) (topology.Found, error) {
		return c.cfg.Declarer.Queue(s, q)
	})
	if err != nil || !found.Verified || found.Args[topology.ArgDeadExchange] != topology.DeadExchange(q.Base()) {
		return false, nil
	}
	if !found.KeepsDeadLetters() {
		down = c.runningCheck.Check(ctx, c.cfg.Conn, topology.DeadQueue(q.Base()))
	}
	return down == nil, down
}
