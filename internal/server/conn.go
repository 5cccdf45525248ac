package server

import (
	"bufio"
	"errors"
	"io"
	"net"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

const (
	handshakeTimeout = 10 * time.Second
	closeTimeout     = 500 * time.Millisecond // for a client to answer connection.close
	handshakeFrame   = 8192
)

// A conn is one client's connection. All but net is guarded by Server.mu.
type conn struct {
	server *Server
	net    net.Conn
	out    writer

	expect       wire.Method // the next step of the handshake; 0 once open
	capabilities wire.Table
	frameMax     int
	channelMax   uint16
	channels     map[uint16]*channel

	silence  time.Duration // how long the client may say nothing; 0 is forever
	watchdog *time.Timer
	closing  bool // only the goodbye is left
	dropped  bool
}

func newConn(s *Server, nc net.Conn) *conn {
	c := &conn{server: s, net: nc, expect: wire.ConnectionStart.Ok(), frameMax: handshakeFrame, channels: map[uint16]*channel{}}
	c.out = writer{conn: c, wake: make(chan struct{}, 1)}
	c.watchdog = s.after(handshakeTimeout, c.drop)
	return c
}

func (c *conn) read() {
	s := c.server
	defer s.do(c.drop)
	in := bufio.NewReaderSize(c.net, 32<<10)
	var greeting [len(wire.ProtocolHeader)]byte
	if _, err := io.ReadFull(in, greeting[:]); err != nil {
		return
	}
	more, limit := string(greeting[:]) == wire.ProtocolHeader, handshakeFrame
	s.do(func() {
		if more {
			c.start()
		} else {
			c.out.queue([]byte(wire.ProtocolHeader))
			c.leave()
		}
	})
	for more {
		f, err := wire.ReadFrame(in, limit)
		if err != nil && !errors.Is(err, wire.ErrMalformed) {
			return
		}
		s.do(func() {
			if err != nil { // there is no telling where the next frame starts
				c.fail(malformed(err), 0)
				c.leave()
			} else {
				c.handle(f)
			}
			more, limit = !c.out.last, c.frameMax
		})
	}
	_, _ = io.Copy(io.Discard, in) // until the client hangs up, or closeTimeout
}

func (c *conn) handle(f wire.Frame) {
	d := wire.NewDecoder(f.Payload)
	var m wire.Method
	if f.Type == wire.FrameMethod {
		m = d.Method()
	}
	if m == wire.BasicPublish {
		c.holdIfBlocked()
	}
	var problem *fault
	switch {
	case c.dropped:
	case f.Channel == 0 && m == wire.ConnectionClose:
		c.release()
		c.send(0, m.Ok().Begin())
		c.leave()
	case c.closing:
		if m == wire.ConnectionClose.Ok() {
			c.drop()
		}
	case c.out.bytes > abandoned:
		c.drop()
	case f.Type == wire.FrameMethod && len(f.Payload) < 4:
		problem = malformed(d.End())
	case f.Type == wire.FrameHeartbeat && f.Channel == 0:
	case f.Type == wire.FrameHeartbeat, f.Channel == 0 && f.Type != wire.FrameMethod:
		problem = faultf(unexpectedFrame, "type %d on channel %d", f.Type, f.Channel)
	case c.expect != 0 && (f.Channel != 0 || m != c.expect):
		problem = faultf(commandInvalid, "the handshake is not finished")
	case c.expect != 0:
		problem = c.handshake(d)
	case m == wire.ConnectionSecret:
		d.LongString() // RabbitMQ's internal users have no use for it either
		d.ShortString()
		if problem = malformed(d.End()); problem == nil {
			c.send(0, m.Ok().Begin())
		}
	case f.Channel == 0:
		problem = faultf(commandInvalid, "unexpected method on channel 0")
	default:
		problem = c.toChannel(f, m, d)
	}
	if problem != nil {
		c.fail(problem, m)
	}
	c.watch()
}

// watch gives the client its full time again, once the handshake is over.
func (c *conn) watch() {
	if c.expect == 0 && !c.closing {
		if c.watchdog.Stop(); c.silence > 0 {
			c.watchdog.Reset(c.silence)
		}
	}
}

// holdIfBlocked stops reading from a publisher, as a memory alarm does.
func (c *conn) holdIfBlocked() {
	s := c.server
	if !s.blocking || c.closing || c.expect != 0 {
		return
	}
	tell := c.capabilities.Get("connection.blocked").True()
	if tell {
		c.send(0, wire.ConnectionBlocked.Begin().ShortString("low on memory"))
	}
	c.watchdog.Stop() // its heartbeats are not being read
	for s.blocking && !c.dropped {
		s.changed.Wait()
	}
	if tell {
		c.send(0, wire.ConnectionUnblocked.Begin())
	}
}

func (c *conn) toChannel(f wire.Frame, m wire.Method, d *wire.Decoder) *fault {
	ch := c.channels[f.Channel]
	switch {
	case ch == nil && m == wire.ChannelClose.Ok(): // both sides closed at once
	case ch == nil && m != wire.ChannelOpen:
		return faultf(channelError, "expected 'channel.open'")
	case ch == nil && f.Channel > c.channelMax:
		return faultf(notAllowed, "channel %d is beyond the negotiated channel_max (%d)", f.Channel, c.channelMax)
	case ch == nil:
		c.channels[f.Channel] = newChannel(c, f.Channel)
		c.send(f.Channel, m.Ok().Begin().LongString(""))
	default:
		return ch.handle(f, m, d)
	}
	return nil
}

func (c *conn) send(channel uint16, method wire.Buffer) {
	c.out.queue(wire.Frame{Type: wire.FrameMethod, Channel: channel, Payload: method}.Bytes())
}

var frameEnd = []byte{wire.FrameEnd}

// sendContent shares body with the queue. Like RabbitMQ, it does not check that
// the headers still fit a frame.
func (c *conn) sendContent(channel uint16, method wire.Buffer, p *wire.Properties, body []byte) {
	c.send(channel, method)
	c.out.queue(wire.Frame{Type: wire.FrameHeader, Channel: channel, Payload: p.Header(len(body))}.Bytes())
	for len(body) > 0 {
		n := min(len(body), c.frameMax-wire.Overhead)
		c.out.queue(wire.Head(wire.FrameBody, channel, n), body[:n], frameEnd)
		body = body[n:]
	}
}

// resume lets deliveries go on after congestion.
func (c *conn) resume() {
	for _, ch := range c.channels {
		for _, sub := range ch.consumers {
			sub.queue.touch()
		}
	}
}

// fail closes the connection because of what method m asked for.
func (c *conn) fail(f *fault, m wire.Method) {
	if !c.closing {
		c.release()
		c.send(0, wire.ConnectionClose.Begin().Short(f.code).ShortString(f.text).Long(uint32(m)))
	}
}

// release gives up all that the connection holds, and starts its last moments.
func (c *conn) release() {
	if c.closing {
		return
	}
	c.closing = true
	c.watchdog.Reset(closeTimeout)
	for _, id := range sortedKeys(c.channels) {
		c.channels[id].release()
	}
	clear(c.channels)
	for _, q := range c.server.queues {
		if q.owner == c {
			q.remove()
		}
	}
}

// leave hangs up once what is queued has been sent.
func (c *conn) leave() {
	c.release()
	c.out.finish()
}

// drop hangs up now.
func (c *conn) drop() {
	c.leave()
	c.dropped, c.out.chunks = true, nil
	c.watchdog.Stop()
	delete(c.server.conns, c)
	_ = c.net.Close()
}
