package server

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/wire"
)

// queue returns a queue that this channel may use.
func (ch *channel) queue(name string) (*queue, *amqpError) {
	if name = cmp.Or(name, ch.lastQueue); name == "" {
		return nil, amqpErrorf(notFound, "no previously declared queue")
	}
	switch q := ch.server.queues[name]; {
	case q == nil:
		return nil, amqpErrorf(notFound, "no %s", ch.server.describe("queue", name))
	case q.owner != nil && q.owner != ch.conn:
		return nil, q.locked()
	default:
		return q, nil
	}
}

func (q *queue) String() string { return q.server.describe("queue", q.name) }

func (q *queue) locked() *amqpError {
	return amqpErrorf(resourceLocked, "cannot obtain exclusive access to locked %v. It could be originally declared on another "+
		"connection or the exclusive property value does not match that of the original declaration.", q)
}

func (ch *channel) declareQueue(r *request) *amqpError {
	r.Short()
	q := &queue{server: ch.server, name: r.name()}
	var passive, exclusive bool
	r.Flags(&passive, &q.durable, &exclusive, &q.autoDelete, &r.noWait)
	q.args = r.Table()
	if exclusive {
		q.owner = ch.conn
	}
	problem := r.end()
	if problem == nil && strings.HasPrefix(q.name, replyTo) {
		return ch.declareReplyAddress(r, q.name)
	}
	if problem == nil && passive {
		q, problem = ch.queue(q.name)
	} else if problem == nil {
		q, problem = ch.server.declare(q)
	}
	if problem != nil {
		return problem
	}
	if ch.lastQueue = q.name; q.kind != quorum { // only a consumer or a get resets a quorum queue's x-expires timer
		q.resetUnusedTimer()
	}
	messages, consumers := q.ready.len, len(q.consumers)
	if q.kind == quorum && q.singleActive() { // it does not count its standbys
		consumers = min(consumers, 1)
	} else if q.kind == stream { // a stream does not count its readers
		messages, consumers = q.log.len(), 0
	}
	return ch.reply(r, wire.Buffer{}.ShortString(q.name).Long(uint32(messages)).Long(uint32(consumers)))
}

// declare returns the queue that q describes, which is q itself if it is new.
func (s *Server) declare(q *queue) (*queue, *amqpError) {
	if strings.HasPrefix(q.name, "amq.") {
		return nil, amqpErrorf(accessRefused, "queue name '%s' contains reserved prefix 'amq.*'", q.name)
	}
	if !q.args.Get(argType).Present() {
		q.args = q.args.With(argType, wire.String(classic))
	}
	q.kind, _ = q.args.Get(argType).Text()
	if old := s.queues[q.name]; old != nil {
		return old, old.equivalent(q)
	}

	unnamed := q.name == ""
	if unnamed {
		q.name = s.newName("amq.gen")
	}
	if f := cmp.Or(checkValues(q.String(), q.args), s.version.checkNewQueue(q)); f != nil {
		return nil, f
	}
	invalid := func(property string) (*queue, *amqpError) {
		return nil, amqpErrorf(preconditionFailed, "invalid property '%s' for %v", property, q)
	}
	switch {
	case q.kind == classic:
	case unnamed:
		return nil, amqpErrorf(preconditionFailed, "Cannot declare a server-named queue for type rabbit_%s_queue", q.kind)
	case q.autoDelete:
		return invalid("auto-delete")
	case q.owner != nil:
		return invalid("exclusive-owner")
	case !q.durable:
		return invalid("non-durable")
	}
	if f := checkKind(s.version, q.String(), q.kind, q.args); f != nil {
		return nil, f
	}
	if q.kind == stream {
		if f := checkStream(q.args); f != nil {
			return nil, f
		}
	}
	q.create()
	s.queues[q.name] = q
	return q, nil
}

func (q *queue) equivalent(other *queue) *amqpError {
	if q.owner != other.owner {
		return q.locked()
	}
	durable := compare(q.String(), "durable", strconv.FormatBool(other.durable), strconv.FormatBool(q.durable))
	if q.owner != nil { // an exclusive queue is transient, whatever was asked
		durable = nil
	}
	return cmp.Or(
		durable,
		compare(q.String(), "auto_delete", strconv.FormatBool(other.autoDelete), strconv.FormatBool(q.autoDelete)),
		compareArgs(q.String(), q.server.version.queueArgs(q.kind), other.args, q.args),
	)
}

func (ch *channel) purgeQueue(r *request) *amqpError {
	r.Short()
	name := r.name()
	r.Flags(&r.noWait)
	q, missing := ch.queue(name)
	if f := cmp.Or(r.end(), missing); f != nil {
		return f
	}
	if q.kind == stream {
		return amqpErrorf(notImplemented, "queue.purge not supported by stream queues %v", q)
	}
	n := q.ready.len + ch.server.version.purgeWaiting(q)
	q.ready.clear()
	return ch.reply(r, wire.Buffer{}.Long(uint32(n)))
}

func (ch *channel) deleteQueue(r *request) *amqpError {
	r.Short()
	name := r.name()
	var ifUnused, ifEmpty bool
	r.Flags(&ifUnused, &ifEmpty, &r.noWait)
	if f := r.end(); f != nil {
		return f
	}
	const conditional = "cannot delete %v. queue.delete operations with %s flag set are not supported by quorum queues"
	q, problem := ch.queue(name)
	switch {
	case problem != nil && problem.code == notFound:
		return ch.reply(r, wire.Buffer{}.Long(0))
	case problem != nil:
		return problem
	case q.kind == stream: // it ignores both conditions
	case ifUnused && q.kind == quorum:
		return amqpErrorf(notImplemented, conditional, q, "if-unused")
	case ifEmpty && q.kind == quorum:
		return amqpErrorf(notImplemented, conditional, q, "if-empty")
	case ifEmpty && q.ready.len > 0:
		return amqpErrorf(preconditionFailed, "%v not empty", q)
	case ifUnused && len(q.consumers) > 0:
		return amqpErrorf(preconditionFailed, "%v in use", q)
	}
	n := q.ready.len
	q.remove()
	return ch.reply(r, wire.Buffer{}.Long(uint32(n)))
}
