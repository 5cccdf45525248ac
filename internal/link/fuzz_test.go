package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/wire"
)

// FuzzFrameFilter checks that the filter passes on each frame in its place, and changes only content headers.
func FuzzFrameFilter(f *testing.F) {
	header := func(v wire.Value) []byte {
		p := wire.Properties{MessageID: "id", Headers: wire.Table{}.With("h", v)}
		return wire.Frame{Type: wire.FrameHeader, Channel: 1, Payload: p.Header(2)}.Bytes()
	}
	body := wire.Frame{Type: wire.FrameBody, Channel: 1, Payload: []byte("hi")}.Bytes()
	refusal := wire.Buffer(channelClose).Short(403).ShortString("ACCESS_REFUSED").Long(0)
	f.Add(uint32(0), slices.Concat(header(wire.Int(1)), body, wire.Frame{Type: wire.FrameMethod, Payload: refusal}.Bytes()))
	f.Add(uint32(1), slices.Concat(header(wire.Value{Type: '?'}), body))
	f.Add(uint32(1<<31), []byte{frameHeader, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, offer uint32, frames []byte) {
		const wanted = 1 << 17
		opening := append(wire.Buffer(tune).Short(0).Long(offer).Short(0), frameEnd)
		filter := &frameFilter{in: bufio.NewReader(bytes.NewReader(slices.Concat(opening, frames))), maxWanted: wanted, fail: func(err error) error { return err }}
		out, err := io.ReadAll(filter)
		frameMax := int(filter.frameMax.Load())
		if frameMax < minFrame || frameMax > wanted {
			t.Fatalf("an offer of %d gives %d", offer, frameMax)
		}
		for out = out[tuneSize:]; ; {
			sent, got := firstFrame(frames), firstFrame(out)
			if sent == nil || got == nil && err != nil {
				return
			}
			if got == nil || !bytes.Equal(got[:3], sent[:3]) || sent[0] != frameHeader && !bytes.Equal(got, sent) {
				t.Fatalf("%x became %x", sent, got)
			}
			if end := len(got) - 1; got[0] == frameHeader && got[end] == frameEnd && field.Readable(got[frameHead:end], frameMax) != nil {
				t.Fatalf("%x became %x, which cannot be read", sent, got)
			}
			frames, out = frames[len(sent):], out[len(got):]
		}
	})
}

// firstFrame returns nil if b does not start with a whole frame.
func firstFrame(b []byte) []byte {
	if len(b) <= frameHead || int64(binary.BigEndian.Uint32(b[3:])) >= int64(len(b)-frameHead) {
		return nil
	}
	return b[:frameHead+binary.BigEndian.Uint32(b[3:])+1]
}
