package chunks

import (
	"cmp"

	"github.com/ackq/ackq/internal/streamproto"
)

// readChunks subscribes and unsubscribes at once. The broker sends what it has, up to the credit, before
// it reads the next command. So it needs no timeout to know that no more chunks are coming.
func readChunks(c *streamproto.Conn, stream string, from streamproto.Start, credit uint16) (read []Chunk, err error) {
	const id = 0
	if err := c.Send(streamproto.Subscribe(id, stream, from, credit, streamproto.Filter{}), streamproto.Unsubscribe(id)); err != nil {
		return nil, err
	}
	var refused error
	err = c.Await(streamproto.KeyUnsubscribe+streamproto.Response, func(f *streamproto.Frame) {
		switch f.Key {
		case streamproto.KeySubscribe + streamproto.Response:
			refused = f.Refusal()
		case streamproto.KeyDeliver:
			read = append(read, readLayout(f))
		}
	})
	return read, cmp.Or(err, refused)
}

// readLayout reads a delivery, and keeps none of its messages.
func readLayout(f *streamproto.Frame) Chunk {
	h := f.ChunkHeader()
	c := Chunk{Span: Span{h.First, h.First}}
	for range h.Entries {
		messages, compressed := f.SkipEntry()
		if c.Next += messages; compressed {
			c.Compressed = append(c.Compressed, Span{c.Next - messages, c.Next})
		}
	}
	return c
}
