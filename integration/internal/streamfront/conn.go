package streamfront

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A Conn is the client's end of a connection. A write never blocks: it serves the commands
// that it completes, and their responses wait in a buffer with no limit.
type Conn struct {
	front *Front
	node  int

	// Guarded by Front.mu.
	readable     sync.Cond
	in, out      bytes.Buffer // to the front, and to the client
	readDeadline time.Time
	readTimer    *time.Timer
	stalls       int
	closed       bool // by the client
	dropped      bool // by the front

	heartbeats    *time.Timer // nil if there are none
	heardAt       time.Time
	sent          bool // since the last heartbeat was due
	subscriptions []*subscription
	publishers    map[uint8]publisher
}

func newConn(f *Front, node int) *Conn {
	c := &Conn{front: f, node: node, publishers: map[uint8]publisher{}}
	c.readable.L = &f.mu
	return c
}

// Stall holds back all that either side sends, the end of the connection too, until resume is called.
func (c *Conn) Stall() (resume func()) {
	c.front.do(func() { c.stalls++ })
	return func() {
		c.front.do(func() {
			c.stalls--
			c.serveInput()
			c.readable.Broadcast()
		})
	}
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.front.mu.Lock()
	defer c.front.mu.Unlock()
	for ; ; c.readable.Wait() {
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case !c.readDeadline.IsZero() && !time.Now().Before(c.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case c.stalls > 0:
		case c.out.Len() > 0:
			return c.out.Read(p)
		case c.dropped:
			return 0, io.EOF
		}
	}
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (int, error) {
	c.front.mu.Lock()
	defer c.front.mu.Unlock()
	if c.closed || c.dropped && c.stalls == 0 {
		return 0, net.ErrClosed
	}
	c.in.Write(p)
	c.serveInput()
	return len(p), nil
}

// Close implements net.Conn. What a stall holds back still reaches the front afterwards.
func (c *Conn) Close() error {
	c.front.do(func() {
		c.closed = true
		stopTimer(c.readTimer)
		c.serveInput()
		c.readable.Broadcast()
	})
	return nil
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.front.do(func() {
		switch c.readDeadline = t; {
		case t.IsZero(), c.closed:
		case c.readTimer == nil:
			c.readTimer = time.AfterFunc(time.Until(t), func() { c.front.do(c.readable.Broadcast) })
		default:
			c.readTimer.Reset(time.Until(t))
		}
	})
	return nil
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

// LocalAddr implements net.Conn.
func (*Conn) LocalAddr() net.Addr { return &net.TCPAddr{} }

// RemoteAddr implements net.Conn.
func (*Conn) RemoteAddr() net.Addr { return &net.TCPAddr{Port: port} }

// serveInput serves each whole frame that has arrived.
func (c *Conn) serveInput() {
	if c.stalls > 0 {
		return
	}
	for !c.dropped && c.in.Len() >= 4 {
		size := 4 + int(binary.BigEndian.Uint32(c.in.Bytes()))
		if c.in.Len() < size {
			break
		}
		c.heardAt = time.Now()
		c.serve(c.in.Next(size)[4:])
	}
	if c.closed {
		c.drop()
	}
}

func (c *Conn) send(frame wire.Buffer) {
	c.out.Write(wire.Buffer{}.Long(uint32(len(frame))))
	c.out.Write(frame)
	c.sent = true
	c.readable.Broadcast()
}

// drop ends the connection at the front's end. The client can still read what was sent.
func (c *Conn) drop() {
	c.dropped = true
	stopTimer(c.heartbeats)
	c.front.conns = slices.DeleteFunc(c.front.conns, func(other *Conn) bool { return other == c })
	c.readable.Broadcast()
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
