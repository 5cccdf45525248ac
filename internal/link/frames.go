package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const (
	frameHead      = 7 // the type, the channel and the size of the payload
	frameHeader    = 2 // the type of a content header
	frameHeartbeat = 8
	frameEnd       = 0xCE
	minFrame       = 4096

	// How connection.tune and tune-ok start, their length, and where frame_max is in both.
	tune          = "\x01\x00\x00\x00\x00\x00\x0c\x00\x0a\x00\x1e"
	tuneOK        = "\x01\x00\x00\x00\x00\x00\x0c\x00\x0a\x00\x1f"
	tuneSize      = 20
	tuneFrameSize = 13
)

// A frameFilter changes the frames that amqp091-go cannot read. Otherwise amqp091-go
// would close the connection, for every queue, at each delivery of such a message.
//
//   - The broker can make a content header larger than frame_max, by adding x-death.
//     So amqp091-go is told of a larger frame_max than the broker is.
//   - Any other content header that it would refuse is replaced: see field.Readable.
//
// It also ends a connection whose token is no longer valid: see checkTokenError.
type frameFilter struct {
	in        *bufio.Reader
	maxWanted int          // the largest frame_max to agree to
	frameMax  atomic.Int64 // as agreed with the broker; 0 until its tune
	tuned     bool         // tune-ok is written; only the writer uses this

	expires atomic.Pointer[time.Time] // when the connection's token expires
	fail    func(error) error         // ends the connection

	received  atomic.Uint64 // counts the reads of frames other than heartbeats, for a silenceWatch
	heartbeat bool          // the present frame is one

	// What is left of the present frame: in memory, or still to come from in.
	buffered  []byte
	remaining int64
}

// open is amqp.Open on s, with a frameFilter between them.
func (s *socket) open(cfg amqp.Config) (*amqp.Connection, error) {
	s.filter = &frameFilter{in: s.in, maxWanted: cfg.FrameSize, fail: s.closeOnError}
	cfg.FrameSize = field.MaxReadFrame
	c, err := amqp.Open(s, cfg)
	if err == nil {
		c.Config.FrameSize = int(s.filter.frameMax.Load()) // its writer uses this value, and its reader uses a copy
	}
	return c, err
}

func (f *frameFilter) Read(p []byte) (int, error) {
	if len(f.buffered) == 0 && f.remaining == 0 {
		if err := f.next(); err != nil {
			return 0, err
		}
	}
	if !f.heartbeat {
		f.received.Add(1)
	}
	if len(f.buffered) > 0 {
		n := copy(p, f.buffered)
		if f.buffered = f.buffered[n:]; len(f.buffered) == 0 {
			f.buffered = nil
		}
		return n, nil
	}
	n, err := f.in.Read(p[:min(int64(len(p)), f.remaining)])
	f.remaining -= int64(n)
	return n, err
}

// next waits for the next frame, and sets buffered or remaining.
func (f *frameFilter) next() error {
	head, err := f.in.Peek(frameHead)
	if err != nil {
		return err
	}
	f.heartbeat = head[0] == frameHeartbeat
	size, frameMax := frameHead+int64(binary.BigEndian.Uint32(head[3:]))+1, int(f.frameMax.Load())
	switch {
	case frameMax == 0 && size == tuneSize:
		if f.buffered, err = f.readFrame(size); err == nil && bytes.HasPrefix(f.buffered, []byte(tune)) {
			f.negotiate(f.buffered[tuneFrameSize:])
		}
	case frameMax > 0 && head[0] == frameHeader:
		if f.buffered, err = f.readFrame(size); err == nil {
			f.buffered = readable(f.buffered, frameMax)
		}
	case frameMax > 0 && head[0] == frameMethod:
		if err = f.checkTokenError(size); err != nil {
			return f.fail(err)
		}
		f.remaining = size
	default:
		f.remaining = size
	}
	return err
}

// readFrame reads a whole frame. The result is valid until the next read of in.
func (f *frameFilter) readFrame(size int64) ([]byte, error) {
	if size > int64(f.in.Size()) {
		var frame bytes.Buffer
		if _, err := io.CopyN(&frame, f.in, size); err != nil {
			return nil, err
		}
		return frame.Bytes(), nil
	}
	frame, err := f.in.Peek(int(size))
	if err != nil {
		return nil, err
	}
	_, err = f.in.Discard(len(frame))
	return frame, err
}

// readable returns a content header frame, or its replacement.
func readable(frame []byte, frameMax int) []byte {
	end := len(frame) - 1
	if frame[end] != frameEnd { // the connection is broken, and amqp091-go will say so
		return frame
	}
	payload := field.Readable(frame[frameHead:end], frameMax)
	if payload == nil {
		return frame
	}
	return slices.Concat(frame[:3], binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload, frame[end:])
}

// negotiate picks frame_max from the broker's offer, and then raises the offer that amqp091-go sees.
func (f *frameFilter) negotiate(offer []byte) {
	agreed := int64(f.maxWanted)
	if n := int64(binary.BigEndian.Uint32(offer)); n > 0 { // 0 is no limit
		agreed = max(min(agreed, n), minFrame)
	}
	f.frameMax.Store(agreed)
	binary.BigEndian.PutUint32(offer, field.MaxReadFrame)
}

// outgoing returns what to write for p: a tune-ok gets the agreed frame_max.
// amqp091-go writes each frame of the handshake separately.
func (f *frameFilter) outgoing(p []byte) []byte {
	if f.tuned || len(p) != tuneSize || !bytes.HasPrefix(p, []byte(tuneOK)) {
		return p
	}
	f.tuned, p = true, bytes.Clone(p)
	binary.BigEndian.PutUint32(p[tuneFrameSize:], uint32(f.frameMax.Load()))
	return p
}
