package brokerstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/topology"
)

const defaultTimeout = 5 * time.Second

// A Dialer holds the settings of a [Store]. Its zero value is ready to use.
type Dialer struct {
	// TLS is for rabbitmq-stream+tls URLs, and with it no others are accepted. Nil
	// trusts the system's roots. An empty ServerName means the host of each URL.
	TLS *tls.Config

	// Timeout is how long the broker may take to answer before its connection
	// counts as lost, and how long a saved position may take to show. Zero means
	// 5 seconds.
	Timeout time.Duration
}

// Dial is [Dialer.Dial] with the default settings.
func Dial(ctx context.Context, urls ...string) (*Store, error) {
	return Dialer{}.Dial(ctx, urls...)
}

// Dial connects to the first of urls that works, and fails if none does. They are
// nodes of one cluster, each written as
//
//	rabbitmq-stream://user:password@host:5552/vhost
//	rabbitmq-stream+tls://user:password@host:5551/vhost
//
// with reserved characters percent-encoded. The defaults are guest:guest, the
// ports shown and the vhost "/". One string may list several hosts, as in
// h1:5552,h2:5552, or several URLs. The Store outlives ctx.
func (d Dialer) Dial(ctx context.Context, urls ...string) (*Store, error) {
	return d.dial(ctx, nil, urls)
}

func (d Dialer) dial(ctx context.Context, login streamproto.Credentials, urls []string) (*Store, error) {
	nodes, err := streamproto.ParseNodes(urls, d.TLS, login)
	if err != nil {
		return nil, fmt.Errorf("brokerstore: %w", err)
	}
	if d.Timeout < 0 {
		return nil, fmt.Errorf("brokerstore: Dialer.Timeout is %v: it cannot be negative", d.Timeout)
	}
	s := &Store{nodes: nodes, timeout: cmp.Or(d.Timeout, defaultTimeout), lock: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.inspector = chunks.NewHandle(chunks.New(s.ctx, nodes, s.timeout))
	s.close = sync.OnceValue(s.shutDown)
	if err := s.do(ctx, func(context.Context, *conn) error { return nil }); err != nil {
		go func() { _ = s.Close() }() // it may have to wait, and ctx may have ended
		return nil, fmt.Errorf("brokerstore: %w", err)
	}
	return s, nil
}

// connect ignores the caller's context, or calls with short deadlines would never
// get past a silent node.
func (s *Store) connect() error {
	var errs []error
	for range s.nodes {
		n := s.nodes[s.next]
		err := s.probe(n)
		if err == nil {
			if s.conn, err = s.open(n); err == nil {
				return nil
			}
		}
		errs = append(errs, fmt.Errorf("connect to %s: %w", n.Address, err))
		s.next = (s.next + 1) % len(s.nodes)
	}
	return errors.Join(errs...)
}

// probe checks that a node is up before the client dials it. The client's own dial and
// TLS handshake have no timeout, and it hides why a handshake failed.
func (s *Store) probe(n streamproto.Node) error {
	ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if n.TLS != nil {
		dial = (&tls.Dialer{Config: n.TLSConfig()}).DialContext
	}
	c, err := dial(ctx, "tcp", n.Address)
	if streamproto.NeedsChange(err) {
		return err
	} else if err != nil {
		// Not wrapped, so that this deadline is not taken for the caller's.
		return topology.Unavailable(fmt.Errorf("%s; check that the node is up, with the rabbitmq_stream plugin on this port", err.Error()))
	}
	_ = c.Close()
	return nil
}

// open gives up on a client that is stuck. It gets stuck only on a node that answered
// a moment before, so an outage does not leak many goroutines.
func (s *Store) open(n streamproto.Node) (*conn, error) {
	type result struct {
		conn *conn
		err  error
	}
	ctx, cancel := context.WithTimeout(s.ctx, 2*s.timeout)
	defer cancel()
	opened := make(chan result)
	s.dialing.Go(func() {
		var c *conn
		uri, err := clientURI(ctx, n)
		if err == nil {
			c, err = openConn(uri, n.TLSConfig(), s.timeout)
		}
		select {
		case opened <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				c.close()
			}
		}
	})
	select {
	case r := <-opened:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, topology.Unavailable(fmt.Errorf("the handshake did not finish within %v", 2*s.timeout))
	}
}
