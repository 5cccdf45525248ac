// Package ackqtest tests workers with nothing installed.
//
// [RunHandler] and [RunService] take messages through all their attempts on virtual
// time, and report what was published and dead-lettered. [Run] calls a handler once.
//
// A [Broker] is for all other tests: it speaks AMQP 0-9-1 as RabbitMQ 4.2 does, or 4.3
// after [Broker.SetVersion], so the real client code runs against it, and it can be
// made to fail. It has classic queues, quorum queues and streams.
//
// The Broker is for tests and demos only. It listens on loopback, has one
// well-known login, and keeps nothing on disk. What it does not implement closes
// the connection with code 540; docs/testing.md in ackq's repository lists the differences.
package ackqtest

import (
	"context"
	"fmt"
	"net"

	"github.com/ackq/ackq/internal/server"
)

// A Broker is an AMQP broker inside this process. It is safe for concurrent use.
type Broker struct {
	// URL is what to dial. Its user and password are "guest", and its vhost "/".
	URL string

	server   *server.Server
	listener net.Listener // nil if it is in memory only
}

// NewBroker starts a Broker on a free loopback port, and panics if there is
// none. The caller should Close it.
func NewBroker() *Broker {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		if l, err = net.Listen("tcp", "[::1]:0"); err != nil {
			panic(fmt.Sprintf("ackqtest: cannot listen on loopback: %v", err))
		}
	}
	return serve(l)
}

// Listen starts a Broker on a loopback address, such as "127.0.0.1:5672",
// "[::1]:0" or "localhost:5672". It refuses any other, since everyone knows the
// Broker's login. The caller should Close it.
func Listen(addr string) (*Broker, error) {
	host, port, err := net.SplitHostPort(addr)
	if host == "localhost" { // not looked up: a resolver could return any address
		host = "127.0.0.1"
	}
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("ackqtest: %q is not a loopback address with a port; use one such as 127.0.0.1:5672", addr)
	}
	l, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fmt.Errorf("ackqtest: %w", err)
	}
	return serve(l), nil
}

func serve(l net.Listener) *Broker {
	b := &Broker{URL: url(l.Addr().String()), server: server.New(), listener: l}
	b.server.Serve(l)
	return b
}

// NewInMemoryBroker starts a Broker that has no port, and is reached only
// through [Broker.NetDial]. The caller should Close it.
//
// Made inside a testing/synctest bubble, it runs on that bubble's clock, so
// hours of delays and timeouts pass at once.
func NewInMemoryBroker() *Broker {
	// Not the default port, so that forgetting NetDial cannot reach a real broker.
	return &Broker{URL: url("localhost:1"), server: server.New()}
}

func url(addr string) string {
	return "amqp://" + server.User + ":" + server.Password + "@" + addr + "/"
}

// NetDial connects to the Broker in memory, whatever the address. It is for
// broker.Dialer.NetDial.
func (b *Broker) NetDial(ctx context.Context, _, _ string) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	conn, err := b.server.Connect()
	if err != nil {
		return nil, fmt.Errorf("ackqtest: %w", err)
	}
	return conn, nil
}

// Close drops every connection, forgets every message, and waits for the
// Broker's goroutines. It is safe to call again.
func (b *Broker) Close() {
	if b.listener != nil {
		_ = b.listener.Close()
	}
	b.server.Close()
}

// DropConnections cuts every connection, as a network failure does. Unacked
// messages go back to their queues, and exclusive queues are deleted.
func (b *Broker) DropConnections() { b.server.DropConnections() }

// RefuseConnections sets whether new connections are refused. With [Broker.DropConnections] it
// makes an outage.
func (b *Broker) RefuseConnections(refuse bool) { b.server.RefuseConnections(refuse) }

// BlockPublishers raises or clears a memory alarm. During one, the Broker stops
// reading from each connection as soon as it publishes.
func (b *Broker) BlockPublishers(block bool) { b.server.BlockPublishers(block) }

// NackPublishes sets whether every queue refuses what clients publish, as a full
// one does. That includes a consumer's retry and dead-letter copies.
func (b *Broker) NackPublishes(nack bool) { b.server.NackPublishes(nack) }
