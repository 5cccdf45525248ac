package streamproto

import "encoding/binary"

// The layout of a publish frame. Its size comes first.
const (
	countAt     = 4 + 2 + 2 + 1 // after the size, the key, the version and the publisher
	publishHead = countAt + 4
)

// PublishSize returns the size of a frame that publishes only that message.
func PublishSize(filterValue string, message []byte) int {
	return publishHead + 8 + 2 + len(filterValue) + 4 + len(message)
}

// A Batch is publish frames for one write. The zero value is empty.
type Batch struct {
	frames    []byte
	frameAt   int // where the latest frame begins
	publisher uint8
	filtered  bool
}

// Reset empties b, and keeps its memory.
func (b *Batch) Reset() { b.frames = b.frames[:0] }

// Len returns its size in bytes. No frame in it is larger.
func (b *Batch) Len() int { return len(b.frames) }

// Add appends a message. filterValue may be empty.
func (b *Batch) Add(publisher uint8, sequence uint64, filterValue string, message []byte) {
	filtered, out := filterValue != "", Command(b.frames)
	if len(out) == 0 || publisher != b.publisher || filtered != b.filtered {
		version := uint16(1)
		if filtered {
			version = 2
		}
		b.frameAt, b.publisher, b.filtered = len(out), publisher, filtered
		out = out.uint32(0).uint16(uint16(keyPublish)).uint16(version).uint8(publisher).uint32(0)
	}
	if out = out.uint64(sequence); filtered {
		out = out.string(filterValue)
	}
	b.frames = append(out.uint32(uint32(len(message))), message...)
	frame := b.frames[b.frameAt:]
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	binary.BigEndian.PutUint32(frame[countAt:], binary.BigEndian.Uint32(frame[countAt:])+1)
}

// Confirms reads a frame with KeyConfirm, and appends its sequence numbers.
func (f *Frame) Confirms(sequences []uint64) (publisher uint8, _ []uint64) {
	publisher = uint8(f.uint(1))
	for n := f.uint(4); n > 0 && f.err == nil; n-- {
		sequences = append(sequences, uint64(f.uint(8)))
	}
	return publisher, sequences
}

// PublishError reads the first reason in a frame with KeyPublishError.
func (f *Frame) PublishError() error {
	f.skip(1 + 4 + 8) // the publisher, the count and a sequence number
	return Code(f.uint(2))
}
