package server

import (
	"cmp"
	"strings"

	"github.com/ackq/ackq/internal/wire"
)

const (
	// replyTo is the name that a client consumes, and gives as reply_to, for direct reply-to.
	replyTo = "amq.rabbitmq.reply-to"

	// replyAddress starts each address that the broker puts in its place.
	replyAddress = replyTo + ".channel.key"
)

// A replyConsumer is a channel's subscription to direct replies. It has no queue, so
// a reply that arrives after it has ended is dropped.
type replyConsumer struct {
	channel *channel
	tag     string
	address string // what a responder sees as reply_to
}

func (ch *channel) consumeReplies(r *request, sub *consumer) *amqpError {
	switch {
	case r.end() != nil:
		return r.end()
	case ch.consumers[sub.tag] != nil:
		return amqpErrorf(notAllowed, "attempt to reuse consumer tag '%s'", sub.tag)
	case ch.replies != nil:
		return amqpErrorf(preconditionFailed, "reply consumer already set")
	case !sub.noAck:
		return amqpErrorf(preconditionFailed, "reply consumer cannot acknowledge")
	}
	s := ch.server
	ch.replies = &replyConsumer{channel: ch, tag: cmp.Or(sub.tag, s.newName("amq.ctag")), address: s.newName(replyAddress)}
	if s.replyConsumers == nil {
		s.replyConsumers = map[string]*replyConsumer{}
	}
	s.replyConsumers[ch.replies.address] = ch.replies
	return ch.reply(r, wire.Buffer{}.ShortString(ch.replies.tag))
}

// endReplies ends the channel's subscription to direct replies, if it has one.
func (ch *channel) endReplies() {
	if ch.replies != nil {
		delete(ch.server.replyConsumers, ch.replies.address)
		ch.replies = nil
	}
}

// addressRequest puts the channel's own address in a request that asks for a direct reply.
func (ch *channel) addressRequest(p *wire.Properties) *amqpError {
	if p.ReplyTo != replyTo {
		return nil
	}
	if ch.replies == nil {
		return amqpErrorf(preconditionFailed, "fast reply consumer does not exist")
	}
	p.ReplyTo = ch.replies.address
	return nil
}

// deliverReply delivers m to the reply addresses among its keys, and reports whether there
// were any. As on RabbitMQ 4.2, an address counts as a route even if its consumer has gone.
func (s *Server) deliverReply(m *message) (routed bool) {
	for _, key := range m.keys {
		if m.exchange != "" || !strings.HasPrefix(key, replyAddress) {
			continue
		}
		routed = true
		if to := s.replyConsumers[key]; to != nil && !to.channel.conn.closing {
			ch := to.channel
			ch.lastTag++
			method := wire.BasicDeliver.Begin().ShortString(to.tag).LongLong(ch.lastTag).Flag(false).ShortString("").ShortString(m.keys[0])
			ch.conn.sendContent(ch.id, method, &m.props, m.body)
		}
	}
	return routed
}

// declareReplyAddress answers a declare, which is how a responder asks whether its caller is still there.
func (ch *channel) declareReplyAddress(r *request, name string) *amqpError {
	if name != replyTo && ch.server.replyConsumers[name] == nil {
		return amqpErrorf(notFound, "no %s", ch.server.describe("queue", name))
	}
	return ch.reply(r, wire.Buffer{}.ShortString(name).Long(0).Long(1))
}
