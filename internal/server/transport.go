package server

import (
	"bufio"
	"bytes"
	"net"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

const (
	// Deliveries stop while a client has this much unread.
	pauseDeliveryBytes = 128 << 10

	// A client with this much unread is dropped: it sends requests and reads no replies.
	maxUnsentBytes = 4 * maxMessageSize

	// As in RabbitMQ, a client that reads nothing for this long is dropped.
	sendTimeout = 30 * time.Second

	// maxUnread is twice what an ackq publisher keeps in flight.
	maxUnread = 128 << 20
)

// A writer sends what is queued for one connection, and its heartbeats.
type writer struct {
	conn *conn
	wake chan struct{}

	// Guarded by Server.mu.
	chunks    [][]byte
	bytes     int // queued or being written
	heartbeat time.Duration
	closing   bool // nothing follows what is queued
}

func (w *writer) queue(chunks ...[]byte) {
	if w.closing {
		return
	}
	for _, chunk := range chunks {
		w.chunks = append(w.chunks, chunk)
		w.bytes += len(chunk)
	}
	w.signal()
}

func (w *writer) finish() {
	w.closing = true
	w.signal()
}

func (w *writer) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *writer) run() {
	c := w.conn
	out := bufio.NewWriterSize(timeoutConn{c.net}, 32<<10)
	for written := 0; ; {
		var chunks [][]byte
		var interval time.Duration
		var last bool
		c.server.do(func() {
			if w.bytes -= written; w.bytes+written >= pauseDeliveryBytes {
				c.resume()
			}
			chunks, w.chunks, interval, last = w.chunks, nil, w.heartbeat, w.closing
		})
		written = 0
		for _, chunk := range chunks {
			written += len(chunk)
			_, _ = out.Write(chunk) // Flush reports it
		}
		if out.Flush() != nil {
			c.server.do(c.drop)
			return
		}
		if last {
			// Close only the write side. A full close with unread input resets the connection, and the
			// last frames are lost.
			if tcp, ok := c.net.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
			return
		}
		if written == 0 && !w.waitForData(interval) {
			_, _ = out.Write(wire.Frame{Type: wire.FrameHeartbeat}.Bytes())
		}
	}
}

type timeoutConn struct{ net.Conn }

func (c timeoutConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(sendTimeout)) // fails only when closed, and then so does the write
	return c.Conn.Write(p)
}

// waitForData waits for more to write, and reports false if a heartbeat is due first.
func (w *writer) waitForData(interval time.Duration) bool {
	var due <-chan time.Time
	if interval > 0 {
		t := time.NewTimer(interval)
		defer t.Stop()
		due = t.C
	}
	select {
	case <-w.wake:
		return true
	case <-due:
		return false
	}
}

// A bufferedConn buffers all that the other end of a net.Pipe writes, so that a client's write
// never blocks. amqp091-go writes with locks held, and a goroutine that waits for a lock would
// stop the clock of testing/synctest.
type bufferedConn struct {
	net.Conn
	mu   sync.Mutex
	more sync.Cond
	buf  bytes.Buffer
	err  error
}

func (c *bufferedConn) fill() {
	chunk := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = c.Conn.Read(chunk)
		c.mu.Lock()
		if c.buf.Write(chunk[:n]); c.buf.Len() > maxUnread {
			c.buf, err = bytes.Buffer{}, net.ErrClosed
			_ = c.Close()
		}
		c.err = err
		c.more.Signal()
		c.mu.Unlock()
	}
}

func (c *bufferedConn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.buf.Len() == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.more.Wait()
	}
	return c.buf.Read(p)
}
