package native

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

// A client is the transport.Transport behind a Transport.
type client struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	cluster   *streamproto.Cluster
	timeout   time.Duration
	inspector *chunks.Client
}

func newClient(nodes []streamproto.Node, timeout time.Duration) *client {
	c := &client{cluster: &streamproto.Cluster{Nodes: nodes}, timeout: timeout}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.inspector = chunks.New(c.ctx, nodes, timeout)
	c.inspector.OnReplica = func(ctx context.Context, stream string, f func(*streamproto.Conn) error) error {
		conn, err := c.findReplica(ctx, c.options(c.ctx, "ackq (inspector)"), stream, f)
		if err == nil {
			conn.Close()
		}
		return err
	}
	return c
}

func (c *client) Context() context.Context  { return c.ctx }
func (c *client) Vhost() string             { return c.cluster.Nodes[0].Vhost }
func (c *client) Inspector() *chunks.Client { return c.inspector }

func (c *client) Decoder(s *link.Session) transport.Decoder { return rulesOf(s).Decode }

func rulesOf(s *link.Session) amqp10.Rules {
	return amqp10.Rules{JoinsData: s.AtLeast(4, 0), QueueAddress: s.AtLeast(4, 2), FrameMax: s.FrameMax()}
}

func (c *client) options(lifetime context.Context, name string) streamproto.Options {
	return streamproto.Options{Name: name, Timeout: c.timeout, Heartbeat: c.heartbeat(), Lifetime: lifetime}
}

func (c *client) heartbeat() time.Duration { return (c.timeout / 2).Truncate(time.Second) }

// findReplica returns a connection on which subscribe has worked.
func (c *client) findReplica(ctx context.Context, opts streamproto.Options, stream string, subscribe func(*streamproto.Conn) error) (*streamproto.Conn, error) {
	return c.cluster.Find(ctx, opts, func(conn *streamproto.Conn) error {
		if err := subscribe(conn); !errors.Is(err, streamproto.ErrNoReplica) {
			return err
		}
		members, err := conn.Members(stream)
		if err != nil {
			return err
		}
		if members.Leader != "" {
			members.Replicas = append(members.Replicas, members.Leader)
		}
		return &streamproto.WrongNodeError{Why: "the node has no running replica of the stream", Nodes: members.Replicas}
	})
}

// findLeader returns a connection on which declare has worked. Any node would take the messages and pass
// them on. But one that it lost on the way would be dropped as a repeat, once a later one was stored.
func (c *client) findLeader(ctx context.Context, stream string, declare func(*streamproto.Conn) error) (*streamproto.Conn, error) {
	return c.cluster.Find(ctx, c.options(ctx, "ackq (publishing to "+stream+")"), func(conn *streamproto.Conn) error {
		switch members, err := conn.Members(stream); {
		case errors.Is(err, streamproto.ErrNoReplica), err == nil && members.Leader == "":
			return &streamproto.WrongNodeError{Why: "the stream has no leader at present; it needs most of its replicas"}
		case err != nil:
			return err
		case members.Leader != conn.Advertised:
			why := "the stream's leader is on " + members.Leader + "; list every node in the URL, or set stream.advertised_host to a name that leads there"
			return &streamproto.WrongNodeError{Why: why, Nodes: []string{members.Leader}}
		}
		return declare(conn)
	})
}
