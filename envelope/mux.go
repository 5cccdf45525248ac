package envelope

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// ErrNoRoute is matched by the cause with which a [Mux] dead-letters a message
// that it has no handler for, such as one of an unknown type.
var ErrNoRoute = errors.New("envelope: no handler for this message")

// A Mux passes each message to one of several handlers. It takes the first of
// these that matches:
//
//  1. the message's Type
//  2. a header, in the order of registration
//  3. a routing key with no wildcard
//  4. a routing key pattern, in the order of registration
//  5. the fallback
//
// If none does, it dead-letters the message with [ErrNoRoute].
//
// The zero Mux is ready to use, and its methods are safe from any goroutine. Those
// that register a handler panic if it is nil, or if its route is already taken.
type Mux struct {
	mu       sync.RWMutex
	types    map[string]Handler
	headers  []headerRoute
	keys     map[string]Handler
	patterns []patternRoute
	fallback Handler
}

type headerRoute struct {
	name, value string
	handler     Handler
}

type patternRoute struct {
	words   []string
	handler Handler
}

// HandleType registers h for messages whose [Message.Type] is exactly name, which must not be empty.
func (m *Mux) HandleType(name string, h Handler) {
	m.register(fmt.Sprintf("HandleType(%q)", name), h, func() error {
		if name == "" {
			return errors.New("the type is empty; use HandleFallback for messages with no type")
		}
		return addRoute(&m.types, name, h)
	})
}

// HandleHeader registers h for messages whose header name has the given value.
// Values are compared as text, because producers differ in what they send: "2"
// matches a string, bytes or a number of any type, and "true" matches a bool too.
func (m *Mux) HandleHeader(name, value string, h Handler) {
	m.register(fmt.Sprintf("HandleHeader(%q, %q)", name, value), h, func() error {
		if name == "" {
			return errors.New("the header's name is empty")
		}
		if slices.ContainsFunc(m.headers, func(r headerRoute) bool { return r.name == name && r.value == value }) {
			return errRouteTaken
		}
		m.headers = append(m.headers, headerRoute{name, value, h})
		return nil
	})
}

// HandleRoutingKey registers h for messages whose [Envelope.RoutingKey] matches
// pattern, as on a topic exchange: dots separate words, the word "*" stands for
// one word, and "#" for zero or more.
//
// It panics for a pattern that can never be chosen, such as "order.*" after "order.#".
func (m *Mux) HandleRoutingKey(pattern string, h Handler) {
	m.register(fmt.Sprintf("HandleRoutingKey(%q)", pattern), h, func() error {
		words := topicWords(nil, pattern)
		if !slices.Contains(words, "*") && !slices.Contains(words, "#") {
			return addRoute(&m.keys, pattern, h)
		}
		for _, earlier := range m.patterns {
			if slices.Equal(earlier.words, words) {
				return errRouteTaken
			}
			if topicCovers(earlier.words, words) {
				return fmt.Errorf("%q already takes all its messages; register the narrower pattern first", strings.Join(earlier.words, "."))
			}
		}
		m.patterns = append(m.patterns, patternRoute{words, h})
		return nil
	})
}

// HandleFallback registers h for messages that match no other route.
func (m *Mux) HandleFallback(h Handler) {
	m.register("HandleFallback", h, func() error {
		if m.fallback != nil {
			return errRouteTaken
		}
		m.fallback = h
		return nil
	})
}

var errRouteTaken = errors.New("this route already has a handler; register it only once")

func (m *Mux) register(call string, h Handler, add func() error) {
	if h == nil {
		panic("envelope: Mux." + call + ": the handler is nil")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := add(); err != nil {
		panic("envelope: Mux." + call + ": " + err.Error())
	}
}

func addRoute(routes *map[string]Handler, name string, h Handler) error {
	if (*routes)[name] != nil {
		return errRouteTaken
	}
	if *routes == nil {
		*routes = map[string]Handler{}
	}
	(*routes)[name] = h
	return nil
}

// Serve is the [Handler] that passes e to the handler for its route. In Auto mode,
// which has no dead letters, it returns the error for a message that has none.
func (m *Mux) Serve(ctx context.Context, e *Envelope) error {
	h, err := m.route(e)
	if err != nil {
		return deadLetterOrReturn(e, err)
	}
	return h(ctx, e)
}

func (m *Mux) route(e *Envelope) (Handler, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if h := m.types[e.Type]; h != nil {
		return h, nil
	}
	for _, r := range m.headers {
		if text, ok := headerText(e.Headers[r.name]); ok && text == r.value {
			return r.handler, nil
		}
	}
	if h := m.keys[e.RoutingKey]; h != nil {
		return h, nil
	}
	if len(m.patterns) > 0 {
		key := topicWords(make([]string, 0, 16), e.RoutingKey)
		for _, r := range m.patterns {
			if topicMatches(r.words, key) {
				return r.handler, nil
			}
		}
	}
	if m.fallback != nil {
		return m.fallback, nil
	}
	return nil, m.noRoute(e)
}

// noRoute names what the message has in each field that m routes by.
func (m *Mux) noRoute(e *Envelope) error {
	var found []string
	if e.Type != "" {
		found = append(found, "unknown type "+quoteShort(e.Type))
	} else if len(m.types) > 0 {
		found = append(found, "no type")
	}
	for i, r := range m.headers {
		if slices.ContainsFunc(m.headers[:i], func(earlier headerRoute) bool { return earlier.name == r.name }) {
			continue
		}
		value := e.Headers[r.name]
		if text, ok := headerText(value); ok {
			found = append(found, fmt.Sprintf("header %q is %s", r.name, quoteShort(text)))
		} else if value != nil {
			found = append(found, fmt.Sprintf("header %q is a %T", r.name, value))
		} else {
			found = append(found, fmt.Sprintf("no header %q", r.name))
		}
	}
	if len(m.keys) > 0 || len(m.patterns) > 0 || len(found) == 0 {
		found = append(found, "routing key "+quoteShort(e.RoutingKey))
	}
	return fmt.Errorf("%w: %s; add a route or a fallback to the Mux", ErrNoRoute, strings.Join(found, ", "))
}

// quoteShort makes a sender's text safe to put in a log or a header.
func quoteShort(text string) string {
	const limit = 128
	if len(text) > limit {
		return strconv.Quote(text[:limit]) + "..."
	}
	return strconv.Quote(text)
}

// headerText returns a header that is text, a bool or a number, as text.
func headerText(v any) (string, bool) {
	if v == nil {
		return "", false
	}
	if text, ok := toString(v); ok {
		return text, true
	}
	if b, ok := v.(bool); ok {
		return strconv.FormatBool(b), true
	}
	if n, ok := toInt(v); ok {
		return strconv.FormatInt(n, 10), true
	}
	bits := 64
	if reflect.ValueOf(v).Kind() == reflect.Float32 {
		bits = 32 // or 1.1 would be 1.100000023841858
	}
	f, ok := toFloat(v)
	return strconv.FormatFloat(f, 'f', -1, bits), ok
}
