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
	name         string      // as the client gave it
	capabilities wire.Table
	frameMax     int
	channelMax   uint16
	channels     map[uint16]*channel

	heartbeatTimeout time.Duration // how long the client may send nothing; 0 is no limit
	timeoutTimer     *time.Timer
	closing          bool // only the close handshake is left
	dropped          bool
}

func newConn(s *Server, nc net.Conn) *conn {
	c := &conn{server: s, net: nc, expect: wire.ConnectionStart.Ok(), frameMax: handshakeFrame, channels: map[uint16]*channel{}}
	c.out = writer{conn: c, wake: make(chan struct{}, 1)}
	c.timeoutTimer = s.after(handshakeTimeout, c.drop)
	return c
}

func (c *conn) read() {
	s := c.server
	defer s.do(c.drop)
	in := bufio.NewReaderSize(c.net, 32<<10)
	var header [len(wire.ProtocolHeader)]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return
	}
	more, limit := string(header[:]) == wire.ProtocolHeader, handshakeFrame
	s.do(func() {
		if more {
			c.start()
		} else {
			c.out.queue([]byte(wire.ProtocolHeader))
			c.closeAfterFlush()
		}
	})
	for more {
		f, err := wire.ReadFrame(in, limit)
		if err != nil && !errors.Is(err, wire.ErrMalformed) {
			return
		}
		s.do(func() {
			if err != nil { // the start of the next frame is unknown
				c.fail(malformed(err), 0)
				c.closeAfterFlush()
			} else {
				c.handle(f)
			}
			more, limit = !c.out.closing, c.frameMax
		})
	}
	_, _ = io.Copy(io.Discard, in) // until the client closes, or closeTimeout
}

func (c *conn) handle(f wire.Frame) {
	d := wire.NewDecoder(f.Payload)
	var m wire.Method
	if f.Type == wire.FrameMethod {
		m = d.Method()
	}
	if m == wire.BasicPublish {
		c.waitWhileBlocked()
	}
	var problem *amqpError
	switch {
	case c.dropped:
	case f.Channel == 0 && m == wire.ConnectionClose:
		c.release()
		c.send(0, m.Ok().Begin())
		c.closeAfterFlush()
	case c.closing:
		if m == wire.ConnectionClose.Ok() {
			c.drop()
		}
	case c.out.bytes > maxUnsentBytes:
		c.drop()
	case f.Type == wire.FrameMethod && len(f.Payload) < 4:
		problem = malformed(d.End())
	case f.Type == wire.FrameHeartbeat && f.Channel == 0:
	case f.Type == wire.FrameHeartbeat, f.Channel == 0 && f.Type != wire.FrameMethod:
		problem = amqpErrorf(unexpectedFrame, "type %d on channel %d", f.Type, f.Channel)
	case c.expect != 0 && (f.Channel != 0 || m != c.expect):
		problem = amqpErrorf(commandInvalid, "the handshake is not finished")
	case c.expect != 0:
		problem = c.handshake(d)
	case m == wire.ConnectionSecret:
		d.LongString() // RabbitMQ's internal users ignore the secret too
		d.ShortString()
		if problem = malformed(d.End()); problem == nil {
			c.send(0, m.Ok().Begin())
		}
	case f.Channel == 0:
		problem = amqpErrorf(commandInvalid, "unexpected method on channel 0")
	default:
		problem = c.toChannel(f, m, d)
	}
	if problem != nil {
		c.fail(problem, m)
	}
	c.resetHeartbeatTimeout()
}

// resetHeartbeatTimeout restarts the heartbeat timeout, once the handshake is over.
func (c *conn) resetHeartbeatTimeout() {
	if c.expect == 0 && !c.closing {
		if c.timeoutTimer.Stop(); c.heartbeatTimeout > 0 {
			c.timeoutTimer.Reset(c.heartbeatTimeout)
		}
	}
}

// waitWhileBlocked stops reading from a publisher, as a memory alarm does.
func (c *conn) waitWhileBlocked() {
	s := c.server
	if !s.blocking || c.closing || c.expect != 0 {
		return
	}
	notify := c.capabilities.Get("connection.blocked").True()
	if notify {
		c.send(0, wire.ConnectionBlocked.Begin().ShortString("low on memory"))
	}
	c.timeoutTimer.Stop() // its heartbeats are not being read
	for s.blocking && !c.dropped {
		s.changed.Wait()
	}
	if notify {
		c.send(0, wire.ConnectionUnblocked.Begin())
	}
}

func (c *conn) toChannel(f wire.Frame, m wire.Method, d *wire.Decoder) *amqpError {
	ch := c.channels[f.Channel]
	switch {
	case ch == nil && m == wire.ChannelClose.Ok(): // both sides closed at once
	case ch == nil && m != wire.ChannelOpen:
		return amqpErrorf(channelError, "expected 'channel.open'")
	case ch == nil && f.Channel > c.channelMax:
		return amqpErrorf(notAllowed, "channel %d is beyond the negotiated channel_max (%d)", f.Channel, c.channelMax)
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
			sub.queue.markDirty()
		}
	}
}

// fail closes the connection because of what method m asked for.
func (c *conn) fail(f *amqpError, m wire.Method) {
	if !c.closing {
		c.release()
		c.send(0, wire.ConnectionClose.Begin().Short(f.code).ShortString(f.text).Long(uint32(m)))
	}
}

// release closes the connection's channels, deletes its exclusive queues, and starts the close timeout.
func (c *conn) release() {
	if c.closing {
		return
	}
	c.closing = true
	c.timeoutTimer.Reset(closeTimeout)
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

// closeAfterFlush closes the connection once the queued data has been sent.
func (c *conn) closeAfterFlush() {
	c.release()
	c.out.finish()
}

// drop closes the connection now.
func (c *conn) drop() {
	c.closeAfterFlush()
	c.dropped, c.out.chunks = true, nil
	c.timeoutTimer.Stop()
	delete(c.server.conns, c)
	_ = c.net.Close()
}
