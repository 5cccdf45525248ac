package letters

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/dlx"
)

// maxSearched is how much of a compressed or converted body a Filter searches.
const maxSearched = 1 << 20

// Reasons are those that a letter can have.
func Reasons() []string {
	return []string{string(dlx.Failed), string(dlx.Rejected), string(dlx.Expired), string(dlx.MaxLength), string(dlx.DeliveryLimit), string(dlx.Unknown)}
}

// A Filter selects the letters that match all of its fields that are set.
type Filter struct {
	Cause  string // the ID of a Cause
	Reason string

	// A letter must have one of these exactly. Of a Ref, its start is enough.
	Types, IDs, RoutingKeys, Refs []string

	// Headers each have the form NAME, or NAME=VALUE. A letter must have them all.
	Headers []string

	// Error and Body must be contained in those of a letter. Case matters.
	// Error can also be the whole Pattern of its Cause.
	Error, Body string

	// A letter must have failed between these. One with no time matches neither.
	After, Before time.Time
}

func (f *Filter) matchesTime(failedAt time.Time) bool {
	if failedAt.IsZero() {
		return f.After.IsZero() && f.Before.IsZero()
	}
	return (f.After.IsZero() || failedAt.After(f.After)) && (f.Before.IsZero() || failedAt.Before(f.Before))
}

func (f *Filter) matchesRef(ref Ref) bool {
	if f.Refs == nil {
		return true
	}
	text := ref.String()
	return slices.ContainsFunc(f.Refs, func(start string) bool { return strings.HasPrefix(text, start) })
}

func (f *Filter) needsFields() bool {
	return f.Reason != "" || f.Types != nil || f.IDs != nil || f.RoutingKeys != nil || f.Headers != nil || f.Error != ""
}

func (f *Filter) matchesFields(all fields) bool {
	s, _, _ := all.nextSearched()
	return (f.Reason == "" || f.Reason == string(s.reason)) && isOneOf(s.kind, f.Types) && isOneOf(s.id, f.IDs) && isOneOf(s.key, f.RoutingKeys) &&
		f.matchesError(s.error) && !slices.ContainsFunc(f.Headers, func(want string) bool { return !s.hasHeader(want) })
}

func (f *Filter) matchesError(text []byte) bool {
	if contains(text, f.Error) {
		return true
	}
	// A pattern that is neither masked, cut nor joined is a part of its error.
	return (strings.Contains(f.Error, masked) || strings.Contains(f.Error, "...")) && pattern(string(text)) == f.Error
}

func (s *searched) hasHeader(want string) bool {
	name, value, hasValue := strings.Cut(want, "=")
	for h := range s.eachHeader() {
		if string(h.name) == name {
			return !hasValue || string(h.text) == value
		}
	}
	return false
}

func isOneOf(field []byte, values []string) bool {
	return values == nil || slices.ContainsFunc(values, func(v string) bool { return v == string(field) })
}

func contains(field []byte, text string) bool {
	return text == "" || bytes.Contains(field, []byte(text))
}

// searchedBody returns what Filter.Body is looked for in, and whether that differs from the body.
func searchedBody(l *dlx.Letter) (_ []byte, differs bool) {
	decoded, differs := Decoded(&l.Message)
	if differs {
		decoded = decoded[:min(len(decoded), maxSearched)]
	}
	return decoded, differs
}

// A matcher applies a Selection, but for its Limit, during one pass over the queue.
type matcher struct {
	filter  Filter
	inSet   func(Ref) bool // nil without a Set
	encoder encoder
	ref     Ref // of the latest letter
}

func newMatcher(sel Selection) *matcher {
	m := &matcher{filter: sel.Filter}
	if sel.Set != nil {
		m.inSet = sel.Set.matcher()
	}
	return m
}

func (m *matcher) matches(l *dlx.Letter) bool {
	var all fields
	f := &m.filter
	if all, m.ref = m.encoder.encode(l); !f.matchesTime(l.FailedAt) || !f.matchesRef(m.ref) || !f.matchesFields(all) {
		return false
	} else if f.Cause != "" && CauseOf(l).ID() != f.Cause {
		return false
	} else if f.Body != "" {
		if body, _ := searchedBody(l); !contains(body, f.Body) {
			return false
		}
	}
	return m.inSet == nil || m.inSet(m.ref)
}
