package streamproto

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxWrite is how many bytes must get through within one timeout.
const maxWrite = 256 << 10

// ErrMoved means that the broker has ended a subscription or a publisher.
var ErrMoved = errors.New("the stream was deleted, or its leader or replica has changed")

// ErrSilent means that the broker has sent or taken nothing for a whole timeout.
var ErrSilent = errors.New("the broker does not answer; check the network, or when publishing, the broker for a disk alarm")

// A Conn is one connection. One goroutine at a time may read from it, and any may write.
type Conn struct {
	// Advertised is the host:port by which the cluster knows this node.
	Advertised string

	// FrameMax is the largest frame that the broker takes, or 0 for no limit.
	FrameMax int

	socket   timedSocket
	frame    Frame
	close    func()
	isOpen   atomic.Bool
	writing  sync.Mutex
	commands []byte // reused by Send
}

// A timedSocket has a timeout for each read and each write.
type timedSocket struct {
	net.Conn
	timeout  time.Duration
	received atomic.Int64
}

func (s *timedSocket) Read(p []byte) (int, error) {
	_ = s.SetReadDeadline(time.Now().Add(s.timeout))
	n, err := s.Conn.Read(p)
	s.received.Add(int64(n))
	return n, explainIO(err)
}

func (s *timedSocket) write(p []byte) error {
	for part := range slices.Chunk(p, maxWrite) {
		_ = s.SetWriteDeadline(time.Now().Add(s.timeout))
		if _, err := s.Write(part); err != nil {
			return explainIO(err)
		}
	}
	return nil
}

func explainIO(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return ErrSilent
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the connection was closed: %w", err)
	}
	return err
}

func newConn(socket net.Conn, timeout time.Duration) *Conn {
	c := &Conn{socket: timedSocket{Conn: socket, timeout: timeout}}
	c.frame.in = bufio.NewReaderSize(&c.socket, 32<<10)
	return c
}

// Close closes the socket, which ends any read or write. It may be called again.
func (c *Conn) Close() { c.close() }

// sayGoodbye keeps a warning out of the broker's log, if that takes no wait.
func (c *Conn) sayGoodbye() {
	if c.isOpen.Swap(false) && c.writing.TryLock() {
		defer c.writing.Unlock()
		_ = c.socket.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
		_, _ = c.socket.Write(request(keyClose).uint16(uint16(codeOK)).string("OK").appendFrame(nil))
	}
}

// Received returns how many bytes have arrived so far.
func (c *Conn) Received() int64 { return c.socket.received.Load() }

// SetTimeout replaces Options.Timeout. No read or write may be under way.
func (c *Conn) SetTimeout(d time.Duration) { c.socket.timeout = d }

// Send writes the commands together.
func (c *Conn) Send(commands ...Command) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.commands = c.commands[:0]
	for _, cmd := range commands {
		c.commands = cmd.appendFrame(c.commands)
	}
	return c.socket.write(c.commands)
}

// Publish writes a Batch.
func (c *Conn) Publish(b *Batch) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.socket.write(b.frames)
}

// Next returns the next frame, which is good until the call after. It returns
// an error in place of a frame that ends the connection, a subscription or a publisher.
func (c *Conn) Next() (*Frame, error) {
	f := &c.frame
	switch f.next(); {
	case f.err != nil:
		return nil, f.err
	case f.Key == keyClose:
		f.skip(6) // the correlation ID and a code
		return nil, fmt.Errorf("the broker closed the connection: %.1000q", f.string())
	case f.Key == keyMetadataUpdate:
		return nil, ErrMoved
	}
	return f, nil
}

// Await passes frames to visit up to and including the one with this key.
func (c *Conn) Await(key Key, visit func(*Frame)) error {
	for began := time.Now(); ; {
		f, err := c.Next()
		switch {
		case err != nil:
			return err
		case f.Key == keyHeartbeat && time.Since(began) > c.socket.timeout:
			return ErrSilent
		}
		if visit(f); f.err != nil || f.Key == key {
			return f.err
		}
	}
}

// Call sends a request and waits for its response. rest may be nil, or read what follows the code.
func (c *Conn) Call(cmd Command, rest func(*Frame)) error {
	if err := c.Send(cmd); err != nil {
		return err
	}
	var refused error
	err := c.Await(cmd.key()+Response, func(f *Frame) {
		if f.Key != cmd.key()+Response {
			return
		}
		if refused = f.Refusal(); refused == nil && rest != nil {
			rest(f)
		}
	})
	return cmp.Or(err, refused)
}

// Partitions returns the streams of a super stream, in order.
func (c *Conn) Partitions(name string) (streams []string, err error) {
	err = c.Call(request(keyPartitions).string(name), func(f *Frame) {
		for n := f.uint(4); n > 0 && f.err == nil; n-- {
			streams = append(streams, f.string())
		}
	})
	return streams, err
}
