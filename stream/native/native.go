// Package native lets a stream.Reader and a stream.Publisher move their messages over RabbitMQ's
// stream protocol, which is many times faster than AMQP. It needs the rabbitmq_stream plugin.
//
// Declaring, groups and dead letters still use the broker.Conn. Messages, positions
// and verdicts are the same, so processes with and without it can share a stream.
package native

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

const (
	defaultTimeout = 10 * time.Second
	minTimeout     = 2 * time.Second // a heartbeat is half of it, in whole seconds
)

var errClosed = errors.New("the Transport is closed")

// A Dialer holds the settings of a [Transport]. Its zero value is ready to use.
type Dialer struct {
	// TLS is for rabbitmq-stream+tls URLs, and with it no others are accepted. Nil
	// trusts the system's roots. An empty ServerName means the host that is dialled.
	TLS *tls.Config

	// Timeout is how long the broker may be silent, or leave a message unconfirmed,
	// before its connection is replaced. It is at least 2 seconds. Zero means 10.
	Timeout time.Duration

	// Credentials, when set, replaces the user and password of the URLs, and is called for
	// each connection: pass the function that broker.Dialer.Credentials has. It must return
	// when its context ends, and keep secrets out of its errors.
	Credentials func(ctx context.Context) (user, password string, err error)

	// NetDial opens each network connection, below any TLS. Nil means TCP.
	NetDial func(ctx context.Context, network, addr string) (net.Conn, error)
}

// A Transport is for stream.Config.Transport and stream.PublisherConfig.Transport. Any number
// of them can share one. Each has a connection for each partition that it reads or writes.
type Transport struct {
	handle
	client *client
}

// handle makes a Transport a stream.Transport. The alias keeps the field unexported.
type handle = transport.Handle

// Dial is [Dialer.Dial] with the default settings.
func Dial(ctx context.Context, urls ...string) (*Transport, error) {
	return Dialer{}.Dial(ctx, urls...)
}

// Dial logs in at the first of urls that works, and fails if none does. They are nodes
// of one cluster, or load balancers in front of it, each written as
//
//	rabbitmq-stream://user:password@host:5552/vhost
//	rabbitmq-stream+tls://user:password@host:5551/vhost
//
// with reserved characters percent-encoded. The defaults are guest:guest, the
// ports shown and the vhost "/". One string may list several hosts, as in
// h1:5552,h2:5552, or several URLs. The Transport outlives ctx.
//
// A reader needs a node with a replica of its stream, and a publisher the one with the leader. If
// the URLs do not lead there, the Transport dials the address that such a node advertises.
func (d Dialer) Dial(ctx context.Context, urls ...string) (*Transport, error) {
	nodes, err := streamproto.ParseNodes(urls, d.TLS, d.Credentials)
	switch {
	case err != nil:
		return nil, fmt.Errorf("native: %w", err)
	case d.Timeout != 0 && d.Timeout < minTimeout:
		return nil, fmt.Errorf("native: Dialer.Timeout is %v; use %v or more, or 0 for the default", d.Timeout, minTimeout)
	case slices.ContainsFunc(nodes, func(n streamproto.Node) bool { return n.Vhost != nodes[0].Vhost }):
		return nil, errors.New("native: the URLs have different vhosts; give each the same")
	}
	for i := range nodes {
		nodes[i].NetDial = d.NetDial
	}
	c := newClient(nodes, cmp.Or(d.Timeout, defaultTimeout))
	conn, err := c.cluster.Find(ctx, c.options(c.ctx, "ackq"), func(*streamproto.Conn) error { return nil })
	if err != nil {
		c.cancel(errClosed)
		return nil, fmt.Errorf("native: %w", err)
	}
	conn.Close()
	return &Transport{transport.NewHandle(c), c}, nil
}

// Close closes every connection. Close the Readers and Publishers that use it first: it stops them,
// as closing their broker.Conn does. It returns nil, and may be called again.
func (t *Transport) Close() error {
	t.client.cancel(errClosed)
	return nil
}
