package brokerstore

import (
	"context"
	"net/url"

	"github.com/ackq/ackq/internal/chunks"
)

// Inspection implements stream.Inspector. Only package stream can use the result.
func (s *Store) Inspection() chunks.Handle { return chunks.NewHandle(s.inspector) }

func (s *Store) newInspector() *chunks.Client {
	nodes := make([]chunks.Node, len(s.nodes))
	for i, n := range s.nodes {
		login := func(ctx context.Context) (user, password string, err error) {
			current, err := s.withLogin(ctx, n)
			u, _ := url.Parse(current.uri) // parseNode made it
			password, _ = u.User.Password()
			return u.User.Username(), password, err
		}
		nodes[i] = chunks.Node{Address: n.address, TLS: n.tls, Vhost: n.vhost, Login: login}
	}
	return chunks.New(s.ctx, nodes, s.timeout)
}
