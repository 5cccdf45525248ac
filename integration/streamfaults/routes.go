package main

import (
	"context"
	"crypto/tls"
	"log/slog"
	"strings"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream/native"
)

// A route is one way in which clients reach the cluster.
type route struct {
	name          string
	amqp, streams []string // addresses
	tls           *tls.Config
	needs         *node // the only node that it knows, or nil
}

// routes starts the load balancers, which end with ctx.
func (c *cluster) routes(ctx context.Context) ([]*route, error) {
	list, first := &route{name: "list"}, c.nodes[0]
	for _, n := range c.nodes {
		list.amqp, list.streams = append(list.amqp, n.amqp.Addr()), append(list.streams, n.plain.Addr())
	}
	all := []*route{list, {name: "one-node", amqp: []string{first.amqp.Addr()}, streams: []string{first.secure.Addr()}, tls: c.StreamTLS(), needs: first}}
	for name, pick := range map[string]policy{"round-robin": roundRobin, "random": atRandom} {
		var fronts []string
		for _, backends := range [][]string{list.amqp, list.streams} {
			listener, err := startBalancer(pick, backends)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
			fronts = append(fronts, listener.Addr().String())
		}
		all = append(all, &route{name: name, amqp: fronts[:1], streams: fronts[1:]})
	}
	return all, nil
}

// A client has the connections of one process, with default timeouts.
type client struct {
	*route
	conn  *broker.Conn
	fast  *native.Transport
	store *brokerstore.Store
}

// dial returns a client that is closed when ctx ends.
func (r *route) dial(ctx context.Context) (c *client, err error) {
	c = &client{route: r}
	dialer := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}
	if *verbose {
		dialer.Logger = slog.With("route", r.name)
	}
	if c.conn, err = dialer.Dial(ctx, "amqp://guest:guest@"+strings.Join(r.amqp, ",")); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.conn.Close() })
	url := "rabbitmq-stream://" + strings.Join(r.streams, ",")
	if r.tls != nil {
		url = "rabbitmq-stream+tls://" + strings.Join(r.streams, ",")
	}
	if c.fast, err = (native.Dialer{TLS: r.tls}).Dial(ctx, url); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.fast.Close() })
	if c.store, err = (brokerstore.Dialer{TLS: r.tls}).Dial(ctx, url); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = c.store.Close() })
	return c, nil
}
