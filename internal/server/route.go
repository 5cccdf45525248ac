package server

import (
	"slices"
	"strings"

	"github.com/ackq/ackq/internal/wire"
)

// route returns the queues that x leads to, each once.
func (s *Server) route(x *exchange, keys []string, hdrs wire.Table) []*queue {
	var queues []*queue
	add := func(q *queue) {
		if q != nil && !slices.Contains(queues, q) {
			queues = append(queues, q)
		}
	}
	visit := []*exchange{x}
	follow := func(next *exchange) {
		if next != nil && !slices.Contains(visit, next) {
			visit = append(visit, next)
		}
	}
	for i := 0; i < len(visit); i++ {
		x, matched := visit[i], false
		if x.name == "" {
			for _, key := range keys {
				add(s.queues[key])
			}
		}
		for _, b := range x.bindings {
			if x.matches(b, keys, hdrs) {
				matched = true
				add(b.queue)
				follow(b.exchange)
			}
		}
		if matched {
			continue
		}
		if alternate, ok := s.alternate(x); ok {
			follow(s.exchanges[alternate])
		}
	}
	return queues
}

func (x *exchange) matches(b binding, keys []string, hdrs wire.Table) bool {
	switch x.kind {
	case direct:
		return slices.Contains(keys, b.key)
	case topic:
		return slices.ContainsFunc(keys, func(key string) bool { return matchTopic(words(b.key), words(key)) })
	case headers:
		return matchHeaders(b.args, hdrs)
	}
	return true
}

func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

// matchTopic backs up only to the latest #, so no pattern takes exponential time.
func matchTopic(pattern, key []string) bool {
	p, k, hash, resume := 0, 0, -1, 0
	for k < len(key) {
		switch {
		case p < len(pattern) && pattern[p] == "#":
			hash, resume = p, k
			p++
		case p < len(pattern) && (pattern[p] == "*" || pattern[p] == key[k]):
			p, k = p+1, k+1
		case hash >= 0:
			resume++
			p, k = hash+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(word string) bool { return word != "#" })
}

func checkMatch(args wire.Table) *amqpError {
	const expected = "expected all, any, all-with-x, or any-with-x"
	v := args.Get("x-match")
	switch mode, ok := v.Text(); {
	case !v.Present(), mode == "all", mode == "any", mode == "all-with-x", mode == "any-with-x":
		return nil
	case ok:
		return amqpErrorf(preconditionFailed, "Invalid x-match field value <<%q>>; %s", mode, expected)
	}
	return amqpErrorf(preconditionFailed, "Invalid x-match field type %s; expected longstr", v.TypeName())
}

func matchHeaders(args, hdrs wire.Table) bool {
	mode, _ := args.Get("x-match").Text()
	mode, withX := strings.CutSuffix(mode, "-with-x")
	for _, want := range args {
		if want.Name == "x-match" || !withX && strings.HasPrefix(want.Name, "x-") {
			continue
		}
		got := hdrs.Get(want.Name)
		if same := got.Equal(want.Value) || want.Type == 'V' && got.Present(); same == (mode == "any") {
			return same
		}
	}
	return mode != "any"
}
