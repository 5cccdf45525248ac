package streamproto

import (
	"bufio"
	"errors"
	"io"
)

var errMalformed = errors.New("the answer is not in the stream protocol; check the port, and whether it needs TLS")

// A Frame is read as it arrives, so that what is not needed takes no memory. After
// an error every read returns zero.
type Frame struct {
	Key Key

	in   *bufio.Reader
	left int64
	err  error
}

// next skips the rest of f, and reads the start of the frame after it.
func (f *Frame) next() {
	f.skip(f.left)
	f.left = 4
	f.left = f.uint(4)
	f.Key = Key(f.uint(2))
	if version := f.uint(2); f.err == nil && version != 1 {
		f.err = errMalformed
	}
}

// Err returns the first error in reading f.
func (f *Frame) Err() error { return f.err }

// consume reports whether n more bytes may be read.
func (f *Frame) consume(n int64) bool {
	if f.err == nil && n > f.left {
		f.err = errMalformed
	}
	f.left -= n
	return f.err == nil
}

// Fill reads len(p) bytes.
func (f *Frame) Fill(p []byte) {
	if f.consume(int64(len(p))) {
		_, f.err = io.ReadFull(f.in, p)
	}
}

func (f *Frame) skip(n int64) {
	if f.consume(n) {
		_, f.err = f.in.Discard(int(n))
	}
}

// uint reads a number of that many bytes.
func (f *Frame) uint(size int) (n int64) {
	if !f.consume(int64(size)) {
		return 0
	}
	var b []byte
	if b, f.err = f.in.Peek(size); f.err != nil {
		return 0
	}
	for _, digit := range b {
		n = n<<8 | int64(digit)
	}
	_, _ = f.in.Discard(size) // Peek has buffered them
	return n
}

func (f *Frame) string() string {
	b := make([]byte, f.uint(2))
	if f.Fill(b); f.err != nil {
		return ""
	}
	return string(b)
}

// Refusal reads the start of a response, and returns its Code unless that says OK.
func (f *Frame) Refusal() error {
	f.skip(4) // the correlation ID
	if code := Code(f.uint(2)); f.err == nil && code != codeOK {
		return code
	}
	return f.err
}

// Stats are the first offsets of three chunks, or -1. Any of them may hold stored positions.
type Stats struct {
	First     int64 // the oldest that the stream has kept
	Committed int64 // the newest that can be read
	Written   int64 // the newest that this node has, replicated or not
}

// AwaitsReplicas reports that the stream has chunks, but none can be read. So it is
// after a restart, until the leader has heard from most replicas.
func (s Stats) AwaitsReplicas() bool { return s.Committed < 0 && s.Written >= 0 }

// Stats reads the rest of the response to AskStats.
func (f *Frame) Stats() Stats {
	s := Stats{-1, -1, -1}
	for n := f.uint(4); n > 0 && f.err == nil; n-- {
		switch name, value := f.string(), f.uint(8); name {
		case "first_chunk_id":
			s.First = value
		case "committed_chunk_id":
			s.Committed = value
		case "last_chunk_id":
			s.Written = value
		}
	}
	return s
}
