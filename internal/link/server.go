package link

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
)

// A Server is the host and port of a URL.
type Server struct {
	Host string
	Port int
}

type serverKey struct{}

// ServerOf returns the broker that a Send, Handle or Receive hook is called for, given its context.
func ServerOf(ctx context.Context) (Server, bool) {
	e, ok := ctx.Value(serverKey{}).(*endpoint)
	if !ok {
		return Server{}, false
	}
	host, port, _ := net.SplitHostPort(e.addr)
	n, _ := strconv.Atoi(port)
	return Server{host, n}, true
}

// withServer adds to ctx where l is or was last connected, or else where it will try first.
func (l *Link) withServer(ctx context.Context) context.Context {
	e := l.latest.Load()
	if e == nil {
		e = &l.conn.endpoints[l.conn.last.Load()]
	}
	return context.WithValue(ctx, serverKey{}, e)
}

// Hooks returns the Dialer's hooks, wrapped so that ServerOf works on their contexts.
func (c *Conn) Hooks() observe.Hooks { return c.hooks }

func (c *Conn) addServers(h observe.Hooks) observe.Hooks {
	if send := h.Send; send != nil {
		h.Send = func(ctx context.Context, m observe.Outgoing) (map[string]string, func(error)) {
			return send(c.Publish.withServer(ctx), m)
		}
	}
	if handle := h.Handle; handle != nil {
		h.Handle = func(ctx context.Context, from observe.Source, batch []*envelope.Envelope) (context.Context, func(error)) {
			return handle(c.Consume.withServer(ctx), from, batch)
		}
	}
	if receive := h.Receive; receive != nil {
		h.Receive = func(ctx context.Context, from observe.Source, batch []*envelope.Envelope, since time.Time) {
			receive(c.Consume.withServer(ctx), from, batch, since)
		}
	}
	return h
}
