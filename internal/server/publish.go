package server

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/ackq/ackq/internal/wire"
)

// A publication is a message that is arriving, frame by frame.
type publication struct {
	message
	mandatory bool
	hasHeader bool
	size      uint64
}

func (ch *channel) confirm(r *request) *amqpError {
	r.Flags(&r.noWait)
	if f := r.end(); f != nil {
		return f
	}
	ch.confirming = true
	return ch.reply(r, nil)
}

func (ch *channel) publish(r *request) *amqpError {
	r.Short()
	p := &publication{message: message{exchange: r.ShortString(), keys: []string{r.ShortString()}}}
	var immediate bool
	r.Flags(&p.mandatory, &immediate)
	if immediate {
		return amqpErrorf(notImplemented, "immediate=true")
	}
	ch.incoming = p
	return r.end()
}

// content takes the next frame of a publication. The body grows as it arrives, so a false size
// in the header allocates nothing.
func (ch *channel) content(f wire.Frame) *amqpError {
	p := ch.incoming
	switch {
	case !p.hasHeader && f.Type != wire.FrameHeader:
		return amqpErrorf(unexpectedFrame, "expected content header for class 60, got non content header frame instead")
	case !p.hasHeader:
		var err error
		if p.props, p.size, err = wire.ReadHeader(f.Payload); err != nil {
			return malformed(err)
		}
		if p.hasHeader = true; p.size > maxMessageSize {
			return amqpErrorf(preconditionFailed, "message size %d is larger than configured max size %d", p.size, maxMessageSize)
		}
	case f.Type != wire.FrameBody:
		return amqpErrorf(unexpectedFrame, "expected content body, got non content body frame instead")
	case uint64(len(p.body)+len(f.Payload)) > p.size:
		return amqpErrorf(frameError, "the body is longer than its header said")
	default:
		p.body = append(p.body, f.Payload...)
	}
	if uint64(len(p.body)) < p.size {
		return nil
	}
	ch.incoming = nil
	return ch.route(&p.message, p.mandatory)
}

func (ch *channel) route(m *message, mandatory bool) *amqpError {
	s := ch.server
	x, missing := s.exchange(m.exchange)
	if missing != nil && ch.acceptsUnroutable(m) {
		x, missing = &exchange{name: m.exchange}, nil
	}
	if f := cmp.Or(missing, checkProperties(&m.props), ch.addressRequest(&m.props)); f != nil {
		return f
	}
	if x.internal {
		return amqpErrorf(accessRefused, "cannot publish to internal %s", s.describe("exchange", x.name))
	}
	m.keys = slices.Concat(m.keys, ccKeys(m.props.Headers, "CC"), ccKeys(m.props.Headers, "BCC"))
	if m.props.Headers.Get("BCC").Present() {
		m.props.Headers = m.props.Headers.With("BCC", wire.Value{})
	}

	targets := s.route(x, m.keys, m.props.Headers)
	isReply := s.deliverReply(m)
	returned := len(targets) == 0 && !isReply && mandatory && !ch.acceptsUnroutable(m)
	if returned {
		back := wire.BasicReturn.Begin().Short(noRoute).ShortString("NO_ROUTE").ShortString(m.exchange).ShortString(m.keys[0])
		ch.conn.sendContent(ch.id, back, &m.props, m.body)
	}
	if slices.ContainsFunc(targets, func(q *queue) bool { return q.kind == stream }) {
		if _, ok := m.asStreamed(); !ok {
			return crashed()
		}
	}
	answer := wire.BasicAck
	for _, q := range targets {
		if s.nacking || !q.offer(m) {
			answer = wire.BasicNack
		}
	}
	if answer == wire.BasicAck && !returned {
		ch.reportPublished(x, m)
	}
	if ch.confirming {
		ch.published++
		ch.send(answer.Begin().LongLong(ch.published).Flag(false))
	}
	return nil
}

func checkProperties(p *wire.Properties) *amqpError {
	if p.UserID != "" && p.UserID != User {
		return amqpErrorf(preconditionFailed, "user_id property set to '%s' but authenticated user was '%s'", p.UserID, User)
	}
	if p.Expiration != "" {
		problem := "no_integer"
		if ms, err := strconv.ParseInt(p.Expiration, 10, 64); err == nil {
			problem = checkInt(wire.Int(ms), 0, maxTTL, "value_too_large")
		}
		if problem != "" {
			return amqpErrorf(preconditionFailed, "invalid expiration '%s': %s", p.Expiration, problem)
		}
	}
	for _, name := range []string{"CC", "BCC"} {
		if v := p.Headers.Get(name); v.Present() && v.Type != 'A' {
			return amqpErrorf(preconditionFailed, "invalid message: {unacceptable_type_in_header,%q,%s}", name, v.TypeName())
		}
	}
	return nil
}

// ccKeys returns the routing keys in a CC or BCC header.
func ccKeys(h wire.Table, name string) (keys []string) {
	for _, item := range h.Get(name).Table() {
		if key, ok := item.Text(); ok {
			keys = append(keys, key)
		}
	}
	return keys
}
