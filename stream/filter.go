package stream

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/field"
)

// FilterHeader is "x-stream-filter-value", the header that gives a message its value for a [Filter]:
// a string of up to 255 bytes. RabbitMQ indexes it, with or without a Transport in the publisher.
const FilterHeader = amqp10.FilterHeader

const maxFilterValues = 1000

// A Filter picks the messages that a Reader gets. The broker leaves out most of the
// others, and the Reader the rest. The position passes them. The zero value picks all.
type Filter struct {
	// Values are those of the messages to read, up to 1,000.
	Values []string

	// Unfiltered also picks the messages that have no value.
	Unfiltered bool

	// Value returns a message's value, or "" if it has none. The default reads [FilterHeader].
	// Set it for messages from RabbitMQ's stream clients, which do not store the value that they
	// give the broker. It must not keep the Envelope or give a verdict.
	Value func(*envelope.Envelope) string
}

var errNoFilterValues = errors.New("the broker has picked messages by filter values that are not in their header " + FilterHeader +
	" or known to Config.Filter.Value; set that to find the value as their publisher does")

func (f *Filter) check(t Transport) error {
	switch {
	case len(f.Values) == 0 && (f.Unfiltered || f.Value != nil):
		return errors.New("Config.Filter has no Values, so it would pick every message; list some, or remove it")
	case len(f.Values) > 0 && t == nil:
		return errors.New("Config.Filter needs a Config.Transport; see package native")
	case len(f.Values) > maxFilterValues:
		return fmt.Errorf("Config.Filter has %d Values; use up to %d", len(f.Values), maxFilterValues)
	case slices.ContainsFunc(f.Values, func(v string) bool { return v == "" || len(v) > field.MaxName }):
		return fmt.Errorf("Config.Filter.Values must each have 1 to %d bytes; for messages with no value, set Unfiltered", field.MaxName)
	}
	return nil
}

// A matcher applies a Reader's Filter. It is nil if that picks all.
type matcher struct {
	Filter
	r      *Reader
	picked map[string]bool
}

func newMatcher(r *Reader) *matcher {
	if len(r.cfg.Filter.Values) == 0 {
		return nil
	}
	m := &matcher{Filter: r.cfg.Filter, r: r, picked: map[string]bool{"": r.cfg.Filter.Unfiltered}}
	m.Values = slices.Clone(m.Values)
	for _, value := range m.Values {
		m.picked[value] = true
	}
	return m
}

// match reports whether d is picked, and whether it has a value. One whose value cannot be found out is picked.
func (m *matcher) match(d *delivery) (picked, hasValue bool) {
	if field.Unreadable(d.raw.Headers) != nil {
		return true, true
	}
	value := field.Text(d.raw.Headers[FilterHeader])
	if m.Value != nil {
		defer func() {
			if r := recover(); r != nil {
				m.r.log.Error("Config.Filter.Value panicked, so the message is handled", "id", d.raw.MessageId, "error", fmt.Sprint(r))
				picked, hasValue = true, true
			}
		}()
		e := new(envelope.Envelope)
		d.Open(e)
		value = m.Value(e)
	}
	return m.picked[value], value != ""
}
