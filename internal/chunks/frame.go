package chunks

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// A command is a frame that is being written, without its size.
type command []byte

func begin(key uint16) command {
	const version = 1
	return command{}.uint16(key).uint16(version)
}

// request leaves the correlation ID at 0, since a response is known by its key.
func request(key uint16) command { return begin(key).uint32(0) }

func (c command) uint16(n uint16) command { return binary.BigEndian.AppendUint16(c, n) }
func (c command) uint32(n uint32) command { return binary.BigEndian.AppendUint32(c, n) }
func (c command) uint64(n uint64) command { return binary.BigEndian.AppendUint64(c, n) }
func (c command) string(s string) command { return append(c.uint16(uint16(len(s))), s...) }
func (c command) key() uint16             { return binary.BigEndian.Uint16(c) }

func (c command) appendFrame(to []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(c))), c...)
}

var errMalformed = errors.New("the answer is not in the stream protocol; check the port")

// A frame is read as it arrives, so that the messages in it take no memory. After
// an error every read returns zero.
type frame struct {
	in   *bufio.Reader
	key  uint16
	left int64
	err  error
}

func nextFrame(in *bufio.Reader) *frame {
	f := &frame{in: in, left: 4}
	f.left = f.uint(4)
	f.key = uint16(f.uint(2))
	f.skip(2) // the version
	return f
}

// consume reports whether n more bytes may be read.
func (f *frame) consume(n int64) bool {
	if f.err == nil && n > f.left {
		f.err = errMalformed
	}
	f.left -= n
	return f.err == nil
}

func (f *frame) fill(p []byte) {
	if f.consume(int64(len(p))) {
		_, f.err = io.ReadFull(f.in, p)
	}
}

func (f *frame) skip(n int64) {
	if f.consume(n) {
		_, f.err = io.CopyN(io.Discard, f.in, n)
	}
}

// uint reads a number of that many bytes.
func (f *frame) uint(size int) int64 {
	var b [8]byte
	f.fill(b[8-size:])
	return int64(binary.BigEndian.Uint64(b[:]))
}

func (f *frame) string() string {
	b := make([]byte, f.uint(2))
	f.fill(b)
	return string(b)
}

// code reads the start of a response.
func (f *frame) code() error {
	f.skip(4) // the correlation ID
	if code := f.uint(2); code != codeOK {
		return responseError(code)
	}
	return nil
}

// chunk reads a delivery. An entry is a message, or a batch if its top bit is set. The
// next three bits are the batch's codec.
func (f *frame) chunk() (c Chunk) {
	const batchBit, codecBits = 0x80, 0x70
	f.skip(3) // subscription, format and type
	entries := f.uint(2)
	f.skip(20) // number of messages, time and epoch
	c.First = f.uint(8)
	f.skip(16) // checksum and sizes
	for c.Next = c.First; entries > 0 && f.err == nil; entries-- {
		head := f.uint(1)
		if head&batchBit == 0 {
			f.skip(head<<24 | f.uint(3))
			c.Next++
			continue
		}
		batch := Span{c.Next, c.Next + f.uint(2)}
		f.skip(4) // the size before compression
		f.skip(f.uint(4))
		if c.Next = batch.Next; head&codecBits != 0 {
			c.Compressed = append(c.Compressed, batch)
		}
	}
	return c
}
