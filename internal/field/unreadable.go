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

	// framing is what a frame adds to its payload.
	framing = 8

	// A replacement leaves this much for the mark, and for the history of a copy.
	spareBytes   = 4096
	spareEntries = 64
)

// Unreadable returns why some of a delivery's headers were left out, or nil if
// it has them all. Such a delivery must not reach a handler, and a copy of it
// cannot stand in for the original.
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
	case string(e.name) == "x-stream-offset":
		return 0
	case string(e.name) == "x-death":
		return 1
	case addedByBroker(e.name), bytes.HasPrefix(e.name, []byte("ackq-")):
		return 2
	}
	return 3
}

// salvage returns as many readable entries of table as fit in room bytes, and the mark.
func salvage(table []byte, room int) []byte {
	var entries []entry
	var cause string
	total := 0
	for rest := table; len(rest) > 0; total++ {
		name, size, err := scanEntry(rest, 0)
		if err != nil && cause == "" {
			cause = fmt.Sprintf("%.64q %v", name, err)
		} else if err == nil && string(name) != keyUnreadable {
			entries = append(entries, entry{name, rest[:size]})
		}
		rest = rest[size:]
	}
	if cause == "" && total > MaxEntries {
		cause = fmt.Sprintf("there are more than %d headers", MaxEntries)
	} else if cause == "" {
		cause = fmt.Sprintf("they take %d bytes, and a frame has room for %d", len(table), room)
	}

	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(len(a.data), len(b.data)))
	})
	room -= min(spareBytes, room/2)
	var out []byte
	kept := 0
	for _, e := range entries {
		if len(out)+len(e.data) <= room && kept < MaxEntries-spareEntries {
			out, kept = append(out, e.data...), kept+1
		}
	}
	cause += fmt.Sprintf(" (%d of %d left out)", total-kept, total)
	out = append(append(out, byte(len(keyUnreadable))), keyUnreadable...)
	out = binary.BigEndian.AppendUint32(append(out, 'S'), uint32(len(cause)))
	return append(out, cause...)
}
