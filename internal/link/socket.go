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

const (
	socketBuffer = 64 << 10

	// tlsAlert starts a TLS listener's answer to plain AMQP, and no AMQP frame.
	tlsAlert = 0x15
)

var errTLSPort = errors.New("the port speaks TLS; use amqps:// or the broker's plain port")

// A socket is what amqp091-go reads and writes. It differs from a net.Conn in
// four ways:
//
//   - It closes when a read fails or nothing has been read for too long. amqp091-go
//     would first wait for a blocked write, which on a half-open connection lasts
//     until TCP times out. A read deadline is not enough: amqp091-go's reader can
//     be blocked too, and a tunnelled net.Conn may have no deadlines.
//   - While corked it merges writes, where amqp091-go makes one system call for
//     each message or ack.
//   - It has no deadline methods, which saves amqp091-go a goroutine wake-up for each frame it reads.
//   - It replaces the headers that amqp091-go cannot read. See frameFilter.
type socket struct {
	raw      net.Conn
	conn     net.Conn // raw, or TLS over it
	in       *bufio.Reader
	filter   *frameFilter // set by open
	received bool         // the reader has received its first byte

	watchdog atomic.Pointer[watchdog]
	failure  atomic.Pointer[error] // the first read or write error

	mu    sync.Mutex
	out   *bufio.Writer
	corks int
}

type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
}

func newSocket(raw, conn net.Conn) *socket {
	s := &socket{raw: raw, conn: conn, out: bufio.NewWriterSize(conn, socketBuffer)}
	s.in = bufio.NewReaderSize(readerFunc(s.fill), socketBuffer)
	return s
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *socket) Read(p []byte) (int, error) {
	if s.filter == nil {
		return s.in.Read(p)
	}
	return s.filter.Read(p)
}

func (s *socket) fill(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	if !s.received && n > 0 {
		if s.received = true; p[0] == tlsAlert {
			n, err = 0, errTLSPort
		}
	}
	if w := s.watchdog.Load(); w != nil && err == nil {
		w.timer.Reset(w.timeout)
	}
	return n, s.closeOnError(err)
}

// setIdleTimeout makes the socket fail after d without data. Zero means no timeout.
func (s *socket) setIdleTimeout(d time.Duration) {
	if d > 0 {
		s.watchdog.Store(&watchdog{timeout: d, timer: time.AfterFunc(d, func() {
			_ = s.closeOnError(fmt.Errorf("no heartbeat from the broker for %v: %w", d, os.ErrDeadlineExceeded))
		})})
	}
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.filter != nil {
		p = s.filter.outgoing(p)
	}
	n, err := s.out.Write(p)
	if err == nil && s.corks == 0 {
		err = s.out.Flush()
	}
	return n, s.closeOnError(err)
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
	_ = s.closeOnError(s.out.Flush())
}

func (s *socket) closeOnError(err error) error {
	if err != nil {
		failure := err // a copy, so that only a failure allocates
		s.failure.CompareAndSwap(nil, &failure)
		_ = s.Close()
	}
	return err
}

// Close skips TLS's closing alert, which can block. AMQP has its own closing handshake.
func (s *socket) Close() error {
	if w := s.watchdog.Load(); w != nil {
		w.timer.Stop()
	}
	return s.raw.Close()
}

func (s *socket) err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}
