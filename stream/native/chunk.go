package native

import (
	"context"
	"encoding/binary"
	"iter"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

// A chunk is a transport.Chunk whose entries have been checked.
type chunk struct {
	sub       *subscription
	span      chunks.Span
	buffer    []byte // its entries; nil if it has none
	arrivedAt time.Time
}

func (c *chunk) Span() chunks.Span { return c.span }

func (c *chunk) Oldest(ctx context.Context) (int64, error) {
	return c.sub.oldestSince(ctx, c.arrivedAt)
}

func (c *chunk) Release() {
	if c.buffer != nil {
		s := c.sub
		s.withCredit(func() {
			s.credit.release(cap(c.buffer))
			s.buffers.put(c.buffer, 2*s.credit.budget-s.credit.heldBytes)
		})
	}
}

func (c *chunk) Messages(from int64) iter.Seq[transport.Message] {
	return func(yield func(transport.Message) bool) {
		for offset, rest := c.span.First, c.buffer; len(rest) > 0; {
			var e entry
			switch e, rest, _ = nextEntry(rest); {
			case offset+e.messages <= from:
			case !e.isBatch:
				if !yield(transport.Message{Offset: offset, Stored: e.data}) {
					return
				}
			case !yieldBatch(e, offset, from, yield):
				return
			}
			offset += e.messages
		}
	}
}

func yieldBatch(batch entry, offset, from int64, yield func(transport.Message) bool) bool {
	rest, err := unpack(batch, maxUnpacked)
	for end := offset + batch.messages; offset < end; offset++ {
		var e entry
		if e, rest, _ = nextEntry(rest); offset >= from && !yield(transport.Message{Offset: offset, Stored: e.data, Err: err}) {
			return false
		}
	}
	return true
}

// An entry is one message, or a batch of them that a publisher has made.
type entry struct {
	data     []byte
	messages int64
	isBatch  bool
	codec    byte
	unpacked uint32 // the size of a batch before compression
}

// nextEntry reports false if b is cut short.
func nextEntry(b []byte) (e entry, rest []byte, ok bool) {
	e.messages = 1
	if len(b) >= 7 && b[0]&streamproto.BatchBit != 0 {
		e = entry{isBatch: true, codec: b[0] & streamproto.CodecBits >> 4, messages: int64(binary.BigEndian.Uint16(b[1:])), unpacked: binary.BigEndian.Uint32(b[3:])}
		b = b[7:]
	}
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return entry{}, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	e.data = b[4:end]
	return e, b[end:], true
}

// countMessages returns -1 if the entries are cut short.
func countMessages(entries []byte) (n int64) {
	for len(entries) > 0 {
		e, rest, ok := nextEntry(entries)
		if !ok {
			return -1
		}
		n, entries = n+e.messages, rest
	}
	return n
}
