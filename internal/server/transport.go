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
	congested = 128 << 10

	// A client with this much unread is asking for replies and reading none.
	abandoned = 4 * maxMessageSize

	// So is one that takes nothing for this long, as for RabbitMQ.
	sendTimeout = 30 * time.Second

	// maxUnread is twice what an ackq publisher keeps in flight.
	maxUnread = 128 << 20
)

// A writer sends what is queued for one connection, and its heartbeats.
type writer struct {
	conn *conn
	wake chan struct{}

	// Guarded by Server.mu.
	chunks [][]byte
	bytes  int // queued or being written
	beat   time.Duration
	last   bool // nothing follows what is queued
}

func (w *writer) queue(chunks ...[]byte) {
	if w.last {
		return
	}
	for _, chunk := range chunks {
		w.chunks = append(w.chunks, chunk)
		w.bytes += len(chunk)
	}
	w.signal()
}

func (w *writer) finish() {
	w.last = true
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
	out := bufio.NewWriterSize(impatient{c.net}, 32<<10)
	for written := 0; ; {
		var chunks [][]byte
		var beat time.Duration
		var last bool
		c.server.do(func() {
			if w.bytes -= written; w.bytes+written >= congested {
				c.resume()
			}
			chunks, w.chunks, beat, last = w.chunks, nil, w.beat, w.last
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
			// Only this half, or unread input would reset the link and lose the goodbye.
			if tcp, ok := c.net.(*net.TCPConn); ok {
				_ = tcp.CloseWrite()
			}
			return
		}
		if written == 0 && !w.idle(beat) {
			_, _ = out.Write(wire.Frame{Type: wire.FrameHeartbeat}.Bytes())
		}
	}
}

type impatient struct{ net.Conn }

func (c impatient) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(sendTimeout)) // fails only when closed, and then so does the write
	return c.Conn.Write(p)
}

// idle waits for more to write, and reports false if a heartbeat is due first.
func (w *writer) idle(beat time.Duration) bool {
	var due <-chan time.Time
	if beat > 0 {
		t := time.NewTimer(beat)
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

// An eagerConn takes all that the other end of a net.Pipe writes, so that a
// client's write never blocks. amqp091-go writes with locks held, and a goroutine
// that waits for a lock would stop the clock of testing/synctest.
type eagerConn struct {
	net.Conn
	mu   sync.Mutex
	more sync.Cond
	buf  bytes.Buffer
	err  error
}

func (c *eagerConn) fill() {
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

func (c *eagerConn) Read(p []byte) (int, error) {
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
