package consumer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// From RabbitMQ 4.3 a quorum queue keeps a consumer active for a while after its node
// is lost. To the others that looks like standing by for a healthy one. So they stay
// ready, and say what they can see.

const (
	firstStandbyLook, nextStandbyLook = time.Second, 5 * time.Second

	// lostNodeWait is the broker's default wait, with time for it to notice the loss.
	lostNodeWait = 75 * time.Second

	lostNodeHint = "If the active consumer's node was lost, the broker waits for it: " +
		"60 s, unless the queue has a consumer-disconnected-timeout"
)

// A standby is what a subscription knows until its first delivery.
type standby struct {
	until   atomic.Pointer[time.Time] // what the last connection held may be kept from it so long
	backlog atomic.Int64              // the queue's ready messages, at the last look
}

// watchStandby looks at the queue until the channel has a delivery. Call stop when the channel ends.
func (ch *channel) watchStandby() (stop func()) {
	if !ch.queue.SingleActive() || ch.queue.Classic() || !ch.session.AtLeast(4, 3) {
		return func() {}
	}
	c := ch.c
	if c.lostHeld {
		until := time.Now().Add(lostNodeWait)
		ch.standby.until.Store(&until)
	}
	ctx, cancel := context.WithCancel(c.life.open)
	go func() {
		for wait := firstStandbyLook; link.Sleep(ctx, wait) && !ch.hasReceived(); wait = nextStandbyLook {
			var q amqp.Queue
			err := ch.session.With(func(raw *amqp.Channel) (err error) {
				q, err = raw.QueueDeclarePassive(ch.queue.Name, false, false, false, false, nil)
				return err
			})
			if ch.standby.backlog.Store(int64(q.Messages)); topology.Hidden(err) {
				return
			}
		}
	}()
	return func() {
		cancel()
		ch.mu.Lock()
		defer ch.mu.Unlock()
		c.lostHeld = ch.session.Lost() && (ch.ledger.Len()+len(ch.intake.held) > 0 || !ch.received() && ch.standby.missesHeld())
	}
}

func (ch *channel) hasReceived() bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.received()
}

// received reports whether the channel has had a delivery. Call it with mu held.
func (ch *channel) received() bool { return ch.ledger.Last()+ch.intake.last > 0 }

func (s *standby) missesHeld() bool {
	until := s.until.Load()
	return until != nil && time.Now().Before(*until)
}

// standbyReason says why messages do not come to this channel, if some are known to wait.
func (ch *channel) standbyReason() (word, reason string) {
	switch backlog := ch.standby.backlog.Load(); {
	case ch.hasReceived():
	case backlog > 0:
		return "standby", fmt.Sprintf("another consumer is the queue's single active one, and %d messages wait for it. %s", backlog, lostNodeHint)
	case ch.standby.missesHeld():
		return "standby", "the messages that it held when its connection was lost have not come back; another consumer may have them. " + lostNodeHint
	}
	return "", ""
}
