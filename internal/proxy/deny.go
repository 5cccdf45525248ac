package proxy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/ackq/ackq/internal/wire"
)

// A Request is a declare, bind, delete or consume that a client has sent.
type Request struct {
	Kind, Name string // "queue" or "exchange", and which one
	Passive    bool
	Consume    bool
}

// A Denial is the error with which the broker closes a channel.
type Denial struct {
	Code uint16
	Text string
}

// Deny makes the broker seem to refuse each Request for which rule returns a
// Denial. The broker never sees the Request, and does close the channel. It
// applies to the plain links accepted from now on.
func (p *Proxy) Deny(rule func(Request) *Denial) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rule = rule
}

// DenyPassive refuses a passive declare of each queue or exchange for which denied
// is true, as RabbitMQ does from 4.2.6 on to a user who lacks the permission.
func (p *Proxy) DenyPassive(denied func(name string) bool) {
	p.Deny(func(r Request) *Denial {
		if !r.Passive || !denied(r.Name) {
			return nil
		}
		return &Denial{403, fmt.Sprintf("ACCESS_REFUSED - configure access to %s '%s' in vhost '/' refused for user 'guest'", r.Kind, r.Name)}
	})
}

// DenyNodeDown answers for each queue for which down is true as RabbitMQ does for
// a classic queue whose node is down.
func (p *Proxy) DenyNodeDown(down func(queue string) bool) {
	p.Deny(func(r Request) *Denial {
		if r.Kind != "queue" || !down(r.Name) {
			return nil
		}
		return &Denial{404, fmt.Sprintf("NOT_FOUND - home node 'rabbit@b' of durable queue '%s' in vhost '/' is down or inaccessible", r.Name)}
	})
}

// A denier replaces a Request with one that every broker refuses. It then replaces the
// broker's error with the Denial.
type denier struct {
	rule func(Request) *Denial

	mu      sync.Mutex
	frames  splitter
	pending map[uint16]wire.Buffer
}

func newDenier(rule func(Request) *Denial) *denier {
	if rule == nil {
		return nil
	}
	return &denier{rule: rule, frames: splitter{}, pending: map[uint16]wire.Buffer{}}
}

// filter returns what to forward in place of data. d may be nil.
func (d *denier) filter(dir Direction, data []byte) (out []byte) {
	if d == nil {
		return bytes.Clone(data)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.frames.each(dir, data, d.swap)
}

func (d *denier) swap(frame []byte) []byte {
	if frame[0] != wire.FrameMethod {
		return frame
	}
	f := wire.Frame{Type: wire.FrameMethod, Channel: binary.BigEndian.Uint16(frame[1:])}
	args := wire.NewDecoder(frame[frameHead:])
	method := args.Method()
	if f.Payload = d.pending[f.Channel]; f.Payload != nil && method == wire.ChannelClose {
		delete(d.pending, f.Channel)
		return f.Bytes()
	}
	r, ok := readRequest(method, args)
	if !ok {
		return frame
	}
	denial := d.rule(r)
	if denial == nil {
		return frame
	}
	d.pending[f.Channel] = wire.ChannelClose.Begin().Short(denial.Code).ShortString(denial.Text).Long(uint32(method))
	f.Payload = wire.QueueDeclare.Begin().Short(0).ShortString("proxy.denied").Flag(true).Table(nil) // passive, and missing
	return f.Bytes()
}

func readRequest(method wire.Method, args *wire.Decoder) (r Request, ok bool) {
	args.Short()
	r = Request{Kind: "queue", Name: args.ShortString()}
	switch method {
	case wire.QueueDeclare:
		args.Flags(&r.Passive)
	case wire.ExchangeDeclare:
		r.Kind = "exchange"
		args.ShortString()
		args.Flags(&r.Passive)
	case wire.BasicConsume:
		r.Consume = true
	case wire.QueueBind, wire.QueueDelete, wire.BasicGet:
	default:
		return r, false
	}
	return r, true
}
