package brokerstore

import (
	"context"
	"net/url"

	"github.com/ackq/ackq/internal/chunks"
)

// An inspector makes a Store a stream.Inspector.
type inspector = chunks.Holder

func (s *Store) newInspector() inspector {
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
	return chunks.Hold(chunks.New(s.life, nodes, s.timeout))
}
