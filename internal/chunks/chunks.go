// Package chunks gets from RabbitMQ's stream plugin what AMQP does not report: which offsets
// of a stream hold compressed batches, and which streams make up a super stream.
//
// RabbitMQ's Go stream client is not suitable. It hides a chunk's layout, and opens a
// connection for each subscription. A reader needs one subscription a second.
package chunks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// A Span is the offsets from First up to, but not including, Next.
type Span struct{ First, Next int64 }

// A Chunk is messages that the broker wrote together. Stored positions lie between chunks.
type Chunk struct {
	Span
	Compressed []Span // in order
}

// A Start says where to read chunks from.
type Start struct {
	kind uint16
	at   int64
}

// The kinds of Start, as the protocol numbers them.
const (
	startFirst  = 1
	startLast   = 2
	startOffset = 4
	startTime   = 5
)

// First is the oldest chunk.
func First() Start { return Start{kind: startFirst} }

// Last is the newest chunk.
func Last() Start { return Start{kind: startLast} }

// AtOffset is the chunk that holds offset, or else the next one.
func AtOffset(offset int64) Start { return Start{startOffset, offset} }

// AtTime is the first chunk that was written at t or later.
func AtTime(t time.Time) Start { return Start{startTime, t.UnixMilli()} }

// A Node is where the stream plugin listens, and the login for it.
type Node struct {
	Address string
	TLS     *tls.Config // nil without TLS
	Vhost   string
	Login   func(context.Context) (user, password string, err error) // called for each connection
}

// A Client connects on first use. Its calls run one at a time.
type Client struct {
	ctx     context.Context
	nodes   []Node
	timeout time.Duration

	lock  chan struct{} // holding it guards the fields below
	conns []*conn       // by node; nil if there is none
	next  int           // the node that answered last
}

// New returns a Client whose connections close when ctx ends. timeout is how long to
// wait for data from a node.
func New(ctx context.Context, nodes []Node, timeout time.Duration) *Client {
	return &Client{ctx: ctx, nodes: nodes, timeout: timeout, lock: make(chan struct{}, 1), conns: make([]*conn, len(nodes))}
}

// Read returns up to n chunks of a stream. It does not wait for any to be written.
func (c *Client) Read(ctx context.Context, stream string, from Start, n uint16) (read []Chunk, err error) {
	err = c.do(ctx, func(conn *conn) (err error) {
		read, err = conn.read(stream, from, n)
		return err
	})
	return read, err
}

// FirstOffset returns the lowest offset that a stream has kept. It may be that of a stored position.
func (c *Client) FirstOffset(ctx context.Context, stream string) (offset int64, err error) {
	err = c.do(ctx, func(conn *conn) (err error) {
		offset, err = conn.firstOffset(stream)
		return err
	})
	return offset, err
}

// Partitions returns the streams of a super stream, in order.
func (c *Client) Partitions(ctx context.Context, name string) (streams []string, err error) {
	err = c.do(ctx, func(conn *conn) (err error) {
		streams, err = conn.partitions(name)
		return err
	})
	return streams, err
}

// do tries each node, since only one with a replica of a stream can serve it.
func (c *Client) do(ctx context.Context, f func(*conn) error) error {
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

func (c *Client) try(ctx context.Context, f func(*conn) error) (err error) {
	conn := c.conns[c.next]
	if conn == nil {
		if conn, err = c.dial(ctx, c.nodes[c.next]); err != nil {
			return err
		}
	}
	stop := context.AfterFunc(ctx, conn.close)
	err = f(conn)
	// A refusal of access may come from a token that has expired.
	if usable := err == nil || errors.Is(err, ErrNoStream) || errors.Is(err, errNoReplica); !stop() || !usable {
		conn.close()
		conn = nil
	}
	c.conns[c.next] = conn
	return err
}

func (c *Client) dial(ctx context.Context, node Node) (*conn, error) {
	if c.ctx.Err() != nil {
		return nil, errors.New("the store is closed")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*c.timeout)
	defer cancel()
	user, password, err := node.Login(ctx)
	if err != nil {
		return nil, err
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", node.Address)
	if err != nil {
		return nil, err
	}
	conn := newConn(c.ctx, socket, node.TLS, c.timeout)
	defer context.AfterFunc(ctx, conn.close)()
	if err := conn.open(user, password, node.Vhost); err != nil {
		conn.close()
		return nil, err
	}
	return conn, nil
}

// A Handle carries a Client through the public API. It has no methods, so that those of Client stay internal.
type Handle struct{ client *Client }

// NewHandle returns the Handle of c.
func NewHandle(c *Client) Handle { return Handle{c} }

// Of returns the Client of h.
func Of(h Handle) *Client { return h.client }
