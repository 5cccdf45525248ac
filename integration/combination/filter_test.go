package combination_test

import (
	"slices"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

// drawFilter gives the messages their values in runs, so that the broker can leave out whole chunks.
func drawFilter(p *plan, d dice) any {
	p.streamCfg.Filter.Values = pick(d, []string{"a"}, []string{"a"}, []string{"a", "b"}, []string{"a", "b"}, []string{"unused"})
	changes, value := pick(d, 10, 30, 100), ""
	for i, m := range p.messages {
		if i == 0 || d.percent(changes) {
			value = pick(d, "a", "a", "b", "c", "")
		}
		m.filterValue = value
	}
	return p.streamCfg.Filter.Values
}

// drawFilterValue sets a Value that differs from the header for some messages, which shows that it is used.
func drawFilterValue(p *plan, d dice) any {
	p.streamCfg.Filter.Value = func(e *envelope.Envelope) string { return e.Type }
	for _, m := range p.messages {
		if m.kind = m.filterValue; m.kind != "" && d.percent(10) {
			m.kind = "other"
		}
	}
	return nil
}

// forStream returns the key and the message to publish for m.
func (p *plan) forStream(m *message) (string, envelope.Message) {
	key, out := m.key, envelope.Message{ID: m.id, CorrelationID: m.key, Type: m.kind, Body: m.body}
	if keys := p.streamCfg.Options.BindingKeys; keys != nil {
		key = keys[stream.Partition(key, len(keys))]
	}
	if m.filterValue != "" {
		out.Headers = map[string]any{stream.FilterHeader: m.filterValue}
	}
	return key, out
}

func (p *plan) leavesOut(m *message) bool {
	filter, value := p.streamCfg.Filter, m.filterValue
	if filter.Value != nil {
		value = m.kind
	}
	return isFiltered(p) && !slices.Contains(filter.Values, value) && (value != "" || !filter.Unfiltered)
}

// checkPicked is rule 9: a message that the filter leaves out never reaches a handler.
// The position must still pass it, since rule 3 counts all messages beyond the position as not done.
func (w *world) checkPicked(m *message) {
	if w.leavesOut(m) {
		w.history.failf("rule 9: %s reaches a handler, though the filter leaves it out", m.id)
	}
}
