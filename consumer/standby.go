package consumer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// From RabbitMQ 4.3 a quorum queue keeps a consumer active for a while after its node
// is lost. To the others that looks like standing by for a healthy one. So they stay
// ready, and say what they can see.

const (
	firstStandbyCheck, nextStandbyCheck = time.Second, 5 * time.Second

	// lostNodeWait is the broker's default wait, with time for it to notice the loss.
	lostNodeWait = 75 * time.Second

	lostNodeHint = "If the active consumer's node was lost, the broker waits for it: " +
		"60 s, unless the queue has a consumer-disconnected-timeout"
)

// A standby is what a subscription knows until its first delivery.
type standby struct {
	until   time.Time    // until then the broker may keep what the last connection held
	backlog atomic.Int64 // the queue's ready messages, at the last check
}

// watchStandby checks the queue's length until the channel has a delivery. Call stop when the channel ends.
func (ch *channel) watchStandby() (stop func()) {
	if !ch.queue.SingleActive() || ch.queue.Classic() || !ch.session.AtLeast(4, 3) {
		return func() {}
	}
	if ch.source.lostHeld {
		ch.standby.until = time.Now().Add(lostNodeWait)
	}
	ctx, cancel := context.WithCancel(ch.c.runner.Closing())
	go func() {
		for wait := firstStandbyCheck; link.Sleep(ctx, wait); wait = nextStandbyCheck {
			if received, _ := ch.reader.deliveries(); received {
				return
			}
			n, err := topology.Length(ch.session, ch.queue.Name)
			if ch.standby.backlog.Store(int64(n)); topology.AccessRefused(err) {
				return
			}
		}
	}()
	return func() {
		cancel()
		received, unacked := ch.reader.deliveries()
		ch.source.lostHeld = ch.session.Lost() && (unacked > 0 || !received && time.Now().Before(ch.standby.until))
	}
}

// standbyReason says why messages do not come to this channel, if some are known to wait.
func (ch *channel) standbyReason() engine.Reason {
	switch received, _ := ch.reader.deliveries(); {
	case received:
	case ch.standby.backlog.Load() > 0:
		return engine.Reasonf("standby", "another consumer is the queue's single active one, and %d messages wait for it. %s", ch.standby.backlog.Load(), lostNodeHint)
	case time.Now().Before(ch.standby.until):
		return engine.Reasonf("standby", "the messages that it held when its connection was lost have not come back; another consumer may have them. %s", lostNodeHint)
	}
	return engine.Reason{}
}
