package chunks

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"
)

// The commands of the stream protocol that are used here.
const (
	keySubscribe    = 0x07
	keyDeliver      = 0x08
	keyUnsubscribe  = 0x0c
	keyProperties   = 0x11
	keyMechanisms   = 0x12
	keyAuthenticate = 0x13
	keyTune         = 0x14
	keyOpen         = 0x15
	keyClose        = 0x16
	keyPartitions   = 0x19
	keyStats        = 0x1c

	response = 0x8000 // added to the key of the request
)

// A responseError is a response code other than codeOK.
type responseError uint16

const codeOK = 1

// ErrNoStream means that the stream does not exist.
const ErrNoStream responseError = 0x02

const errNoReplica responseError = 0x06

func (r responseError) Error() string {
	switch r {
	case ErrNoStream:
		return "there is no such stream; check the URL's vhost"
	case errNoReplica:
		return "the node has no running replica of the stream; list every node in the URL"
	case 0x08, 0x0b:
		return "the login was refused; check the user and the password"
	case 0x0c:
		return "the vhost was refused; check that the user has permissions in it"
	case 0x10:
		return "access was refused; give the user read permission on the stream"
	}
	return fmt.Sprintf("refused with code %d", uint16(r))
}

// A conn is one connection. It has no heartbeats, and so needs no goroutine.
type conn struct {
	socket  net.Conn
	in      *bufio.Reader
	timeout time.Duration
	close   func()
}

func newConn(ctx context.Context, socket net.Conn, config *tls.Config, timeout time.Duration) *conn {
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	c := &conn{socket: socket, timeout: timeout, close: func() { stop(); _ = socket.Close() }}
	if config != nil {
		c.socket = tls.Client(socket, config)
	}
	c.in = bufio.NewReader(c)
	return c
}

// Read implements io.Reader, with a timeout for each read.
func (c *conn) Read(p []byte) (int, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(c.timeout))
	return c.socket.Read(p)
}

func (c *conn) send(commands ...command) error {
	var out []byte
	for _, cmd := range commands {
		out = cmd.appendFrame(out)
	}
	_ = c.socket.SetDeadline(time.Now().Add(c.timeout)) // a TLS handshake reads too
	_, err := c.socket.Write(out)
	return err
}

// await passes frames to visit, which may be nil, up to and including the one with this key.
func (c *conn) await(key uint16, visit func(*frame)) error {
	for {
		f := nextFrame(c.in)
		if f.err == nil && f.key == keyClose {
			return fmt.Errorf("the broker closed the connection: %w", net.ErrClosed)
		}
		if f.err == nil && visit != nil {
			visit(f)
		}
		if f.skip(f.left); f.err != nil || f.key == key {
			return f.err
		}
	}
}

// result awaits the response to a request, and lets rest, which may be nil, read what follows its code.
func (c *conn) result(key uint16, rest func(*frame)) error {
	var refused error
	err := c.await(key+response, func(f *frame) {
		if f.key != key+response {
			return
		}
		if refused = f.code(); refused == nil && rest != nil {
			rest(f)
		}
	})
	return cmp.Or(err, refused)
}

func (c *conn) call(cmd command, rest func(*frame)) error {
	if err := c.send(cmd); err != nil {
		return err
	}
	return c.result(cmd.key(), rest)
}

func (c *conn) open(user, password, vhost string) error {
	login := "\x00" + user + "\x00" + password
	for _, cmd := range []command{
		request(keyProperties).uint32(2).string("product").string("ackq").string("connection_name").string("ackq (inspector)"),
		request(keyMechanisms),
		append(request(keyAuthenticate).string("PLAIN").uint32(uint32(len(login))), login...),
	} {
		if err := c.call(cmd, nil); err != nil {
			return err
		}
	}
	var frameMax uint32
	if err := c.await(keyTune, func(f *frame) { frameMax = uint32(f.uint(4)) }); err != nil {
		return err
	}
	if err := c.send(begin(keyTune + response).uint32(frameMax).uint32(0)); err != nil {
		return err
	}
	return c.call(request(keyOpen).string(vhost), nil)
}

// read subscribes and unsubscribes at once. The broker sends what it has, up to the credit, before
// it reads the next command. So read needs no timeout to know that no more chunks are coming.
func (c *conn) read(stream string, from Start, credit uint16) (read []Chunk, err error) {
	const id = 0 // of the subscription
	subscribe := append(request(keySubscribe), id).string(stream).uint16(from.kind)
	if from.kind == startOffset || from.kind == startTime {
		subscribe = subscribe.uint64(uint64(from.at))
	}
	if err := c.send(subscribe.uint16(credit).uint32(0), append(request(keyUnsubscribe), id)); err != nil {
		return nil, err
	}
	var refused error
	err = c.await(keyUnsubscribe+response, func(f *frame) {
		switch f.key {
		case keySubscribe + response:
			refused = f.code()
		case keyDeliver:
			read = append(read, f.chunk())
		}
	})
	return read, cmp.Or(err, refused)
}

func (c *conn) firstOffset(stream string) (offset int64, err error) {
	offset = -1
	err = c.call(request(keyStats).string(stream), func(f *frame) {
		for n := f.uint(4); n > 0 && f.err == nil; n-- {
			if name, value := f.string(), f.uint(8); name == "first_chunk_id" {
				offset = value
			}
		}
	})
	return offset, err
}

func (c *conn) partitions(name string) (streams []string, err error) {
	err = c.call(request(keyPartitions).string(name), func(f *frame) {
		for n := f.uint(4); n > 0 && f.err == nil; n-- {
			streams = append(streams, f.string())
		}
	})
	return streams, err
}
