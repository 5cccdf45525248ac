package server

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/wire"
)

// Exchange types.
const (
	direct  = "direct"
	fanout  = "fanout"
	topic   = "topic"
	headers = "headers"
)

const argAlternate = "alternate-exchange"

var errDefaultExchange = amqpErrorf(accessRefused, "operation not permitted on the default exchange")

type exchange struct {
	name, kind                    string
	durable, autoDelete, internal bool
	args                          wire.Table
	bindings                      []binding
}

// A binding leads to a queue or to an exchange.
type binding struct {
	queue    *queue
	exchange *exchange
	key      string
	args     wire.Table
}

func (b binding) equal(other binding) bool {
	return b.queue == other.queue && b.exchange == other.exchange && b.key == other.key && len(b.args) == len(other.args) &&
		!slices.ContainsFunc(b.args, func(f wire.Field) bool { return !f.Equal(other.args.Get(f.Name)) })
}

func (s *Server) exchange(name string) (*exchange, *amqpError) {
	if x := s.exchanges[name]; x != nil {
		return x, nil
	}
	return nil, amqpErrorf(notFound, "no %s", s.describe("exchange", name))
}

func (ch *channel) declareExchange(r *request) *amqpError {
	r.Short()
	x := &exchange{name: r.name(), kind: r.text()}
	var passive bool
	r.Flags(&passive, &x.durable, &x.autoDelete, &x.internal, &r.noWait)
	x.args = r.Table()
	if f := r.end(); f != nil {
		return f
	}
	old, missing := ch.server.exchange(x.name)
	switch {
	case x.name == "":
		return errDefaultExchange
	case passive && missing != nil:
		return missing
	case passive:
	case slices.Contains(ch.server.version.pluginTypes(), x.kind):
		return unsupported("the exchange type " + x.kind)
	case strings.HasPrefix(x.kind, "x-"):
		return amqpErrorf(preconditionFailed, "unknown exchange type '%s'", x.kind)
	case x.kind != direct && x.kind != fanout && x.kind != topic && x.kind != headers:
		return amqpErrorf(preconditionFailed, "invalid exchange type '%s'", x.kind)
	case old != nil:
		what := ch.server.describe("exchange", x.name)
		if f := cmp.Or(
			compare(what, "type", x.kind, old.kind),
			compare(what, "durable", strconv.FormatBool(x.durable), strconv.FormatBool(old.durable)),
			compare(what, "auto_delete", strconv.FormatBool(x.autoDelete), strconv.FormatBool(old.autoDelete)),
			compare(what, "internal", strconv.FormatBool(x.internal), strconv.FormatBool(old.internal)),
			compareArgs(what, []string{argAlternate}, x.args, old.args),
		); f != nil {
			return f
		}
	case strings.HasPrefix(x.name, "amq."):
		return amqpErrorf(accessRefused, "exchange name '%s' contains reserved prefix 'amq.*'", x.name)
	default:
		ch.server.exchanges[x.name] = x
	}
	return ch.reply(r, nil)
}

func (ch *channel) deleteExchange(r *request) *amqpError {
	r.Short()
	name := r.name()
	var ifUnused bool
	r.Flags(&ifUnused, &r.noWait)
	if f := r.end(); f != nil {
		return f
	}
	switch x := ch.server.exchanges[name]; {
	case name == "":
		return errDefaultExchange
	case strings.HasPrefix(name, "amq."):
		return amqpErrorf(accessRefused, "deletion of system %s not allowed", ch.server.describe("exchange", name))
	case x == nil:
	case ifUnused && len(x.bindings) > 0:
		return amqpErrorf(preconditionFailed, "%s in use", ch.server.describe("exchange", name))
	default:
		ch.server.removeExchange(x)
	}
	return ch.reply(r, nil)
}

func (s *Server) removeExchange(x *exchange) {
	delete(s.exchanges, x.name)
	for _, source := range s.exchanges {
		s.unbind(source, func(b binding) bool { return b.exchange == x })
	}
}

func (s *Server) unbind(x *exchange, match func(binding) bool) {
	had := len(x.bindings)
	if x.bindings = slices.DeleteFunc(x.bindings, match); x.autoDelete && had > 0 && len(x.bindings) == 0 {
		s.removeExchange(x)
	}
}

// bind serves the four methods that add or remove a binding.
func (ch *channel) bind(r *request) *amqpError {
	r.Short()
	to, from := r.name(), r.name()
	b := binding{key: r.text()}
	if r.method != wire.QueueUnbind {
		r.Flags(&r.noWait)
	}
	b.args = r.Table()
	if f := r.end(); f != nil {
		return f
	}

	toQueue := r.method == wire.QueueBind || r.method == wire.QueueUnbind
	if from == "" || to == "" && !toQueue {
		return errDefaultExchange
	}
	source, problem := ch.server.exchange(from)
	var other *amqpError
	if toQueue {
		if to == "" && b.key == "" {
			b.key = ch.lastQueue
		}
		b.queue, other = ch.queue(to)
	} else {
		b.exchange, other = ch.server.exchange(to)
	}
	problem = cmp.Or(problem, other)

	switch adding := r.method == wire.QueueBind || r.method == wire.ExchangeBind; {
	case problem != nil && (adding || problem.code != notFound):
		return problem
	case problem != nil: // unbinding from a missing queue or exchange succeeds
	case !adding:
		ch.server.unbind(source, b.equal)
	case source.kind == headers && checkMatch(b.args) != nil:
		return checkMatch(b.args)
	case ch.server.version.checkBinding(source, b.key) != nil:
		return ch.server.version.checkBinding(source, b.key)
	case !slices.ContainsFunc(source.bindings, b.equal):
		source.bindings = append(source.bindings, b)
	}
	return ch.reply(r, nil)
}
