package pipe

import (
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// The broker answers a bad message by closing the channel or the connection,
// and does not say which message it was. So everything that was in flight is a
// suspect, and is sent again alone until the culprit shows.
type suspicion uint8

const (
	cleared suspicion = iota
	ofChannel
	ofConnection
)

// maxStrikes is more than one because the socket is shared: another Pipe's
// message may close it once while a suspect is out.
const maxStrikes = 2

// salvage queues again what was in flight when the channel was lost to cause.
func (s *sender) salvage(cause error) {
	s.collect(true)
	suspect := cleared
	if reply, ok := link.Reply(cause); ok && reply.Code != amqp.ConnectionForced {
		suspect = ofConnection
		if reply.Recover {
			suspect = ofChannel
		}
	}
	if len(s.flight) == 1 {
		if err := s.convict(s.flight[0], suspect, cause); err != nil {
			s.resolve(s.flight[0], err)
			s.flight = nil
		}
	}
	for _, it := range s.flight {
		it.suspect = max(it.suspect, suspect)
	}
	s.worked = s.worked || suspect != cleared
	s.queue, s.flight = slices.Concat(s.flight, s.queue), nil
	s.endProbe()
}

// convict returns the final error of an Item that was alone in flight, or nil
// if it deserves another try.
func (s *sender) convict(it *Item, suspect suspicion, cause error) error {
	switch {
	case suspect == ofChannel && link.Code(cause) == amqp.NotFound:
		return fmt.Errorf("%w: declare exchange %q first: %w", ErrUnroutable, it.Exchange, cause)
	case suspect == ofChannel:
		return fmt.Errorf("%w: %w", ErrRefused, cause)
	case suspect == ofConnection && s.probing:
		if it.strikes++; it.strikes == maxStrikes {
			// Not ErrRefused: it may have reached some queues before the failure.
			return fmt.Errorf("%w: the broker closes the connection each time it is sent: %w", ErrUnconfirmed, cause)
		}
	}
	return nil
}

// beginProbe waits for this Pipe's turn, if the next Item is suspected of
// closing the connection. It reports false if the Pipe was aborted first.
func (s *sender) beginProbe() bool {
	next := slices.IndexFunc(s.queue, func(it *Item) bool { return !it.abandoned.Load() })
	if next < 0 || s.queue[next].suspect != ofConnection {
		return true
	}
	select {
	case s.conn.Probe <- struct{}{}:
		s.probing = true
	case <-s.ctx.Done():
	}
	return s.probing
}

func (s *sender) endProbe() {
	if s.probing {
		s.probing = false
		<-s.conn.Probe
	}
}
