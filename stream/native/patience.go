package native

import (
	"errors"
	"time"

	"github.com/ackq/ackq/internal/streamproto"
)

// The broker answers nothing while it passes over the chunks that a filter leaves out. That can outlast the
// timeout, and the next subscription would begin at the same place. So each such timeout doubles the next.
const maxDoublings = 8

// patience returns how long the broker may be silent.
func (s *subscription) patience() time.Duration {
	return s.timeout << min(s.Timeouts.Load(), maxDoublings)
}

func (s *subscription) countTimeout(err error) {
	if s.filtered() && !s.wasCaughtUp.Load() && errors.Is(err, streamproto.ErrSilent) {
		s.Timeouts.Add(1)
	}
}

// setCaughtUp records whether the broker has nothing to pass over, so that its silence means a failure.
func (s *subscription) setCaughtUp(caughtUp bool) {
	if s.wasCaughtUp.Store(caughtUp); caughtUp {
		s.Timeouts.Store(0)
	}
}
