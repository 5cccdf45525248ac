package pipe

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A channel's first message for a quorum queue makes a call to that queue's leader,
// and the whole channel hangs if that call does (see link.Patience). The sender
// then moves to another channel. What it wrote to the old one may land as well, so
// it moves only on evidence, and writes little while a hang is likely.
const (
	// trustAfter results end the slow start that follows a reconnect or a hang. Far more
	// in flight would also make the broker stop reading the socket, new channels included.
	trustAfter = 64

	// maxLeft bounds the hung channels, and so how often one message is repeated.
	maxLeft = 8
)

var errHung = errors.New("the channel hangs")

// A question is a call on a silent channel. Nothing is written while it is out.
type question struct {
	answered chan struct{}
	hung     chan struct{} // closed if another channel has answered and this one has not
}

func ask(session *link.Session, ch *amqp.Channel) question {
	q := question{make(chan struct{}), make(chan struct{})}
	go func() {
		defer close(q.answered)
		_ = ch.Qos(0, 0, false) // changes nothing
	}()
	go func() {
		// An alarm or a stalled link holds up the other channel too.
		if q.ignored() && session.With(func(*amqp.Channel) error { return nil }) == nil && q.ignored() {
			close(q.hung)
		}
	}()
	return q
}

func (q question) ignored() bool {
	select {
	case <-q.answered:
		return false
	case <-time.After(link.Patience / 4):
		return true
	}
}

// closeAfter closes ch, which takes one call at a time. It may block until the socket closes.
func (q question) closeAfter(ch *amqp.Channel) {
	if q.answered != nil {
		<-q.answered
	}
	_ = ch.Close()
}

// A watch notices that no result has come for a while.
type watch struct {
	due     <-chan time.Time // nil when it is not running
	results int              // when it began
}

func (s *sender) keepWatch() {
	if s.watch.due == nil && s.question.answered == nil && len(s.flight) > 0 {
		s.watch = watch{time.After(link.Patience / 2), s.results}
	}
}

func (s *sender) endWatch() {
	if s.watch.due = nil; s.results == s.watch.results && s.mayLeave() {
		s.question = ask(s.session, s.ch)
	}
}

// mayLeave is false once a channel that was left has caught up: then every channel
// may be that slow, and leaving would never end. A probe must keep its blame.
func (s *sender) mayLeave() bool {
	left := int(s.left.Load())
	return s.leaves <= left && left < maxLeft && !s.probing
}

// heldBack reports whether the next message has to wait. In a slow start, what
// is in flight doubles with each round trip.
func (s *sender) heldBack() bool {
	return s.question.answered != nil || s.wary && s.results < trustAfter && len(s.flight) > s.results
}

// leave gives up on a hung channel.
func (s *sender) leave() {
	s.conn.Log.Warn("the broker is slow to answer; publishing again on another channel")
	q, ch := s.question, s.ch
	s.ch, s.question = nil, question{}
	s.wary, s.results, s.worked = true, 0, true // the wait was pause enough
	s.leaves++
	s.left.Add(1)
	go func() {
		defer s.left.Add(-1)
		q.closeAfter(ch)
	}()
}
