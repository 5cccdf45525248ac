package pipe

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A suspicion says what an Item may have caused.
//
// The broker answers a bad message by closing the channel or the connection,
// and does not say which message it was. So every Item that was in flight is a
// suspect. Suspects are sent again one at a time, to find the bad one.
type suspicion uint8

const (
	notSuspected suspicion = iota
	mayCloseChannel
	mayCloseConnection
)

// maxConnectionCloses is more than one because the connection is shared: another
// Pipe's message may close it once while a suspect is in flight.
const maxConnectionCloses = 2

// requeueInFlight queues again the Items that were in flight when cause closed the channel.
func (s *sender) requeueInFlight(cause error) {
	s.resolveConfirmed(true)
	suspect := notSuspected
	if reply, ok := link.Reply(cause); ok && reply.Code != amqp.ConnectionForced {
		suspect = mayCloseConnection
		if reply.Recover {
			suspect = mayCloseChannel
		}
	}
	if len(s.inFlight) == 1 {
		if err := s.finalError(s.inFlight[0], suspect, cause); err != nil {
			s.Resolve(err, s.inFlight[0])
			s.inFlight = nil
		}
	}
	for _, it := range s.inFlight {
		it.suspect = max(it.suspect, suspect)
	}
	s.progressed = s.progressed || suspect != notSuspected
	s.queue, s.inFlight = slices.Concat(s.inFlight, s.queue), nil
	s.endProbe()
}

// finalError returns the error of an Item that was alone in flight, or nil if it
// should be sent again.
func (s *sender) finalError(it *Item, suspect suspicion, cause error) error {
	switch {
	case suspect == mayCloseChannel && link.Code(cause) == amqp.NotFound:
		return fmt.Errorf("%w: declare exchange %q first: %w", ErrUnroutable, it.Exchange, cause)
	case suspect == mayCloseChannel:
		return fmt.Errorf("%w: %w", ErrRefused, cause)
	case suspect == mayCloseConnection && s.probing:
		if it.connectionCloses++; it.connectionCloses == maxConnectionCloses {
			// Not ErrRefused: it may have reached some queues before the failure.
			return fmt.Errorf("%w: the broker closes the connection each time it is sent: %w", ErrUnconfirmed, cause)
		}
	}
	return nil
}

// beginProbe takes conn.ResendLock if the next Item is suspected of closing the
// connection, so that only one Pipe at a time sends such an Item. It reports false
// if the Pipe was aborted first.
func (s *sender) beginProbe() bool {
	next := slices.IndexFunc(s.queue, func(it *Item) bool { return !it.abandoned.Load() })
	if next < 0 || s.queue[next].suspect != mayCloseConnection {
		return true
	}
	select {
	case s.conn.ResendLock <- struct{}{}:
		s.probing = true
	case <-s.ctx.Done():
	}
	return s.probing
}

func (s *sender) endProbe() {
	if s.probing {
		s.probing = false
		<-s.conn.ResendLock
	}
}
