package brokerstore

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strings"
)

const (
	plainScheme = "rabbitmq-stream"
	tlsScheme   = "rabbitmq-stream+tls"
)

// A node is one URL, checked.
type node struct {
	address string      // host:port, the only part that errors may show
	uri     string      // in the form that the client needs
	tls     *tls.Config // nil without TLS
	vhost   string
}

// parseNode puts no part of the URL in its errors: in a malformed URL any part may be the password.
func parseNode(raw string, config *tls.Config) (node, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" || strings.ContainsAny(raw, "?#") || strings.Contains(u.EscapedPath(), "@") {
		return node{}, errors.New("malformed: write rabbitmq-stream://user:password@host:5552/vhost, with reserved characters percent-encoded")
	}
	var n node
	port := "5552"
	switch {
	case u.Scheme == tlsScheme:
		port, n.tls = "5551", cmp.Or(config.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
		n.tls.ServerName = cmp.Or(n.tls.ServerName, u.Hostname())
	case u.Scheme != plainScheme:
		return node{}, errors.New("the scheme must be " + plainScheme + " or " + tlsScheme + ", with the port of the stream plugin and not AMQP's")
	case config != nil:
		return node{}, errors.New("it is not encrypted, but Dialer.TLS is set: use the scheme " + tlsScheme)
	}
	n.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	n.vhost = cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
	n.uri = (&url.URL{
		Scheme: u.Scheme,
		User:   cmp.Or(u.User, url.UserPassword("guest", "guest")),
		Host:   n.address,
		Path:   "/" + url.QueryEscape(n.vhost), // the client decodes it twice
	}).String()
	return n, nil
}
