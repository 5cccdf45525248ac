package queues

import (
	"errors"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
)

// Blocked reports whether err says that the broker takes no messages, as during a memory alarm.
func Blocked(err error) bool {
	return errors.Is(err, link.ErrBlocked) || errors.Is(err, remote.ErrSlowBroker)
}
