package streamproto

import (
	"bytes"
	"encoding/binary"
	"math"
	"net"
	"runtime/metrics"
	"slices"
	"testing"
	"time"
)

// A recording is a connection that gives fixed bytes, and takes any.
type recording struct {
	net.Conn
	in *bytes.Reader
}

func (r recording) Read(p []byte) (int, error)     { return r.in.Read(p) }
func (recording) Write(p []byte) (int, error)      { return len(p), nil }
func (recording) SetReadDeadline(time.Time) error  { return nil }
func (recording) SetWriteDeadline(time.Time) error { return nil }

func replay(data []byte) *Conn { return newConn(recording{in: bytes.NewReader(data)}, time.Minute) }

// FuzzFrames checks that each frame is read from its own bytes alone, and that no length or count in it takes memory.
func FuzzFrames(f *testing.F) {
	ok := func(key Key) Command { return request(key + Response).uint16(uint16(codeOK)) }
	f.Add(slices.Concat(delivery(), Heartbeat().appendFrame(nil), delivery()))
	for _, first := range []uint64{math.MaxInt64, math.MaxUint64} {
		f.Add(bytes.Replace(delivery(), Command{}.uint64(7), Command{}.uint64(first), 1))
	}
	f.Add([]byte("\x00\x00\xe3\x11\x00\x16\x00\x01\x01\x01\x00\x00r<\xf7\x00")) // a close that ends before its long reason
	for _, c := range []Command{
		begin(KeyConfirm).uint8(1).uint32(2).uint64(7).uint64(8),
		begin(KeyConfirm).uint8(1).uint32(1 << 24).uint64(7),
		begin(KeyPublishError).uint8(1).uint32(1).uint64(7).uint16(2),
		ok(KeyStats).uint32(2).string("first_chunk_id").uint64(3).string("committed_chunk_id").uint64(math.MaxUint64),
		ok(keyPartitions).uint32(2).string("s-0").string("s-1"),
		request(keyMetadata + Response).uint32(1).uint16(0).string("host").uint32(5552).uint32(1).string("s").uint16(uint16(codeOK)).uint16(0).uint32(1).uint16(0),
		request(keyClose).uint16(1).string("bye"),
	} {
		f.Add(Heartbeat().appendFrame(c.appendFrame(nil)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before := allocated()
		c := replay(data)
		for rest := data; ; {
			frame, err := c.Next()
			if err != nil {
				break
			}
			size := 4 + int(binary.BigEndian.Uint32(rest))
			if size < 8 || frame.Key != Command(rest[4:]).key() {
				t.Fatalf("%x is read as a frame with the key %#x", rest, frame.Key)
			}
			size = min(size, len(rest))
			checkFrame(t, frame, rest[8:size])
			rest = rest[size:]
		}
		if streams, err := replay(data).Partitions("s"); err == nil {
			written := Command{}.uint32(uint32(len(streams)))
			for _, name := range streams {
				written = written.string(name)
			}
			if !bytes.Contains(data, written) {
				t.Errorf("the partitions are %q", streams)
			}
		}
		if m, err := replay(data).Members("s"); err == nil && (2*len(m.Replicas) > len(data) || slices.Contains(m.Replicas, "")) {
			t.Errorf("the members are %q", m)
		}
		if n := allocated() - before; n > 2<<20+64*uint64(len(data)) {
			t.Errorf("%d bytes took %d", len(data), n)
		}
	})
}

func checkFrame(t *testing.T, f *Frame, payload []byte) {
	switch f.Key {
	case KeyDeliver:
		h := f.ChunkHeader()
		if h.First < 0 || h.Next < h.First || h.Size < 0 || f.err == nil && int64(h.Size) > f.left {
			t.Errorf("the chunk is %+v", h)
		}
		for i := 0; i < h.Entries && f.err == nil; i++ {
			if f.SkipEntry(); f.err == nil && 4*i > len(payload) {
				t.Fatalf("%d bytes have %d entries", len(payload), i)
			}
		}
	case KeyConfirm:
		publisher, sequences := f.Confirms(nil)
		written := Command{}.uint8(publisher).uint32(uint32(len(sequences)))
		for _, n := range sequences {
			written = written.uint64(n)
		}
		if f.err == nil && !bytes.HasPrefix(payload, written) {
			t.Errorf("%x confirms %d", payload, sequences)
		}
	case KeyPublishError:
		if err := f.PublishError(); err == nil || err.Error() == "" {
			t.Errorf("%x gives no reason", payload)
		}
	case KeyStats + Response:
		if f.Refusal() != nil {
			return
		}
		s := f.Stats()
		for name, n := range map[string]int64{"first_chunk_id": s.First, "committed_chunk_id": s.Committed, "last_chunk_id": s.Written} {
			if f.err == nil && n != -1 && !bytes.Contains(payload, Command{}.string(name).uint64(uint64(n))) {
				t.Errorf("%x is read as %+v", payload, s)
			}
		}
	}
}

// allocated returns how many bytes the process has allocated. It lags by the small objects of the moment.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
