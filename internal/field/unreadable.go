package field

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// partialText starts the error of a dead letter that was copied without some
	// headers. It is a stored format, described in docs/formats.md.
	partialText = "ackq: this copy lacks "

	// keyUnreadable marks a replacement. Readable renames any that arrives.
	keyUnreadable = "ackq-unreadable"

	// frameOverhead is what a frame adds to its payload.
	frameOverhead = 8

	// The sender's headers leave this much room for the marker, the broker's headers, and
	// the history of a copy.
	reservedBytes   = 4096
	reservedEntries = 64
)

// Unreadable returns why some of a delivery's headers were left out, or nil if it has them all.
// Such a delivery must not reach a handler, and a copy of it cannot replace the original.
func Unreadable(headers amqp.Table) error {
	if cause, ok := headers[keyUnreadable].(string); ok {
		return errors.New("unreadable headers: " + cause)
	}
	return nil
}

// Partial returns the cause to give the dead letter of a message that has this
// error from Unreadable, where the broker cannot dead-letter the original.
func Partial(unreadable error) error { return fmt.Errorf("%s%w", partialText, unreadable) }

// IsPartial reports whether a dead letter's error came from Partial.
func IsPartial(text string) bool { return strings.HasPrefix(text, partialText) }

// addedByBroker reports whether the broker adds a header after the publish.
func addedByBroker(name []byte) bool {
	switch string(name) {
	case "x-death", "x-delivery-count", "x-acquired-count", "x-stream-offset":
		return true
	}
	return bytes.HasPrefix(name, []byte("x-first-death-")) || bytes.HasPrefix(name, []byte("x-last-death-"))
}

// An entry is one header in its wire form.
type entry struct{ name, data []byte }

// rank puts first the headers that say where a message is and where it has been.
func (e entry) rank() int {
	switch {
	case string(e.name) == "x-stream-offset", string(e.name) == "x-death":
		return 0
	case bytes.HasPrefix(e.name, []byte("ackq-")):
		return 1
	}
	return 2
}

// keepReadable returns as many readable entries of table as fit in room bytes, and the
// marker. The broker's entries are counted separately, so that a delivery count does
// not change which others are kept.
func keepReadable(table []byte, room int) []byte {
	var senderEntries, brokerEntries []entry
	var cause string
	total, sent, sentBytes := 0, 0, 0
	for rest := table; len(rest) > 0; total++ {
		name, size, err := scanEntry(rest, 0)
		list := &brokerEntries
		if !addedByBroker(name) {
			list, sent, sentBytes = &senderEntries, sent+1, sentBytes+size
		}
		if err != nil && cause == "" {
			cause = fmt.Sprintf("%.64q %v", name, err)
		} else if err == nil && string(name) != keyUnreadable {
			*list = append(*list, entry{name, rest[:size]})
		}
		rest = rest[size:]
	}
	switch {
	case cause != "":
	case total > MaxEntries:
		cause = fmt.Sprintf("there are more than %d headers", MaxEntries)
	case sentBytes+4 > room:
		cause = fmt.Sprintf("they take %d bytes, and a frame has room for %d", sentBytes+4, room)
	default:
		cause = "the broker's own are too large"
	}

	room -= min(reservedBytes, room/2)
	out, _ := appendEntries(nil, brokerEntries, room, reservedEntries/2)
	out, kept := appendEntries(out, senderEntries, room, MaxEntries-reservedEntries)
	cause += fmt.Sprintf(" (%d of %d left out)", sent-kept, sent)
	out = append(append(out, byte(len(keyUnreadable))), keyUnreadable...)
	out = binary.BigEndian.AppendUint32(append(out, 'S'), uint32(len(cause)))
	return append(out, cause...)
}

// appendEntries appends up to limit entries and room bytes, by rank and then smallest first.
func appendEntries(out []byte, entries []entry, room, limit int) (_ []byte, kept int) {
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(len(a.data), len(b.data)), bytes.Compare(a.name, b.name))
	})
	for _, e := range entries {
		if len(e.data) <= room && kept < limit {
			out, room, kept = append(out, e.data...), room-len(e.data), kept+1
		}
	}
	return out, kept
}
