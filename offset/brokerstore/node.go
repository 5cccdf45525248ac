package brokerstore

import (
	"context"
	"net/url"

	"github.com/ackq/ackq/internal/streamproto"
)

// clientURI returns the URL of n, with its present login, in the form that the stream client needs.
func clientURI(ctx context.Context, n streamproto.Node) (string, error) {
	user, password, err := n.Login(ctx)
	u := url.URL{
		Scheme: streamproto.PlainScheme,
		User:   url.UserPassword(user, password),
		Host:   n.Address,
		Path:   "/" + url.QueryEscape(n.Vhost), // the client decodes it twice
	}
	if n.TLS != nil {
		u.Scheme = streamproto.TLSScheme
	}
	return u.String(), err
}
