package server

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/wire"
)

// A channel is one AMQP channel.
type channel struct {
	server  *Server
	conn    *conn
	id      uint16
	closing bool // the client has not yet answered channel.close

	lastQueue     string // what an empty queue name means
	prefetch      int    // of later subscriptions
	consumers     map[string]*consumer
	subscriptions int // so far
	replies       *replyConsumer

	lastTag  uint64
	unacked  list.List // of *delivery, by tag
	byTag    map[uint64]*list.Element
	ackTimer *time.Timer // for the ack timeout
	deadline time.Time

	confirming bool
	published  uint64
	incoming   *publication // the message whose content is still arriving
}

func newChannel(c *conn, id uint16) *channel {
	return &channel{server: c.server, conn: c, id: id, consumers: map[string]*consumer{}, byTag: map[uint64]*list.Element{}}
}

// A request is a method to carry out. Its handler reads the arguments, checks
// them with end, and only then acts.
type request struct {
	*wire.Decoder
	method  wire.Method
	noWait  bool
	badName bool
}

// name reads the name of a queue or an exchange.
func (r *request) name() string {
	return strings.NewReplacer("\n", "", "\r", "").Replace(r.text())
}

func (r *request) text() string {
	s := r.ShortString()
	r.badName = r.badName || !utf8.ValidString(s)
	return s
}

func (r *request) end() *amqpError {
	if r.badName {
		return amqpErrorf(frameError, "Malformed UTF-8 in shortstr")
	}
	return malformed(r.End())
}

var handlers = map[wire.Method]func(*channel, *request) *amqpError{
	wire.ChannelFlow:     (*channel).flow,
	wire.ExchangeDeclare: (*channel).declareExchange,
	wire.ExchangeDelete:  (*channel).deleteExchange,
	wire.ExchangeBind:    (*channel).bind,
	wire.ExchangeUnbind:  (*channel).bind,
	wire.QueueBind:       (*channel).bind,
	wire.QueueUnbind:     (*channel).bind,
	wire.QueueDeclare:    (*channel).declareQueue,
	wire.QueuePurge:      (*channel).purgeQueue,
	wire.QueueDelete:     (*channel).deleteQueue,
	wire.BasicQos:        (*channel).qos,
	wire.BasicConsume:    (*channel).consume,
	wire.BasicCancel:     (*channel).cancel,
	wire.BasicGet:        (*channel).get,
	wire.BasicAck:        (*channel).settle,
	wire.BasicReject:     (*channel).settle,
	wire.BasicNack:       (*channel).settle,
	wire.BasicRecover:    (*channel).recover,
	wire.BasicPublish:    (*channel).publish,
	wire.ConfirmSelect:   (*channel).confirm,
}

// handle returns a connection error. For a channel error, it closes the channel and returns nil.
func (ch *channel) handle(f wire.Frame, m wire.Method, d *wire.Decoder) *amqpError {
	var problem *amqpError
	switch handler := handlers[m]; {
	case ch.closing && m == wire.ChannelClose: // both sides closed at once; the answer to our close follows
		ch.send(m.Ok().Begin())
	case ch.closing:
		if m == wire.ChannelClose.Ok() {
			delete(ch.conn.channels, ch.id)
		}
	case ch.incoming != nil:
		m, problem = wire.BasicPublish, ch.content(f)
	case f.Type != wire.FrameMethod:
		problem = amqpErrorf(unexpectedFrame, "expected method frame, got non method frame instead")
	case handler != nil:
		problem = handler(ch, &request{Decoder: d, method: m})
	case m == wire.ChannelClose:
		ch.release()
		delete(ch.conn.channels, ch.id)
		ch.send(m.Ok().Begin())
	case m == wire.ChannelOpen:
		problem = amqpErrorf(channelError, "second 'channel.open' seen")
	case m == wire.TxSelect && ch.confirming:
		problem = amqpErrorf(preconditionFailed, "cannot switch from confirm to tx mode")
	case m == wire.TxSelect:
		problem = unsupported("transactions")
	case m == wire.TxCommit || m == wire.TxRollback:
		problem = amqpErrorf(preconditionFailed, "channel is not transactional")
	default:
		problem = unsupported(fmt.Sprintf("method %d of class %d", m&0xFFFF, m>>16))
	}
	if problem != nil && problem.code < 500 {
		ch.fail(problem, m)
		return nil
	}
	return problem
}

func (ch *channel) send(method wire.Buffer) { ch.conn.send(ch.id, method) }

// reply answers r with these arguments, unless the client asked for no answer.
func (ch *channel) reply(r *request, arguments wire.Buffer) *amqpError {
	if !r.noWait {
		ch.send(append(r.method.Ok().Begin(), arguments...))
	}
	return nil
}

func (ch *channel) fail(f *amqpError, m wire.Method) {
	ch.release()
	ch.closing = true
	ch.send(wire.ChannelClose.Begin().Short(f.code).ShortString(f.text).Long(uint32(m)))
}

// release ends the channel's subscriptions and requeues its unacked messages.
func (ch *channel) release() {
	stopTimer(ch.ackTimer)
	ch.incoming = nil
	ch.endReplies()
	for _, tag := range sortedKeys(ch.consumers) {
		sub := ch.consumers[tag]
		sub.takeUnsent()
		sub.end()
	}
	ch.requeueAll(failed)
}

func (ch *channel) flow(r *request) *amqpError {
	var active bool
	r.Flags(&active)
	if f := r.end(); f != nil {
		return f
	}
	if !active {
		return amqpErrorf(notImplemented, "active=false")
	}
	return ch.reply(r, wire.Buffer{}.Flag(true))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
