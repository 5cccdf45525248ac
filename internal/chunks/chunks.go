// Package chunks gets from RabbitMQ's stream plugin what AMQP does not report: which offsets
// of a stream hold compressed batches, and which streams make up a super stream.
//
// RabbitMQ's Go stream client is not suitable. It hides a chunk's layout, and opens a
// connection for each subscription. A reader needs one subscription a second.
package chunks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/streamproto"
)

// ErrClosed is returned by a Client that has been closed.
var ErrClosed = errors.New("it is closed")

// A Span is the offsets from First up to, but not including, Next.
type Span struct{ First, Next int64 }

// A Chunk is messages that the broker wrote together. Stored positions lie between chunks.
type Chunk struct {
	Span
	Compressed []Span // in order
}

// A Client connects on first use. Its calls run one at a time.
type Client struct {
	// OnReplica, if set before the first call, runs f on a node with a replica when the Client's own have failed.
	OnReplica func(ctx context.Context, stream string, f func(*streamproto.Conn) error) error

	ctx     context.Context
	nodes   []streamproto.Node
	timeout time.Duration

	lock  chan struct{}       // holding it guards the fields below
	conns []*streamproto.Conn // by node; nil if there is none
	next  int                 // the node that answered last
}

// New returns a Client whose connections close when ctx ends. timeout is how long to
// wait for data from a node.
func New(ctx context.Context, nodes []streamproto.Node, timeout time.Duration) *Client {
	return &Client{ctx: ctx, nodes: nodes, timeout: timeout, lock: make(chan struct{}, 1), conns: make([]*streamproto.Conn, len(nodes))}
}

// Read returns up to n chunks of a stream. It does not wait for any to be written.
func (c *Client) Read(ctx context.Context, stream string, from streamproto.Start, n uint16) (read []Chunk, err error) {
	readFrom := func(conn *streamproto.Conn) (err error) {
		read, err = readChunks(conn, stream, from, n)
		return err
	}
	if err = c.do(ctx, readFrom); err != nil && ctx.Err() == nil && c.OnReplica != nil {
		err = c.OnReplica(ctx, stream, readFrom)
	}
	return read, err
}

// FirstOffset returns the lowest offset that a stream has kept. It may be that of a stored position.
func (c *Client) FirstOffset(ctx context.Context, stream string) (int64, error) {
	stats, err := c.Stats(ctx, stream)
	return stats.First, err
}

// Stats returns where the oldest and the newest chunk of a stream begin.
func (c *Client) Stats(ctx context.Context, stream string) (stats streamproto.Stats, err error) {
	err = c.do(ctx, func(conn *streamproto.Conn) error {
		return conn.Call(streamproto.AskStats(stream), func(f *streamproto.Frame) { stats = f.Stats() })
	})
	return stats, err
}

// Partitions returns the streams of a super stream, in order.
func (c *Client) Partitions(ctx context.Context, name string) (streams []string, err error) {
	err = c.do(ctx, func(conn *streamproto.Conn) (err error) {
		streams, err = conn.Partitions(name)
		return err
	})
	return streams, err
}

// do tries each node, since only one with a replica of a stream can serve it.
func (c *Client) do(ctx context.Context, f func(*streamproto.Conn) error) error {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var errs []error
	for range c.nodes {
		wasOpen := c.conns[c.next] != nil
		err := c.try(ctx, f)
		if wasOpen && c.conns[c.next] == nil && ctx.Err() == nil { // it may have died while it was idle
			err = c.try(ctx, f)
		}
		if err == nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		errs = append(errs, fmt.Errorf("stream plugin at %s: %w", c.nodes[c.next].Address, err))
		c.next = (c.next + 1) % len(c.nodes)
	}
	return errors.Join(errs...)
}

func (c *Client) try(ctx context.Context, f func(*streamproto.Conn) error) (err error) {
	conn := c.conns[c.next]
	if conn == nil {
		if conn, err = c.dial(ctx, c.nodes[c.next]); err != nil {
			return err
		}
	}
	stop := context.AfterFunc(ctx, conn.Close)
	err = f(conn)
	// A refusal of access may come from a token that has expired.
	if usable := err == nil || errors.Is(err, streamproto.ErrNoStream) || errors.Is(err, streamproto.ErrNoReplica); !stop() || !usable {
		conn.Close()
		conn = nil
	}
	c.conns[c.next] = conn
	return err
}

func (c *Client) dial(ctx context.Context, node streamproto.Node) (*streamproto.Conn, error) {
	if c.ctx.Err() != nil {
		return nil, ErrClosed
	}
	return streamproto.Dial(ctx, node, streamproto.Options{Name: "ackq (inspector)", Timeout: c.timeout, Lifetime: c.ctx})
}

// A Handle carries a Client through the public API. A type that embeds it is a [Holder], and gains no exported method.
type Handle struct{ client *Client }

// NewHandle returns the Handle of c.
func NewHandle(c *Client) Handle { return Handle{c} }

func (h Handle) held() *Client { return h.client }

// A Holder is a type that embeds a [Handle].
type Holder interface{ held() *Client }

// Of returns the Client of h.
func Of(h Holder) *Client { return h.held() }
