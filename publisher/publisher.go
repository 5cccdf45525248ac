// Package publisher sends messages that are persistent, routed and confirmed,
// or says why not.
//
// A message that fails does so with exactly one of [ErrInvalid],
// [ErrUnroutable], [ErrRefused], [ErrUnconfirmed] and [ErrClosed], and never
// makes another message fail.
//
// After a lost connection, unconfirmed messages are sent again under the same
// ID, so a consumer may see one twice. So are messages that were in flight with one
// that made the broker close the channel, and messages on a channel that hangs.
// An error describes the last of those sends.
package publisher

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

var (
	// ErrInvalid means that the message cannot be expressed in AMQP, or would
	// close a connection. It was never sent. The error names the field.
	ErrInvalid = pipe.ErrInvalid

	// ErrUnroutable means that no queue is bound for the key, or that the
	// exchange does not exist. No queue has the message.
	ErrUnroutable = pipe.ErrUnroutable

	// ErrRefused means that the broker would not take the message: a queue is
	// full, the body is over its size limit, or the user lacks permission. If
	// the key routes to several queues, the others may have it.
	ErrRefused = pipe.ErrRefused

	// ErrUnconfirmed means that the outcome is unknown: the context ended, or
	// the Publisher or its Conn was closed, before the broker answered. To try
	// again, set [envelope.Message.ID] so that consumers can spot a duplicate.
	ErrUnconfirmed = pipe.ErrUnconfirmed

	// ErrClosed means that the Publisher or its Conn had been closed. The
	// message was never sent.
	ErrClosed = pipe.ErrClosed
)

const defaultMaxInFlight = 2048

// Config holds a Publisher's options. The zero value publishes straight to queues.
type Config struct {
	// Exchange is where messages go. Empty is the default exchange, where the
	// key is a queue's name.
	Exchange string

	// Partitions, from 1 to 1024, publishes to the partitioned queue that Exchange names. A
	// message's key then picks its partition, and the handler sees it as the RoutingKey.
	// The count must be that of the consumers.
	Partitions int

	// MaxInFlight bounds the messages that await a confirm; beyond it, Publish
	// and Send wait. Large messages count as several, so that no more than
	// about 64 MiB is in flight. Zero means 2048.
	MaxInFlight int

	// AllowUnroutable lets the broker drop a message that no queue is bound
	// for, and counts that as success. It suits a broadcast that may have no
	// listeners, and loses messages anywhere else.
	AllowUnroutable bool
}

// A Publisher sends messages to one exchange. It is safe for concurrent use.
type Publisher struct {
	cfg      Config
	pipe     *pipe.Pipe
	reserved *link.Reservation
	frameMax int
	hook     header.SendHook
	priority priorityWarning
	delays   *delay.Sender

	partitions *partitions // nil unless Config.Partitions is set
}

// New returns a Publisher once conn's publishing socket is connected. After New
// returns, ctx has no effect on the Publisher. It reserves one of that socket's
// channels until Close, and fails if none is left.
//
// Until a message is scheduled it declares nothing, except the missing partitions of Config.Partitions. New ones
// get the default options: for others, call [broker.Conn.DeclarePartitions] first.
func New(ctx context.Context, conn *broker.Conn, cfg Config) (*Publisher, error) {
	if conn == nil {
		return nil, errors.New("publisher: conn is nil; get one from broker.Dial")
	}
	if err := cmp.Or(pipe.CheckLimit("Config.MaxInFlight", cfg.MaxInFlight), topology.CheckExchangeName("Config.Exchange", cfg.Exchange)); err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	c := handle.Link(conn)
	partitions, err := openPartitions(ctx, c, &cfg)
	if err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	s, err := c.Publish.Session(ctx)
	if err != nil {
		return nil, fmt.Errorf("publisher: connect: %w", err)
	}
	reserved, err := c.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return nil, fmt.Errorf("publisher: %w", err)
	}
	p := &Publisher{
		cfg: cfg, reserved: reserved, pipe: pipe.New(c, cmp.Or(cfg.MaxInFlight, defaultMaxInFlight)),
		frameMax: s.FrameMax(), hook: c.Hooks().Send, priority: priorityWarning{log: c.Log}, partitions: partitions,
	}
	p.delays = newDelaySender(conn, p)
	return p, nil
}

