package streamproto

import "math"

// A ChunkHeader describes messages that the broker wrote together. Their entries follow it.
type ChunkHeader struct {
	Subscription uint8
	Entries      int
	First, Next  int64  // it has the offsets from First up to, but not including, Next
	Checksum     uint32 // CRC-32 of the entries
	Size         int    // of the entries
}

// ChunkHeader reads the start of a frame with KeyDeliver.
func (f *Frame) ChunkHeader() (h ChunkHeader) {
	h.Subscription = uint8(f.uint(1))
	f.skip(2) // format and type
	h.Entries = int(f.uint(2))
	messages := f.uint(4)
	f.skip(16) // time and epoch
	h.First = f.uint(8)
	h.Next, h.Checksum = h.First+messages, uint32(f.uint(4))
	size := f.uint(4)
	if f.skip(8); f.err == nil && (size > min(f.left, math.MaxInt32) || h.First < 0 || h.Next < h.First) { // after the sizes of parts that are not sent
		f.err = errMalformed
	}
	if f.err != nil {
		return ChunkHeader{}
	}
	h.Size = int(size)
	return h
}

// An entry is one message, or a batch if its first byte has BatchBit. CodecBits then say how that is compressed.
const (
	BatchBit  = 0x80
	CodecBits = 0x70
)

// SkipEntry reads over the next entry of a chunk.
func (f *Frame) SkipEntry() (messages int64, compressed bool) {
	head := f.uint(1)
	if head&BatchBit == 0 {
		f.skip(head<<24 | f.uint(3))
		return 1, false
	}
	messages = f.uint(2)
	f.skip(4) // the size before compression
	f.skip(f.uint(4))
	return messages, head&CodecBits != 0
}
