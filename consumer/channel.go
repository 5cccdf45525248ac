package consumer

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/ledger"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var errCancelled = errors.New("the broker cancelled the subscription: the queue was deleted or moved, or a delivery timed out")

// A channel is one AMQP channel, from its opening to its loss. Delivery tags
// mean something only here, so nothing is ever settled on another.
type channel struct {
	c       *Consumer
	session *link.Session
	queue   topology.Found
	epoch   *dispatch.Epoch
	guard   *guard // nil without crash-loop protection
	wake    chan struct{}
	intake  intake       // in Auto mode
	early   atomic.Int32 // retries that came back early, and wait here

	opened  time.Time
	timeout ackTimeout
	standby standby

	deadQueue deadQueue

	// These belong to the goroutine that owns the channel.
	amqp    *amqp.Channel
	closes  chan *amqp.Error
	tag     string        // of the subscription
	tags    int           // how many there have been
	ended   chan struct{} // closed after the subscription's last delivery; nil if there is none
	frames  []ledger.Frame
	burst   int // frames sent since the last lull
	flushed time.Time
	sizer   *sizer // nil if the window is fixed

	mu        sync.Mutex
	ledger    ledger.Ledger
	linger    *time.Timer // runs while verdicts wait for company
	lingering bool
	batch     int // how many verdicts are worth a frame
	closed    bool

	// The window. Only the owner writes the first two.
	window       int    // the subscription's prefetch count
	floor        uint64 // the last tag of the subscriptions before it
	arrived      int    // since the sizer last looked
	arrivedBytes int
	asleep       bool // the sizer waits for a delivery
	filling      bool // the owner waits for the window to be full

	// Verdicts that are not in the ledger yet.
	requeues int
	copies   int
	stuck    int // the copies that have waited too long

	unreadable unreadables

	// Proofs, for Commit.
	round     int           // how many have begun
	proven    int           // how many have completed
	lastRound int           // the one that will cover the latest verdict
	wanted    bool          // a Commit waits for the next one
	progress  chan struct{} // made by a waiting Commit; closed when it should look again
}

func (c *Consumer) openChannel(s *link.Session, queue topology.Found, epoch *dispatch.Epoch) (*channel, error) {
	raw, err := s.ReservedChannel()
	if err != nil {
		return nil, err
	}
	if epoch == nil {
		epoch = c.dispatch.Begin()
	}
	ch := &channel{
		c: c, session: s, queue: queue, epoch: epoch, wake: make(chan struct{}, 1),
		amqp: raw, closes: raw.NotifyClose(make(chan *amqp.Error, 1)),
		linger: time.NewTimer(c.cfg.AckDelay), opened: time.Now(),
	}
	ch.adoptAckTimeout()
	if !c.auto {
		ch.sizer = ch.plan()
	}
	return ch, nil
}

func (ch *channel) setUp() error {
	if ch.c.guarded(&ch.queue) {
		if err := ch.addGuard(); err != nil {
			return err
		}
	}
	if ch.hasty() {
		return ch.beginInHaste()
	}
	return ch.begin()
}

func (ch *channel) signal() {
	select {
	case ch.wake <- struct{}{}:
	default:
	}
}

// failure says why the subscription or the channel has ended.
func (ch *channel) failure() error {
	if !ch.amqp.IsClosed() {
		return errCancelled
	}
	return closeError(<-ch.closes)
}

func closeError(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}

// close makes the channel's Envelopes stale, and hands back what is unacked.
func (ch *channel) close() {
	if !ch.c.auto {
		ch.c.dispatch.End(ch.epoch)
		_ = ch.flush(0) // worth a try after a broker's cancel
	}
	ch.mu.Lock()
	ch.closed = true
	ch.linger.Stop()
	ch.announce()
	ch.mu.Unlock()

	if ch.guard != nil { // what it holds goes back first, for a standby to find
		ch.guard.close()
	}
	_ = ch.amqp.Close()
	if ch.ended != nil {
		<-ch.ended
	}
	ch.awaitPartialCopies()
}
