// Package wire reads and writes AMQP 0-9-1 frames for the embedded broker. amqp091-go does not
// export its codec.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// ProtocolHeader is what a client sends first.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// Frame types.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	// FrameEnd is the last byte of a frame.
	FrameEnd = 0xCE

	// Overhead is what a frame adds to its payload.
	Overhead = 8
)

// ErrMalformed is wrapped by every error that is the peer's fault.
var ErrMalformed = errors.New("malformed frame")

// A Frame is one unit on the wire.
type Frame struct {
	Type    byte
	Channel uint16
	Payload []byte
}

// ReadFrame reads a frame whose payload is at most limit bytes. It allocates nothing for a larger one.
func ReadFrame(r io.Reader, limit int) (Frame, error) {
	var head [7]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Frame{}, err
	}
	f := Frame{Type: head[0], Channel: binary.BigEndian.Uint16(head[1:])}
	size := int64(binary.BigEndian.Uint32(head[3:]))
	switch {
	case f.Type != FrameMethod && f.Type != FrameHeader && f.Type != FrameBody && f.Type != FrameHeartbeat:
		return Frame{}, fmt.Errorf("type %d: unknown_frame: %w", f.Type, ErrMalformed)
	case size > int64(limit):
		return Frame{}, fmt.Errorf("type %d: {frame_too_large,%d,%d}: %w", f.Type, size, limit-Overhead, ErrMalformed)
	}
	buf := make([]byte, size+1)
	if _, err := io.ReadFull(r, buf); err != nil {
		return Frame{}, err
	}
	if buf[size] != FrameEnd {
		return Frame{}, fmt.Errorf("type %d: {invalid_frame_end_marker,%d}: %w", f.Type, buf[size], ErrMalformed)
	}
	f.Payload = buf[:size:size]
	return f, nil
}

// Head returns the start of a frame with a payload of that size.
func Head(kind byte, channel uint16, size int) Buffer {
	return Buffer{kind}.Short(channel).Long(uint32(size))
}

// Bytes returns the frame as it is sent.
func (f Frame) Bytes() []byte {
	return append(append(Head(f.Type, f.Channel, len(f.Payload)), f.Payload...), FrameEnd)
}
