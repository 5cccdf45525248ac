package stream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/publisher"
)

// PublisherConfig holds a Publisher's options. Only Stream is required.
type PublisherConfig struct {
	// Stream is the stream or super stream to append to, and Options describes it.
	Stream  string
	Options Options

	// NoDeclare declares nothing, for a user without configure permission.
	NoDeclare bool

	// MaxInFlight is as in [publisher.Config]. With a Transport, zero means 32,768.
	MaxInFlight int

	// Transport, when set, sends the messages in place of AMQP, and much faster. See package native. A
	// message that is sent again after a lost connection is then stored once. The Publisher does not close it.
	Transport Transport

	// Producer is the name, of up to 255 bytes, under which the broker remembers the numbers
	// of [Publisher.SendSequence]. It needs a Transport. Publish and Send do not use it.
	Producer string
}

// A Publisher appends to a stream, or by key to the partitions of a super
// stream. It is a [publisher.Publisher] in all else, errors included.
type Publisher struct {
	layout   *layout
	out      sender
	numbered *transportPublisher // nil with no Producer
}

// A sender publishes by routing key.
type sender interface {
	Publish(ctx context.Context, route string, m envelope.Message) error
	Send(ctx context.Context, route string, m envelope.Message) (*publisher.Receipt, error)
	Flush(context.Context) error
	Close(context.Context) error
}

// NewPublisher declares the stream, now and after every reconnect, and returns
// its Publisher. After it returns, ctx has no effect on the Publisher.
func NewPublisher(ctx context.Context, conn *broker.Conn, cfg PublisherConfig) (*Publisher, error) {
	if conn == nil {
		return nil, fmt.Errorf("stream: %w", errNoConn)
	}
	t, s, err := openTransport(ctx, handle.Link(conn), cfg.Transport)
	if err = cmp.Or(err, cfg.checkProducer(), pipe.CheckLimit("PublisherConfig.MaxInFlight", cfg.MaxInFlight)); err != nil {
		return nil, fmt.Errorf("stream: %w", err)
	}
	l, err := declareLayout(ctx, conn, cfg.Stream, cfg.Options, cfg.NoDeclare)
	if err != nil {
		return nil, fmt.Errorf("stream: %w", err)
	}
	p := &Publisher{layout: l}
	if t != nil {
		out := newTransportPublisher(l, t, s, &cfg)
		if p.out = out; cfg.Producer != "" {
			p.numbered = out
		}
	} else if p.out, err = publisher.New(ctx, conn, publisher.Config{Exchange: l.exchange(), MaxInFlight: cfg.MaxInFlight}); err != nil {
		return nil, err
	}
	return p, nil
}

// Publish appends m to the [Partition] of key, and returns nil once the broker
// has confirmed it. A Reader sees a key that is not empty as the Envelope's
// RoutingKey. It can be 255 bytes long. With Options.BindingKeys, key must be one
// of them and picks that partition; any other is [publisher.ErrUnroutable].
//
// A stream drops a header that holds a slice or a map, unless its name starts
// with "x-", so that is [publisher.ErrInvalid]. It turns []byte into a string.
func (p *Publisher) Publish(ctx context.Context, key string, m envelope.Message) error {
	route, err := p.route(key, &m)
	if err != nil {
		return err
	}
	return p.out.Publish(ctx, route, m)
}

// Send is Publish without the wait for the confirm. See [publisher.Publisher.Send].
func (p *Publisher) Send(ctx context.Context, key string, m envelope.Message) (*publisher.Receipt, error) {
	route, err := p.route(key, &m)
	if err != nil {
		return nil, err
	}
	return p.out.Send(ctx, route, m)
}

// route returns the routing key for key, and converts the headers of m for a stream.
func (p *Publisher) route(key string, m *envelope.Message) (route string, err error) {
	if m.Headers, err = header.ForStream(m.Headers, key); err != nil {
		return "", fmt.Errorf("%w: %w", publisher.ErrInvalid, err)
	}
	switch l := p.layout; {
	case l.partitions == 0:
		return l.name, nil
	case !l.named:
		return strconv.Itoa(Partition(key, l.partitions)), nil
	case !slices.Contains(l.streams, keyedName(l.name, key)):
		return "", fmt.Errorf("%w: super stream %q has named partitions, so the key must be one of Options.BindingKeys, and %q is not", publisher.ErrUnroutable, l.name, key)
	}
	return key, nil
}

// Flush waits for the messages sent so far, and reports those that failed. See
// [publisher.Publisher.Flush].
func (p *Publisher) Flush(ctx context.Context) error { return p.out.Flush(ctx) }

// Close waits for what is in flight. See [publisher.Publisher.Close].
func (p *Publisher) Close(ctx context.Context) error { return p.out.Close(ctx) }
