package streamproto

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/ackq/ackq/internal/urls"
)

// The schemes of a URL.
const (
	PlainScheme = "rabbitmq-stream"
	TLSScheme   = "rabbitmq-stream+tls"
)

// Credentials returns the login for one connection.
type Credentials = func(context.Context) (user, password string, err error)

// A Node is where the stream plugin listens, and the login for it.
type Node struct {
	Address string      // host:port, the only part that errors may show
	TLS     *tls.Config // nil without TLS
	Vhost   string
	Login   Credentials

	NetDial func(ctx context.Context, network, addr string) (net.Conn, error) // nil means TCP
}

// TLSConfig returns what a connection to the node uses, or nil. It expects the
// node's own name in the certificate, unless the user has given another.
func (n Node) TLSConfig() *tls.Config {
	config := n.TLS.Clone()
	if config != nil && config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(n.Address)
	}
	return config
}

// ParseNodes returns a node for each host in texts. login may be nil, or replaces the users and passwords in them.
func ParseNodes(texts []string, config *tls.Config, login Credentials) (nodes []Node, err error) {
	if len(texts) == 0 {
		return nil, errors.New("no URL: pass one such as rabbitmq-stream://user:password@host:5552/")
	}
	for i, text := range texts {
		each, err := urls.Split(text)
		for ; err == nil && len(each) > 0; each = each[1:] {
			var n Node
			if n, err = parseNode(each[0], config); login != nil {
				n.Login = safely(login)
			}
			nodes = append(nodes, n)
		}
		if err != nil {
			return nil, fmt.Errorf("URL %d: %w", i+1, err)
		}
	}
	return nodes, nil
}

// parseNode puts no part of the URL in its errors: in a malformed URL any part may be the password.
func parseNode(raw string, config *tls.Config) (Node, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || strings.ContainsAny(raw, "?#") || strings.Contains(u.EscapedPath(), "@") {
		return Node{}, errors.New("malformed: write rabbitmq-stream://user:password@host:5552/vhost, with reserved characters percent-encoded")
	}
	var n Node
	port := "5552"
	switch {
	case u.Scheme == TLSScheme:
		port, n.TLS = "5551", cmp.Or(config.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
	case u.Scheme != PlainScheme:
		return Node{}, errors.New("the scheme must be " + PlainScheme + " or " + TLSScheme + ", with the port of the stream plugin and not AMQP's")
	case config != nil:
		return Node{}, errors.New("it is not encrypted, but Dialer.TLS is set: use the scheme " + TLSScheme)
	}
	n.Address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	n.Vhost = cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
	user := cmp.Or(u.User, url.UserPassword("guest", "guest"))
	password, _ := user.Password()
	n.Login = func(context.Context) (string, string, error) { return user.Username(), password, nil }
	return n, nil
}

// safely recovers from a panic in login, which runs on goroutines that are not the caller's.
func safely(login Credentials) Credentials {
	return func(ctx context.Context) (user, password string, err error) {
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("the credentials function panicked: %v", value)
			}
		}()
		if user, password, err = login(ctx); err != nil {
			return "", "", fmt.Errorf("get the credentials: %w", err)
		}
		return user, password, nil
	}
}
