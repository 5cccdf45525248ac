package pipe

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A channel's first message for a quorum queue makes a call to that queue's leader,
// and the whole channel hangs if that call does (see link.SlowCallTimeout). The sender
// then moves to another channel. Messages on the old one may still arrive, as
// duplicates. So it moves only after a ping shows the hang, and it keeps few
// messages in flight while a hang is likely.
const (
	// slowStartResults is how many results end the slow start after a reconnect or a hang.
	// With far more in flight, the broker would stop reading the socket, new channels included.
	slowStartResults = 64

	// maxHungChannels bounds the hung channels, and so how often one message is repeated.
	maxHungChannels = 8
)

var errHung = errors.New("the channel hangs")

// A ping is a call on a channel that gets no confirms, to find out whether the
// channel hangs. Nothing is published until the ping has a result.
type ping struct {
	answered chan struct{}
	hung     chan struct{} // closed if another channel has answered and this one has not
}

func startPing(session *link.Session, ch *amqp.Channel) ping {
	p := ping{make(chan struct{}), make(chan struct{})}
	go func() {
		defer close(p.answered)
		_ = ch.Qos(0, 0, false) // changes nothing
	}()
	go func() {
		// An alarm or a stalled connection blocks a new channel too, and is not a hang.
		if p.timedOut() && session.With(func(*amqp.Channel) error { return nil }) == nil && p.timedOut() {
			close(p.hung)
		}
	}()
	return p
}

func (p ping) timedOut() bool {
	select {
	case <-p.answered:
		return false
	case <-time.After(link.SlowCallTimeout / 4):
		return true
	}
}

// closeChannel waits for the ping, since a channel takes one call at a time, and
// closes ch. It may block until the socket closes.
func (p ping) closeChannel(ch *amqp.Channel) {
	if p.answered != nil {
		<-p.answered
	}
	_ = ch.Close()
}

// A confirmTimer detects that no result has come for a while.
type confirmTimer struct {
	due     <-chan time.Time // nil when it is not running
	results int              // sender.results when it started
}

func (s *sender) startConfirmTimer() {
	if s.confirmTimer.due == nil && s.ping.answered == nil && len(s.inFlight) > 0 {
		s.confirmTimer = confirmTimer{time.After(link.SlowCallTimeout / 2), s.results}
	}
}

func (s *sender) pingIfNoProgress() {
	if s.confirmTimer.due = nil; s.results == s.confirmTimer.results && s.mayReplaceChannel() {
		s.ping = startPing(s.session, s.ch)
	}
}

// mayReplaceChannel is false once a replaced channel has answered after all: then
// every channel may be that slow, and replacing them would never end. It is also
// false during a probe, whose result must come from a single send.
func (s *sender) mayReplaceChannel() bool {
	hung := int(s.hungChannels.Load())
	return s.replacements <= hung && hung < maxHungChannels && !s.probing
}

// mustWait reports whether the next message has to wait, for a ping or in a slow
// start. In a slow start, the number in flight doubles with each round trip.
func (s *sender) mustWait() bool {
	return s.ping.answered != nil || s.slowStart && s.results < slowStartResults && len(s.inFlight) > s.results
}

// dropHungChannel stops using the channel, and closes it in the background.
func (s *sender) dropHungChannel() {
	s.conn.Log.Warn("the broker is slow to answer; publishing again on another channel")
	p, ch := s.ping, s.ch
	s.ch, s.ping = nil, ping{}
	s.slowStart, s.results, s.progressed = true, 0, true // it has waited already, so no backoff
	s.replacements++
	s.hungChannels.Add(1)
	go func() {
		defer s.hungChannels.Add(-1)
		p.closeChannel(ch)
	}()
}
