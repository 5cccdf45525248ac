package field

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// MaxReadFrame is the largest frame that ackq lets amqp091-go read. It is more
// than any negotiated size, since the broker adds headers without a check.
const MaxReadFrame = 1 << 20

// The layout of a content header's payload.
const (
	flagsOffset = 12 // after the class, the weight and the size of the body

	flagContentType     = 0x8000
	flagContentEncoding = 0x4000
	flagHeaders         = 0x2000
)

// What amqp091-go refuses in a value. Each text follows the name of a header.
var (
	errTooDeep        = fmt.Errorf("is nested more than %d deep", MaxDepth)
	errTooManyEntries = fmt.Errorf("has more than %d entries", MaxEntries)
	errMalformed      = errors.New("is cut short or has an unknown type")
)

// Readable checks the payload of a content header frame. It returns nil if amqp091-go
// can read it, and otherwise a payload to use instead, which has the same properties,
// the headers that can be read, and a marker header for Unreadable.
//
// It may change payload in ways that lose nothing, and allocates only for a
// replacement. frameMax is the negotiated frame size.
func Readable(payload []byte, frameMax int) (replacement []byte) {
	before, table, after, ok := splitPayload(payload)
	if !ok {
		return nil
	}
	count, added, readable := 0, 0, true
	for rest := table; len(rest) > 0 && readable; count++ {
		name, size, err := scanEntry(rest, 0)
		if string(name) == keyUnreadable { // set by a sender, so it must not be taken for the marker
			name[len(name)-1] = '_'
		}
		if len(payload) > frameMax && addedByBroker(name) {
			added += size
		}
		rest, readable = rest[size:], err == nil
	}
	// A message that is too large even without the broker's headers could not be retried or replayed.
	if readable && count <= MaxEntries && len(payload)-added <= frameMax && len(payload)+frameOverhead <= MaxReadFrame {
		return nil
	}
	table = keepReadable(table, frameMax-len(before)-len(after))
	replacement = append(replacement, before...)
	replacement = binary.BigEndian.AppendUint32(replacement, uint32(len(table)))
	return append(append(replacement, table...), after...)
}

// splitPayload returns the entries of the headers, and what is around their table.
func splitPayload(payload []byte) (before, table, after []byte, ok bool) {
	at := flagsOffset + 2
	if len(payload) < at {
		return nil, nil, nil, false
	}
	flags := binary.BigEndian.Uint16(payload[flagsOffset:])
	if flags&flagHeaders == 0 {
		return nil, nil, nil, false
	}
	for _, flag := range [...]uint16{flagContentType, flagContentEncoding} {
		if flags&flag != 0 && at < len(payload) {
			at = min(at+1+int(payload[at]), len(payload))
		}
	}
	if table, ok = lengthPrefixed(payload[at:]); !ok {
		return nil, nil, nil, false
	}
	return payload[:at], table, payload[at+4+len(table):], true
}

// lengthPrefixed returns the bytes that follow a 32-bit length.
func lengthPrefixed(b []byte) (data []byte, ok bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, false
	}
	return b[4 : 4+binary.BigEndian.Uint32(b)], true
}

// scanEntry checks the table entry that b starts with, and returns its name and
// size. The size is all of b if the entry's end cannot be found.
func scanEntry(b []byte, depth int) (name []byte, size int, err error) {
	end := 1 + int(b[0])
	if end >= len(b) {
		return nil, len(b), errMalformed
	}
	size, err = scanValue(b[end:], depth)
	return b[1:end], end + size, err
}

// scanValue is scanEntry for a value with no name.
func scanValue(b []byte, depth int) (size int, err error) {
	switch b[0] {
	case 'V':
		size = 1
	case 't', 'b', 'B':
		size = 2
	case 's', 'u':
		size = 3
	case 'I', 'i', 'f':
		size = 5
	case 'D':
		size = 6
	case 'l', 'd', 'T':
		size = 9
	case 'L': // RabbitMQ reads it as 'l', and passes it on as it came
		b[0], size = 'l', 9
	case 'S', 'x', 'A', 'F':
		data, ok := lengthPrefixed(b[1:])
		if !ok {
			return len(b), errMalformed
		}
		if b[0] == 'A' || b[0] == 'F' {
			err = scanContainer(data, b[0] == 'F', depth+1)
		}
		return containerSize + len(data), err
	}
	if size == 0 || size > len(b) {
		return len(b), errMalformed
	}
	return size, nil
}

func scanContainer(b []byte, named bool, depth int) (err error) {
	if depth > MaxDepth {
		return errTooDeep
	}
	for count, size := 0, 0; len(b) > 0 && err == nil; b, count = b[size:], count+1 {
		if count == MaxEntries {
			return errTooManyEntries
		}
		if named {
			_, size, err = scanEntry(b, depth)
		} else {
			size, err = scanValue(b, depth)
		}
	}
	return err
}
