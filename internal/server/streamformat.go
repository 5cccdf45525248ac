package server

import (
	"cmp"
	"strings"

	"github.com/ackq/ackq/internal/wire"
)

// asStreamed returns m as it comes out of a stream, which stores it as AMQP 1.0.
// It reports false if it left out a header that RabbitMQ fails to convert.
func (m *message) asStreamed() (_ *message, ok bool) {
	p := m.props
	p.Headers, ok = nil, true
	if p.DeliveryMode != 2 {
		p.DeliveryMode = 1
	}
	for _, d := range m.deaths { // the stream restores the expiration that dead-lettering removed
		p.Expiration = cmp.Or(p.Expiration, d.expiration)
	}
	for _, f := range m.props.Headers {
		switch {
		case f.Name == "x-exchange", f.Name == "x-routing-key": // where RabbitMQ keeps the real ones
			continue
		case f.Name == "x-basic-type":
			text, _ := f.Text()
			p.Type = cmp.Or(p.Type, text[:min(len(text), 255)])
			continue
		case f.Name == "x-cc":
			f.Name = "CC"
		case (f.Type == 'A' || f.Type == 'F') && f.Name != "CC" && !strings.HasPrefix(f.Name, "x-"):
			continue
		}
		if v, converted := streamedValue(f.Value); converted {
			p.Headers = append(p.Headers, wire.Field{Name: f.Name, Value: v})
		} else {
			ok = false
		}
	}
	return &message{exchange: m.exchange, keys: m.keys[:1], props: p, body: m.body}, ok
}

// streamedValue turns bytes into strings at any depth, and reports false for a
// decimal. The depth is bounded by the size of a frame.
func streamedValue(v wire.Value) (_ wire.Value, ok bool) {
	switch v.Type {
	case 'D':
		return v, false
	case 'x':
		v.Type = 'S'
	case 'A', 'F':
		fields := v.Table()
		items := make([]wire.Value, len(fields))
		for i := range fields {
			if items[i], ok = streamedValue(fields[i].Value); !ok {
				return v, false
			}
			fields[i].Value = items[i]
		}
		if v.Type == 'A' {
			return wire.Array(items...), true
		}
		return fields.Value(), true
	}
	return v, true
}
