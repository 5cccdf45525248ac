package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A permanentError is a failure to connect that a retry will not fix.
type permanentError struct{ error }

func (r permanentError) Unwrap() error { return r.error }

func isPermanent(err error) bool { return errors.As(err, new(permanentError)) }

// shortTimeout is the highest connection_timeout that is probably meant as seconds, not milliseconds.
const shortTimeout = 300 * time.Millisecond

// A timeoutError is an attempt that ran out of time.
type timeoutError time.Duration

func (d timeoutError) Error() string { return fmt.Sprintf("no answer within %v", time.Duration(d)) }

func (c *Conn) warnAboutOptions() {
	for _, e := range c.endpoints {
		if e.warning != "" {
			c.Log.Warn("check the options in the URL", "addr", e.addr, "reason", e.warning)
		}
	}
}

// connect tries each endpoint once, starting with the one that worked last. If an endpoint's
// own timeout ran out and may be too short, it gets a second try with a longer one.
func (c *Conn) connect(ctx context.Context, role string) (*Session, error) {
	errs := make([]error, len(c.endpoints))
	first := int(c.last.Load())
	for _, longer := range []bool{false, true} {
		for n := range c.endpoints {
			i := (first + n) % len(c.endpoints)
			e := c.endpoints[i]
			if longer {
				timedOut := errors.As(errs[n], new(timeoutError)) || errors.Is(errs[n], context.DeadlineExceeded)
				if !timedOut || e.timeout > shortTimeout || e.timeout >= c.cfg.Timeout {
					continue
				}
				c.Log.Warn("connection_timeout ran out, and is in milliseconds; trying for longer", "addr", e.addr, "timeout", e.timeout)
				e.timeout = c.cfg.Timeout
			}
			s, err := c.dial(ctx, &e, role)
			if err == nil {
				c.last.Store(int32(i))
				return s, nil
			}
			errs[n] = fmt.Errorf("%s: %w", e.addr, err)
		}
	}
	return nil, errors.Join(errs...)
}

// dial makes one attempt at one endpoint.
func (c *Conn) dial(ctx context.Context, e *endpoint, role string) (_ *Session, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.timeout, timeoutError(e.timeout))
	defer cancel()

	creds := newSecret(e.user, e.password)
	if c.cfg.Credentials != nil {
		if creds, err = c.credentials(ctx); err != nil {
			return nil, err
		}
	}
	return c.login(ctx, e, creds, role)
}

func (c *Conn) login(ctx context.Context, e *endpoint, creds secret, role string) (*Session, error) {
	raw, err := c.cfg.NetDial(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	s, err := handshake(raw, e, &login{mechanism: e.mechanism, user: creds.user, password: creds.password}, c.cfg.Name+" ("+role+")")
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = raw.Close()
		return nil, explain(err, e, c.explainLogin(creds))
	}
	s.endpoint, s.secret, s.onAnswer = e, creds, c.recordAnswer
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

	peer := &protocolDetector{Conn: conn}
	endWatch := peer.watch(e.addr, raw)
	sock := newSocket(raw, peer)
	c, err := sock.open(amqp.Config{
		SASL: []amqp.Authentication{auth}, Properties: auth.properties, Vhost: e.vhost, Locale: "en_US",
		Heartbeat: e.heartbeat, ChannelMax: e.channelMax, FrameSize: maxFrame,
	})
	if err != nil {
		// amqp091-go reports any failed handshake as bad credentials or a bad vhost.
		if _, replied := Reply(err); !replied && !errors.Is(err, amqp.ErrSASL) && sock.err() != nil {
			err = sock.err()
		}
	}
	if err = endWatch(err); err != nil {
		return nil, err
	}
	sock.setIdleTimeout(2 * c.Config.Heartbeat)
	return newSession(c, sock, e.addr), nil
}

// explain marks the failures that are permanent, and adds the fix.
func explain(err error, e *endpoint, loginFix string) error {
	var remote *net.OpError
	reply, replied := Reply(err)
	switch {
	case replied && reply.Code == amqp.AccessRefused:
		return permanentError{fmt.Errorf("login refused; %s: %w", loginFix, err)}
	case replied && reply.Code == amqp.NotAllowed && !strings.Contains(reply.Reason, "limit"):
		return permanentError{fmt.Errorf("vhost %q refused; check that it exists and that the user may use it%s: %w", e.vhost, vhostHint(e.vhost), err)}
	case errors.Is(err, amqp.ErrSASL):
		return permanentError{fmt.Errorf("the broker does not offer %s logins; set auth_mechanism in the URL", e.mechanism)}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return permanentError{fmt.Errorf("check Dialer.TLS.RootCAs and the host name: %w", err)}
	case errors.Is(err, errTLSPort):
		return permanentError{err}
	case errors.As(err, new(tls.RecordHeaderError)):
		return permanentError{fmt.Errorf("the port does not speak TLS; use amqp:// or the broker's TLS port: %w", err)}
	case errors.As(err, &remote) && remote.Op == "remote error": // a TLS alert
		return permanentError{fmt.Errorf("the broker refused the TLS handshake; check the client certificate: %w", err)}
	}
	return err
}

// vhostHint names what may have been taken for a part of the vhost by mistake.
func vhostHint(vhost string) string {
	switch {
	case strings.Contains(vhost, "="):
		return " (options follow a ?, as in /vhost?heartbeat=10)"
	case strings.ContainsAny(vhost, ",;"):
		return " (several hosts go before the vhost, as in h1:5672,h2:5672/vhost)"
	case strings.Contains(vhost, "%"):
		return " (it may have been percent-encoded twice)"
	case vhost != "/" && strings.Contains(vhost, "/"):
		return " (each slash but the one after the host is part of its name)"
	}
	return ""
}

// Reply returns the broker's own error within err, if there is one.
func Reply(err error) (*amqp.Error, bool) {
	var reply *amqp.Error
	return reply, errors.As(err, &reply) && reply.Server
}

// CloseError returns the error for what amqp091-go's NotifyClose has sent, which is nil after a clean close.
func CloseError(reason *amqp.Error) error {
	if reason == nil {
		return amqp.ErrClosed
	}
	return reason
}

// Code returns the code of the broker's error within err, or 0.
func Code(err error) int {
	if reply, ok := Reply(err); ok {
		return reply.Code
	}
	return 0
}

// A login is a SASL mechanism that also asks the broker to say when a login fails.
// Otherwise RabbitMQ closes the socket after 3 s, which looks like a network failure.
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
