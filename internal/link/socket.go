package link

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const socketBuffer = 64 << 10

// A socket is what amqp091-go reads and writes. It differs from a net.Conn in
// three ways:
//
//   - It keeps its own read deadline, and closes when a read fails.
//     amqp091-go would first wait for a stuck write, which on a half-open link
//     lasts until TCP gives up.
//   - While corked it merges writes, where amqp091-go makes one system call for
//     each message or ack.
//   - It has no deadline methods, which spares amqp091-go a goroutine wake-up
//     for each frame it reads.
type socket struct {
	raw  net.Conn
	conn net.Conn // raw, or TLS over it
	in   *bufio.Reader

	silence atomic.Int64          // how long a read may wait; 0 is forever
	failure atomic.Pointer[error] // the first read or write error

	mu    sync.Mutex
	out   *bufio.Writer
	corks int
}

func newSocket(raw, conn net.Conn) *socket {
	s := &socket{raw: raw, conn: conn, out: bufio.NewWriterSize(conn, socketBuffer)}
	s.in = bufio.NewReaderSize(readerFunc(s.fill), socketBuffer)
	return s
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *socket) Read(p []byte) (int, error) { return s.in.Read(p) }

func (s *socket) fill(p []byte) (int, error) {
	s.arm()
	n, err := s.conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("no heartbeat from the broker for %v: %w", time.Duration(s.silence.Load()), err)
	}
	return n, s.check(err)
}

// expect makes reads fail after d without data, including one under way.
func (s *socket) expect(d time.Duration) {
	s.silence.Store(int64(d))
	s.arm()
}

func (s *socket) arm() {
	if d := s.silence.Load(); d > 0 {
		_ = s.conn.SetReadDeadline(time.Now().Add(time.Duration(d))) // fails only when closed, and then so does the read
	}
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.out.Write(p)
	if err == nil && s.corks == 0 {
		err = s.out.Flush()
	}
	return n, s.check(err)
}

func (s *socket) cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks++
}

// uncork always flushes, so that no writer waits for another's cork.
func (s *socket) uncork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	_ = s.check(s.out.Flush())
}

func (s *socket) check(err error) error {
	if err != nil {
		failure := err // a copy, so that only a failure allocates
		s.failure.CompareAndSwap(nil, &failure)
		_ = s.raw.Close()
	}
	return err
}

// Close skips TLS's closing alert, which can block; AMQP has its own goodbye.
func (s *socket) Close() error { return s.raw.Close() }

func (s *socket) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}
