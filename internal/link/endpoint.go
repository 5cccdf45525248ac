package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// An endpoint is one parsed URL. Only addr and vhost may be shown.
type endpoint struct {
	addr, vhost        string
	user, password     string
	mechanism          string
	heartbeat, timeout time.Duration
	channelMax         uint16
	tls                *tls.Config
}

// errMalformed quotes nothing: when a URL does not parse as meant, any part of
// it may be the password.
var errMalformed = errors.New("it is not of the form amqp[s]://user:password@host:port/vhost; " +
	"percent-encode any of #?/%@ and spaces in the user, password or vhost, or use Dialer.Credentials")

func parseEndpoint(raw string, cfg *Config) (endpoint, error) {
	raw = strings.TrimSpace(raw)
	_, rest, ok := strings.Cut(raw, "://")
	// An @ beyond the host means that a raw password ended the host early.
	if end := strings.IndexAny(rest, "/?#"); !ok || end >= 0 && strings.Contains(rest[end:], "@") {
		return endpoint{}, errMalformed
	}
	u, err := url.Parse(raw)
	if err != nil {
		return endpoint{}, errMalformed
	}
	uri, err := amqp.ParseURI(raw)
	if err != nil {
		if _, err := amqp.ParseURI(strings.SplitN(raw, "?", 2)[0]); err == nil {
			return endpoint{}, errors.New("heartbeat, connection_timeout and channel_max must be whole numbers")
		}
		return endpoint{}, errMalformed
	}
	if uri.Port < 1 || uri.Port > 65535 {
		return endpoint{}, errMalformed
	}
	if err := field.CheckText("the vhost", uri.Vhost); err != nil {
		return endpoint{}, err
	}
	e := endpoint{
		addr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), vhost: uri.Vhost,
		user: uri.Username, password: uri.Password, mechanism: "PLAIN",
		heartbeat: cfg.Heartbeat, timeout: cfg.Timeout, channelMax: uri.ChannelMax,
	}
	if seconds, _ := strconv.Atoi(u.Query().Get("heartbeat")); seconds > 0 {
		e.heartbeat = time.Duration(seconds) * time.Second
	}
	if uri.ConnectionTimeout > 0 {
		e.timeout = time.Duration(uri.ConnectionTimeout) * time.Millisecond
	}
	if len(uri.AuthMechanism) > 0 {
		e.mechanism = strings.ToUpper(uri.AuthMechanism[0])
		if e.mechanism != "PLAIN" && e.mechanism != "AMQPLAIN" && e.mechanism != "EXTERNAL" {
			return endpoint{}, errors.New("auth_mechanism must be plain, amqplain or external")
		}
	}
	switch {
	case uri.Scheme == "amqps":
		e.tls, err = tlsConfig(&uri, cfg.TLS)
	case cfg.TLS != nil || uri.CertFile != "" || uri.CACertFile != "":
		err = errors.New("TLS is configured, but amqp:// would send the password in the clear; use amqps://")
	}
	return e, err
}

// tlsConfig adds what the URL says to a copy of base.
func tlsConfig(uri *amqp.URI, base *tls.Config) (*tls.Config, error) {
	cfg := base.Clone()
	if cfg == nil {
		cfg = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if uri.ServerName != "" {
		cfg.ServerName = uri.ServerName
	} else if cfg.ServerName == "" {
		cfg.ServerName = uri.Host
	}
	if uri.CACertFile != "" {
		pem, err := os.ReadFile(uri.CACertFile)
		if err != nil {
			return nil, fmt.Errorf("cacertfile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("cacertfile %s holds no PEM certificate", uri.CACertFile)
		}
	}
	if certFile, keyFile := uri.CertFile, uri.KeyFile; certFile != "" || keyFile != "" {
		// Read for each connection, so that a renewed certificate is picked up.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, err := tls.LoadX509KeyPair(certFile, keyFile)
			return &cert, err
		}
		if _, err := cfg.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("certfile and keyfile: %w", err)
		}
	}
	return cfg, nil
}
