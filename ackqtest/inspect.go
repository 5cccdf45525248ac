package ackqtest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/wire"
)

// A Message is a snapshot of a message that waits in a queue.
type Message struct {
	envelope.Message

	// Exchange and RoutingKey are as first published.
	Exchange, RoutingKey string

	// Attempts counts the handler runs that failed, and Error is the text of
	// the last one's cause. They are set on retries and dead letters.
	Attempts int
	Error    string
}

// Messages returns what waits in a queue, next first, and changes nothing. Unacked messages
// are not included. It is an error if there is no such queue, so that a mistyped name is not
// mistaken for an empty queue.
//
// For a stream it returns all that is retained, read or not, oldest first. For a
// partitioned queue it returns one partition after another.
func (b *Broker) Messages(queue string) ([]Message, error) {
	messages := []Message{}
	for _, name := range b.queuesOf(queue) {
		stored, ok := b.server.Messages(name)
		if !ok {
			return nil, fmt.Errorf("ackqtest: there is no queue %q", name)
		}
		for i := range stored {
			messages = append(messages, message(delivery(&stored[i]), name))
		}
	}
	return messages, nil
}

// message returns d, which is in queue, with its history.
func message(d *amqp.Delivery, queue string) Message {
	owner := cmp.Or(header.Owner(d), queue)
	var e envelope.Envelope
	header.FillEnvelope(&e, d, owner)
	h := header.Read(d, owner)
	if death, ok := header.LastDeath(d); ok && header.Owner(d) == "" && !header.IsScheduled(d) {
		h = death.History
	}
	if name, _, ok := partition.Split(h.Queue); ok && name == h.Exchange && header.RestoreKey(d) {
		h.RoutingKey = d.RoutingKey
	}
	return Message{Message: e.Message, Exchange: h.Exchange, RoutingKey: h.RoutingKey, Attempts: h.Attempts, Error: h.Error}
}

// WaitIdle waits until all the work of a queue is done, in all its partitions: no message waits in it,
// is unacked, or is in one of its delay queues.
//
// It is an error if there is no such queue, or if it is a stream, which never empties.
// If ctx ends first, the error says what was left.
//
// It sees only what the Broker does: not a publish that is still unconfirmed,
// nor the handlers of an Auto mode consumer. Under testing/synctest give ctx a
// deadline, since heartbeats keep the clock going for ever.
func (b *Broker) WaitIdle(ctx context.Context, queue string) error {
	for {
		queues := b.queuesOf(queue)
		for _, name := range queues {
			if err := b.server.WaitIdle(ctx, name); err != nil {
				return fmt.Errorf("ackqtest: %w", err)
			}
		}
		if len(queues) == 1 {
			return nil
		}
		// A handler may have published to a partition that was idle before.
		if load, _ := b.load(queue); load == (server.Load{}) {
			return nil
		} else if ctx.Err() != nil {
			return fmt.Errorf("ackqtest: queue %q has %d waiting, %d unacked and %d delayed: %w", queue, load.Ready, load.Unacked, load.Delayed, ctx.Err())
		}
	}
}

// delivery returns m as amqp091-go would.
func delivery(m *server.Message) *amqp.Delivery {
	p := &m.Properties
	d := &amqp.Delivery{
		Exchange: m.Exchange, RoutingKey: m.RoutingKey, Redelivered: m.Redelivered, Body: bytes.Clone(m.Body),
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: table(p.Headers),
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationId: p.CorrelationID, ReplyTo: p.ReplyTo,
		Expiration: p.Expiration, MessageId: p.MessageID, Type: p.Type, UserId: p.UserID, AppId: p.AppID,
	}
	if p.Timestamp != 0 {
		d.Timestamp = time.Unix(int64(p.Timestamp), 0)
	}
	return d
}

func table(fields wire.Table) amqp.Table {
	t := make(amqp.Table, len(fields))
	for _, f := range fields {
		t[f.Name] = value(f.Value)
	}
	return t
}

func value(v wire.Value) any {
	n, _ := v.Int()
	f, _ := v.Float()
	switch d := wire.NewDecoder(v.Data); v.Type {
	case 't':
		return v.True()
	case 'b':
		return int8(n)
	case 'B':
		return uint8(n)
	case 's':
		return int16(n)
	case 'u':
		return uint16(n)
	case 'I':
		return int32(n)
	case 'i':
		return uint32(n)
	case 'l', 'L':
		return n
	case 'f':
		return float32(f)
	case 'd':
		return f
	case 'D':
		return amqp.Decimal{Scale: d.Octet(), Value: int32(d.Long())}
	case 'T':
		return time.Unix(int64(d.LongLong()), 0)
	case 'S':
		return string(v.Data)
	case 'x':
		return bytes.Clone(v.Data)
	case 'F':
		return table(v.Table())
	case 'A':
		var items []any
		for _, item := range v.Table() {
			items = append(items, value(item.Value))
		}
		return items
	}
	return nil
}

// Names returns the sorted names of all that exists, so a test can see what its code has declared or
// deleted. It includes what ackq declares itself, such as dead-letter queues, and leaves out exclusive queues.
func (b *Broker) Names() (queues, streams, exchanges []string) { return b.server.Names() }