// Publish sends m with a routing key, and returns nil once the broker has
// routed and confirmed it. It keeps trying across reconnects until ctx ends.
//
// Concurrent calls share round trips. Publish keeps no reference to m.
func (p *Publisher) Publish(ctx context.Context, key string, m envelope.Message) error {
	it := new(pipe.Item)
	done, err := p.prepare(ctx, it, key, &m)
	if err == nil && p.partitions != nil {
		err = p.partitions.publish(ctx, p.pipe, it, key)
	} else if err == nil {
		err = p.pipe.Publish(ctx, it)
	}
	if done != nil {
		done(err)
	}
	return err
}

// Send is Publish without the wait for the confirm: only the Receipt, or
// [Publisher.Flush], tells whether the message arrived. Messages are written in
// the order of the calls.
//
// ctx covers only the wait for room. After that the message is resent across
// reconnects until it has an outcome or the Publisher is closed.
func (p *Publisher) Send(ctx context.Context, key string, m envelope.Message) (*Receipt, error) {
	r, it := p.pipe.NewReceipt()
	done, err := p.prepare(ctx, it, key, &m)
	if err == nil {
		p.partitions.repairAfter(it, key)
	}
	r, err = r.Send(ctx, done, err)
	return (*Receipt)(r), err
}

// prepare fills it from m. It returns the hook's callback for the outcome, or nil.
func (p *Publisher) prepare(ctx context.Context, it *pipe.Item, key string, m *envelope.Message) (done func(error), _ error) {
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7()).String() // the system's random source does not fail
	}
	done = header.Observe(ctx, p.hook, m, p.cfg.Exchange, key, false)
	route := key
	if p.partitions != nil {
		route, m.Headers = p.partitions.queue.Route(key), header.WithKey(m.Headers, key)
	}
	if err := cmp.Or(field.CheckName("the routing key", key), header.Publishing(&it.Message, m, p.frameMax)); err != nil {
		return done, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	it.Message.Body = bytes.Clone(m.Body) // it may be resent after the call has returned
	it.Exchange, it.Key, it.Mandatory = p.cfg.Exchange, route, !p.cfg.AllowUnroutable
	p.priority.checkOnWrite(it)
	return done, nil
}

// Flush waits until every message sent before the call has its outcome. It does
// not wait for later messages, and the Publisher stays open.
//
// It returns nil if the broker has confirmed every message that Send accepted
// since the previous Flush. Otherwise the error says how many failed, and has the
// ID and wraps the error of the first. Only the Receipts identify the others.
// Flush does not repeat an error that Send or Publish has returned.
//
// If ctx ends first, Flush returns [ErrUnconfirmed], the messages stay in flight,
// and the next Flush covers them too. It also returns ErrUnconfirmed if the
// Publisher or its Conn was closed before they had an outcome.
//
// Once a Flush has reported a failure, later calls do not. So goroutines that
// share a Publisher, and must each know about their own messages, need Receipts.
func (p *Publisher) Flush(ctx context.Context) error { return p.pipe.Flush(ctx) }

// Close refuses new messages and waits until those in flight have an outcome,
// except any whose Publish has already returned. If ctx ends first, they and
// Close fail with [ErrUnconfirmed]. It leaves the Conn open, and is safe to
// call again. It does not report messages that failed: call [Publisher.Flush]
// first for that.
func (p *Publisher) Close(ctx context.Context) error {
	defer p.reserved.Release()
	return p.pipe.Close(ctx)
}

// A Receipt is the outcome, still to come, of one [Publisher.Send].
type Receipt pipe.Receipt

// ID returns the message's ID, which Send filled in if it was empty.
func (r *Receipt) ID() string { return (*pipe.Receipt)(r).ID() }

// Done returns a channel that is closed once [Receipt.Wait] no longer blocks: the
// message has its outcome, or the Publisher or its Conn was closed without one.
func (r *Receipt) Done() <-chan struct{} { return (*pipe.Receipt)(r).Done() }

// Wait returns what Publish would have. If ctx ends first it returns
// [ErrUnconfirmed], the message stays in flight, and Wait can be called again.
func (r *Receipt) Wait(ctx context.Context) error { return (*pipe.Receipt)(r).Wait(ctx) }
