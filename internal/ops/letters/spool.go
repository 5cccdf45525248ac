package letters

import (
	"fmt"
	"io"
	"os"
	"sync"
)

// spoolMemory is how much a Spool holds before it needs a file.
const spoolMemory = 2 << 20

// A Spool keeps what is written to it: the newest part in memory, and the rest in a temporary
// file that has no name. It is safe for concurrent use. The zero value is empty.
type Spool struct {
	mu     sync.RWMutex
	file   *os.File
	inFile int64
	tail   []byte
	closed bool
}

// Size returns how many bytes were written.
func (s *Spool) Size() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.inFile + int64(len(s.tail))
}

// Write implements io.Writer.
func (s *Spool) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, os.ErrClosed
	} else if len(s.tail)+len(p) <= spoolMemory {
		s.tail = append(s.tail, p...)
		return len(p), nil
	}
	err := s.store(s.tail)
	if err == nil {
		s.tail = s.tail[:0]
		err = s.store(p)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; so many letters need a temporary file, so point TMPDIR at a writable directory with room", err)
	}
	return len(p), nil
}

func (s *Spool) store(p []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "ackq-letters-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // so that a crash leaves nothing behind; Windows refuses
	}
	if _, err = s.file.WriteAt(p, s.inFile); err == nil {
		s.inFile += int64(len(p))
	}
	return err
}

// ReadAt implements io.ReaderAt.
func (s *Spool) ReadAt(p []byte, offset int64) (n int, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return 0, os.ErrClosed
	} else if offset < s.inFile {
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.inFile-offset)], offset); err != nil {
			return n, err
		}
	}
	if start := offset + int64(n) - s.inFile; 0 <= start && start < int64(len(s.tail)) {
		n += copy(p[n:], s.tail[start:])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Close frees the memory and the file.
func (s *Spool) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	s.file, s.tail, s.closed = nil, nil, true
}

// A cursor reads parts of a Spool. It reads ahead, which suits rising offsets.
type cursor struct {
	spool  *Spool
	ahead  int
	start  int64
	buffer []byte
}

// at returns n bytes, which are valid until the next call.
func (c *cursor) at(offset int64, n int) ([]byte, error) {
	if offset < c.start || offset+int64(n) > c.start+int64(len(c.buffer)) {
		size := max(n, c.ahead)
		if cap(c.buffer) < size {
			c.buffer = make([]byte, size)
		}
		read, err := c.spool.ReadAt(c.buffer[:size], offset)
		if c.start, c.buffer = offset, c.buffer[:read]; read < n {
			return nil, err
		}
	}
	return c.buffer[offset-c.start:][:n], nil
}
