package streamproto

import (
	"bufio"
	"bytes"
	"reflect"
	"testing"
)

// delivery is a chunk at offset 7: a message, 3 in a gzip batch, and 2 in a plain one.
func delivery() []byte {
	c := append(begin(KeyDeliver), 0, 0x50, 0).uint16(3).uint32(6).uint64(0).uint64(1).uint64(7).uint32(0).uint32(30).uint64(0)
	c = append(c.uint32(2), "hi"...)
	c = append(append(c, 0x90).uint16(3).uint32(99).uint32(1), 'z')
	c = append(append(c, 0x80).uint16(2).uint32(1).uint32(1), 'p')
	return c.appendFrame(nil)
}

// parse returns a chunk's offsets, and then the messages in each entry: negative if compressed.
func parse(data []byte) ([]int64, error) {
	f := &Frame{in: bufio.NewReader(bytes.NewReader(data))}
	f.next()
	h := f.ChunkHeader()
	got := []int64{h.First, h.Next}
	for range h.Entries {
		messages, compressed := f.SkipEntry()
		if compressed {
			messages = -messages
		}
		got = append(got, messages)
	}
	return got, f.err
}

func TestChunkOfMixedEntries(t *testing.T) {
	want := []int64{7, 13, 1, -3, 2}
	if got, err := parse(delivery()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestFrameThatIsCutShortIsAnError(t *testing.T) {
	for n := range len(delivery()) - 4 {
		if _, err := parse(delivery()[:n+4]); err == nil {
			t.Errorf("the link ended after %d bytes, with no error", n)
		}
		shorter := delivery()
		shorter[3] = byte(n)
		if _, err := parse(shorter); err == nil {
			t.Errorf("the size is %d, with no error", n)
		}
	}
}

func TestChunkTooLargeForAnIntIsAnError(t *testing.T) {
	data := append(begin(KeyDeliver), 0, 0x50, 0).uint16(0).uint32(0).uint64(0).uint64(1).uint64(7).uint32(0).uint32(1 << 31).uint64(0).appendFrame(nil)
	copy(data, "\xff\xff\xff\xff") // the frame is large enough for it
	if got, err := parse(data); err == nil {
		t.Errorf("got %v", got)
	}
}

func TestOnlyAStreamWithChunksAwaitsReplicas(t *testing.T) {
	for stats, want := range map[Stats]bool{
		{Committed: -1, Written: -1}: false,
		{Committed: -1, Written: 0}:  true,
		{Committed: -1, Written: 7}:  true,
		{Committed: 0, Written: 7}:   false,
		{Committed: 7, Written: -1}:  false,
	} {
		if got := stats.AwaitsReplicas(); got != want {
			t.Errorf("%+v: got %v", stats, got)
		}
	}
}
