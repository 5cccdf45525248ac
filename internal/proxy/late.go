package proxy

import (
	"bytes"
	"encoding/binary"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// DelayChannelClose delays the close of the first channel that received messages. The client gets the
// confirmation at once, and the broker gets the close after d. A busy quorum queue requeues
// messages late in the same way. It applies to each plain link accepted from now on.
func (p *Proxy) DelayChannelClose(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeDelay = d
}

// A lateCloser delays one close on its link.
type lateCloser struct {
	link  *link
	delay time.Duration

	mu      sync.Mutex
	frames  splitter
	channel uint16 // the first channel that received messages, or 0
	closed  bool   // the broker has confirmed its close
}

func newLateCloser(l *link, delay time.Duration) *lateCloser {
	if delay == 0 {
		return nil
	}
	return &lateCloser{link: l, delay: delay, frames: splitter{}}
}

// filter returns what to forward in place of data. c may be nil.
func (c *lateCloser) filter(dir Direction, data []byte) []byte {
	if c == nil {
		return data
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.frames.each(dir, data, func(frame []byte) []byte {
		if c.closed || frame[0] != wire.FrameMethod {
			return frame
		}
		channel := binary.BigEndian.Uint16(frame[1:])
		switch method := wire.NewDecoder(frame[frameHead:]).Method(); {
		case c.channel == 0 && (method == wire.BasicDeliver || method == wire.BasicGet.Ok()):
			c.channel = channel
		case channel != c.channel:
		case dir == ToBroker && method == wire.ChannelClose:
			c.delayClose(bytes.Clone(frame))
			return nil
		case dir == ToClient && method == wire.ChannelClose.Ok():
			c.closed = true
			return nil
		}
		return frame
	})
}

func (c *lateCloser) delayClose(frame []byte) {
	l, ok := c.link, wire.Frame{Type: wire.FrameMethod, Channel: c.channel, Payload: wire.ChannelClose.Ok().Begin()}
	spawn(&l.readers, func() {
		l.push(l.toClient, chunk{data: ok.Bytes()})
		l.sleep(c.delay)
		l.push(l.toBroker, chunk{data: frame})
	})
}
