package native

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
)

func plain(messages ...string) (entries []byte) {
	for _, m := range messages {
		entries = append(binary.BigEndian.AppendUint32(entries, uint32(len(m))), m...)
	}
	return entries
}

func batch(codec byte, messages uint16, data []byte) []byte {
	head := binary.BigEndian.AppendUint16([]byte{0x80 | codec<<4}, messages)
	return append(binary.BigEndian.AppendUint32(head, 1), plain(string(data))...)
}

func zipped(r io.Reader) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.Copy(w, r)
	_ = w.Close()
	return out.Bytes()
}

func read(entries []byte, from int64) (got []string) {
	c := chunk{span: chunks.Span{First: 10}, buffer: entries}
	for m := range c.Messages(from) {
		got = append(got, fmt.Sprintf("%d:%s:%v", m.Offset, m.Stored, m.Err != nil))
	}
	return got
}

func TestEachMessageOfABatchThatCannotBeReadIsReported(t *testing.T) {
	good := zipped(bytes.NewReader(plain("b", "c")))
	for name, bad := range map[string][]byte{
		"an unknown codec": batch(7, 2, good),
		"the wrong codec":  batch(codecZstd, 2, good),
		"cut short":        batch(codecGzip, 2, good[:len(good)-9]),
		"too few messages": batch(codecNone, 2, plain("b")),
	} {
		entries := bytes.Join([][]byte{plain("a"), batch(codecGzip, 2, good), bad, plain("f")}, nil)
		if got, want := fmt.Sprint(read(entries, 12)), "[12:c:false 13::true 14::true 15:f:false]"; got != want || countMessages(entries) != 6 {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestBatchThatUnpacksToTooMuchIsRefused(t *testing.T) {
	mebibyte := zipped(bytes.NewReader(make([]byte, 1<<20)))
	e, _, _ := nextEntry(batch(codecGzip, 1, bytes.Repeat(mebibyte, 10_000)))
	if _, err := unpack(e, 2<<20); err == nil || !strings.Contains(err.Error(), "over 2 MiB; publish smaller batches") {
		t.Errorf("got %v", err)
	}
}

func TestChunkOverTheLimitIsRefusedBeforeItIsRead(t *testing.T) {
	err := new(subscription).receiveChunk(nil, streamproto.ChunkHeader{First: 7, Size: maxChunk + 1<<20})
	if err == nil || !strings.Contains(err.Error(), "offset 7 has 1025 MiB, over the limit of 1024 MiB; read this stream without a Transport") {
		t.Errorf("got %v", err)
	}
}

func FuzzChunk(f *testing.F) {
	f.Add(append(plain("a", ""), batch(codecNone, 2, plain("b", "c"))...))
	for codec := range byte(5) {
		f.Add(batch(codec, 1, zipped(bytes.NewReader(plain("a")))))
	}
	f.Fuzz(func(t *testing.T, entries []byte) {
		if n := countMessages(entries); n >= 0 && int64(len(read(entries, 0))) != n {
			t.Errorf("it has %d messages, and gave %d", n, len(read(entries, 0)))
		}
	})
}
