package topology

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"

	"github.com/ackq/ackq/internal/link"
)

// maxControlBase leaves room for the longest name that ControlOf and Control.Inbox make.
const maxControlBase = 200

// Control names the exchanges through which an operator steers the workers of a queue. They have
// ".ackq." in them, since a program can well have an exchange of its own such as "orders.paused".
type Control struct {
	Prefix string // of every name

	Paused  string // exists while the queue is paused
	Running string // exists only while it is not
	Workers string // carries questions to the workers, and their answers
}

// ControlOf returns the names for a queue, or for STREAM@GROUP. They are ASCII, so that asking
// for a missing one does not close the connection.
func ControlOf(name string) Control {
	end := strings.IndexFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
	if end < 0 {
		end = len(name)
	}
	if end < len(name) || end > maxControlBase {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("%s.%x", name[:min(end, maxControlBase)], sum[:8])
	}
	prefix := name + ".ackq."
	return Control{Prefix: prefix, Paused: prefix + "paused", Running: prefix + "running", Workers: prefix + "workers"}
}

// Inbox returns the name of the exclusive queue of a worker or an observer. id has up to 16 bytes.
func (c Control) Inbox(id string) string { return c.Prefix + "inbox." + id }

// Delete deletes the exchanges. Workers goes first, since a worker binds to it again when it misses another.
func (c Control) Delete(s *link.Session) error {
	if !s.SafeInShortError(c.Workers) { // remote control refuses such a vhost, so there are none
		return nil
	}
	for _, name := range []string{c.Workers, c.Paused, c.Running} {
		if err := DeleteExchange(s, name, true); err != nil {
			return err
		}
	}
	return nil
}
