package topology

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
)

const argMatch = "x-match"

// BindQueue makes the bindings of a queue.
func BindQueue(s *link.Session, queue string, bindings []Binding) error {
	return bind(s, queue, bindings, (*amqp.Channel).QueueBind)
}

// BindExchange makes the bindings that lead to an exchange.
func BindExchange(s *link.Session, exchange string, bindings []Binding) error {
	return bind(s, exchange, bindings, (*amqp.Channel).ExchangeBind)
}

type bindCall = func(ch *amqp.Channel, to, key, from string, noWait bool, args amqp.Table) error

// bind makes the bindings. If one is refused, it continues with those from other exchanges.
func bind(s *link.Session, to string, bindings []Binding, call bindCall) error {
	var errs []error
	for len(bindings) > 0 {
		todo := bindings // the function may run after WithRetry has returned
		err := s.WithRetry(func(ch *amqp.Channel) error {
			for i, b := range todo {
				if err := call(ch, to, b.Key, b.Exchange, false, b.Args); err != nil {
					return &bindError{to: to, from: b.Exchange, index: i, cause: ExplainDown(err)}
				}
			}
			return nil
		})
		errs = append(errs, err)
		var refused *bindError
		if !errors.As(err, &refused) || s.Lost() {
			break
		}
		bindings = slices.DeleteFunc(slices.Clone(todo[refused.index:]), func(b Binding) bool { return b.Exchange == refused.from })
	}
	return errors.Join(errs...)
}

type bindError struct {
	to, from string
	index    int
	cause    error
}

func (e *bindError) Unwrap() error { return e.cause }

func (e *bindError) Error() string {
	var advice string
	switch reply, _ := link.Reply(e.cause); {
	case !Missing(e.cause):
	case strings.HasPrefix(reply.Reason, "NOT_FOUND - no queue "):
		advice = `the queue was deleted just after it was declared, by another client or a short "expires"; try again: `
	default:
		advice = "declare the exchange first, with Conn.DeclareExchange: "
	}
	return fmt.Sprintf("bind %q to exchange %q: %s%v", e.to, e.from, advice, e.cause)
}

// CheckSources reports a binding whose exchange is missing, before anything is
// created for it. own is an exchange that the caller is about to declare.
func CheckSources(s *link.Session, to string, bindings []Binding, own string) error {
	checked := map[string]bool{own: true}
	for _, b := range bindings {
		if checked[b.Exchange] || !s.SafeInShortError(b.Exchange) {
			continue
		}
		checked[b.Exchange] = true
		if err := FindExchange(s, b.Exchange); Missing(err) {
			return &bindError{to: to, from: b.Exchange, cause: err}
		}
	}
	return nil
}

// WarnIgnoredHeaders logs the bindings to a headers exchange that name a header
// which the broker will not compare. Call it once the bindings are made.
func WarnIgnoredHeaders(s *link.Session, log *quiet.Logger, to string, bindings []Binding) {
	log = log.With("name", to)
	for _, b := range bindings {
		ignored, better := ignoredHeaders(b.Args)
		if len(ignored) > 0 && isHeadersExchange(s, b) {
			log.Warn(`a headers exchange ignores names that start with "x-", so this binding does not filter on them`,
				"exchange", b.Exchange, "ignored", strings.Join(ignored, ", "), "fix", "set x-match to "+better+", and remove the old binding")
		}
	}
}

// ignoredHeaders returns the names in args that a headers exchange would skip,
// and the x-match under which it would not.
func ignoredHeaders(args amqp.Table) (ignored []string, better string) {
	switch args[argMatch] {
	case nil, "all":
		better = "all-with-x"
	case "any":
		better = "any-with-x"
	default:
		return nil, ""
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(args)), func(name string) bool {
		return name == argMatch || !strings.HasPrefix(name, "x-")
	}), better
}

// isHeadersExchange reports whether the exchange of b, which exists, is a headers
// exchange. If the broker does not say, it assumes so when b has x-match.
func isHeadersExchange(s *link.Session, b Binding) bool {
	if s.SafeInLongError(b.Exchange) {
		err := s.WithRetry(func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(b.Exchange, amqp.ExchangeHeaders, true, false, false, false, nil)
		})
		if d, differs := parseDifference(err); err == nil || differs {
			return d.name != "type" // which the broker compares first
		}
	}
	return b.Args[argMatch] != nil
}
