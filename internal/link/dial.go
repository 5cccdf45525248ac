package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A refusal is a failure to connect that waiting will not cure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refused(err error) bool { return errors.As(err, new(refusal)) }

// dial makes one attempt at one endpoint.
func dial(ctx context.Context, cfg *Config, e *endpoint, name string) (*Session, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.timeout, fmt.Errorf("no answer within %v", e.timeout))
	defer cancel()

	auth := &login{mechanism: e.mechanism, user: e.user, password: e.password}
	if cfg.Credentials != nil {
		var err error
		if auth.user, auth.password, err = cfg.Credentials(ctx); err != nil {
			return nil, fmt.Errorf("Dialer.Credentials: %w", err)
		}
	}
	raw, err := cfg.NetDial(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	s, err := handshake(raw, e, auth, name)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = raw.Close()
		return nil, explain(err, e)
	}
	return s, nil
}

func handshake(raw net.Conn, e *endpoint, auth *login, name string) (*Session, error) {
	conn := raw
	if e.tls != nil {
		secure := tls.Client(raw, e.tls)
		if err := secure.Handshake(); err != nil {
			return nil, err
		}
		conn = secure
	}
	auth.properties = amqp.NewConnectionProperties()
	auth.properties["product"] = "ackq"
	delete(auth.properties, "version") // amqp091-go's
	auth.properties.SetClientConnectionName(name)

	sock := newSocket(raw, conn)
	c, err := amqp.Open(sock, amqp.Config{
		SASL: []amqp.Authentication{auth}, Properties: auth.properties, Vhost: e.vhost, Locale: "en_US",
		Heartbeat: e.heartbeat, ChannelMax: e.channelMax, FrameSize: maxFrame,
	})
	if err != nil {
		// amqp091-go calls any broken handshake bad credentials or a bad vhost.
		if _, spoke := Reply(err); !spoke && !errors.Is(err, amqp.ErrSASL) && sock.err() != nil {
			err = sock.err()
		}
		return nil, err
	}
	sock.expect(2 * c.Config.Heartbeat)
	return newSession(c, sock, e.addr), nil
}

// explain marks the failures that are refusals, and adds the fix.
func explain(err error, e *endpoint) error {
	var remote *net.OpError
	reply, spoke := Reply(err)
	switch {
	case spoke && reply.Code == amqp.AccessRefused:
		return refusal{fmt.Errorf("login refused; check the user and password: %w", err)}
	case spoke && reply.Code == amqp.NotAllowed && !strings.Contains(reply.Reason, "limit"):
		return refusal{fmt.Errorf("vhost %q refused; check that it exists and that the user may use it: %w", e.vhost, err)}
	case errors.Is(err, amqp.ErrSASL):
		return refusal{fmt.Errorf("the broker does not offer %s logins; set auth_mechanism in the URL", e.mechanism)}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return refusal{fmt.Errorf("check Dialer.TLS.RootCAs and the host name: %w", err)}
	case errors.Is(err, errTLSPort):
		return refusal{err}
	case errors.As(err, new(tls.RecordHeaderError)):
		return refusal{fmt.Errorf("the port does not speak TLS; use amqp:// or the broker's TLS port: %w", err)}
	case errors.As(err, &remote) && remote.Op == "remote error": // a TLS alert
		return refusal{fmt.Errorf("the broker refused the TLS handshake; check the client certificate: %w", err)}
	}
	return err
}

// Reply returns the broker's own error within err, if there is one.
func Reply(err error) (*amqp.Error, bool) {
	var reply *amqp.Error
	return reply, errors.As(err, &reply) && reply.Server
}

// Code returns the code of the broker's error within err, or 0.
func Code(err error) int {
	if reply, ok := Reply(err); ok {
		return reply.Code
	}
	return 0
}

// A login is a SASL mechanism that also asks the broker to say when a login
// fails. Otherwise RabbitMQ hangs up after 3 s, just like a cut link.
type login struct {
	mechanism, user, password string
	properties                amqp.Table
}

func (l *login) Mechanism() string { return l.mechanism }

// Response is the only call that amqp091-go makes between replacing the
// capabilities and sending them.
func (l *login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	switch l.mechanism {
	case "EXTERNAL":
		return (&amqp.ExternalAuth{}).Response()
	case "AMQPLAIN":
		return (&amqp.AMQPlainAuth{Username: l.user, Password: l.password}).Response()
	}
	return (&amqp.PlainAuth{Username: l.user, Password: l.password}).Response()
}
