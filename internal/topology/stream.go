package topology

import (
	"errors"

	"github.com/ackq/ackq/internal/link"
)

// IsStream reports whether a queue is known to exist, and to be a stream. It needs read
// permission. The broker logs a line for each call, whatever the answer.
func IsStream(s *link.Session, name string) (isStream, exists bool) {
	if !s.SafeInShortError(name) || FindQueue(s, name) != nil {
		return false, false
	}
	return errors.Is(checkNotStream(s, name), ErrNotEmpty), true
}
