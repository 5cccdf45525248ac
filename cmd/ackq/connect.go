package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/internal/ops/silence"
)

const defaultURL = "amqp://localhost:5672/"

// editURLs returns text with edit applied to each of its URLs, or "" if it is
// malformed. There is no error, since that would quote the password.
func editURLs(text string, edit func(*url.URL)) string {
	urls, err := broker.SplitURLs(text)
	if err != nil {
		return ""
	}
	for i, raw := range urls {
		u, err := url.Parse(raw)
		if err != nil {
			return ""
		}
		edit(u)
		urls[i] = u.String()
	}
	return strings.Join(urls, ",")
}

// tlsFlagNames replaces the variables at the start of an error from environ with their flags.
var tlsFlagNames = strings.NewReplacer(
	"environ: ACKQ_TLS_CA:", "--tls-ca:", "environ: ACKQ_TLS_CERT and ACKQ_TLS_KEY", "--tls-cert and --tls-key", "\n", "; ",
)

// tlsConfig returns nil if no TLS option is set.
func (a *app) tlsConfig() (*tls.Config, error) {
	variable := func(name, flag string) string { return name + "=" + cmp.Or(flag, a.getenv(name)) }
	env, err := environ.Parse([]string{variable("ACKQ_TLS_CA", a.tls.CA), variable("ACKQ_TLS_CERT", a.tls.Cert), variable("ACKQ_TLS_KEY", a.tls.Key)})
	if err != nil {
		return nil, usagef("%s", tlsFlagNames.Replace(err.Error()))
	}
	cfg := env.TLS
	if name := cmp.Or(a.tls.ServerName, a.getenv("ACKQ_TLS_SERVER_NAME")); name != "" { // the flag takes names that Parse refuses
		cfg = cmp.Or(cfg, &tls.Config{MinVersion: tls.VersionTLS12})
		cfg.ServerName = name
	}
	return cfg, nil
}

func (a *app) dial(ctx context.Context, d broker.Dialer) (_ *broker.Conn, err error) {
	if d.TLS, err = a.tlsConfig(); err != nil {
		return nil, err
	}
	d.Name, d.Timeout, d.NetDial = "ackq", a.timeout, a.netDial
	conn, err := withTimeout(ctx, a.timeout, func(ctx context.Context) (*broker.Conn, error) { return d.Dial(ctx, a.url) })
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, failf(exitUnavailable, "%w; check that the broker is up, and --url or ACKQ_URL", err)
	} else if err != nil {
		return nil, codedError{err, exitUnavailable}
	}
	return conn, nil
}

// withConn runs f with a connection. A Conn would reconnect for ever, so f's context ends once
// an outage has lasted for --timeout.
func (a *app) withConn(ctx context.Context, f func(context.Context, *broker.Conn) error) error {
	conn, err := a.dial(ctx, broker.Dialer{Logger: a.logger(slog.LevelWarn), Heartbeat: min(a.timeout/2, 10*time.Second)})
	if err != nil {
		return err
	}
	defer conn.Close()
	watched, cancel := context.WithCancel(ctx)
	defer cancel()
	outage := make(chan error, 1)
	go func() {
		outage <- awaitOutage(watched, conn, a.timeout)
		cancel()
	}()
	err = f(watched, conn)
	cancel()
	if cause := <-outage; cause != nil && err != nil {
		return failf(exitUnavailable, "gave up after --timeout of %v, since %w: %w", a.timeout, cause, err)
	}
	return err
}

// awaitOutage returns an error once an outage has lasted for limit, or nil when ctx ends.
func awaitOutage(ctx context.Context, conn *broker.Conn, limit time.Duration) error {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for lastHealthy := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		switch s := conn.Status(); {
		case s.Connected && s.Blocked == "":
			lastHealthy = time.Now()
		case time.Since(lastHealthy) < limit:
		case s.Connected:
			return fmt.Errorf("the broker blocks publishing (%s)", s.Blocked)
		default:
			return fmt.Errorf("the broker is away (%w)", s.Err)
		}
	}
}

// withTimeout calls f with a timeout.
func withTimeout[T any](ctx context.Context, limit time.Duration, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return f(ctx)
}

// whileAnswered calls f, which may make many calls on conn, with a timeout for each lookup or declaration.
func whileAnswered[T any](ctx context.Context, conn *broker.Conn, limit time.Duration, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := silence.WithTimeout(ctx, conn, limit)
	defer cancel()
	return f(ctx)
}

// withGrace returns a context that ends the grace time after ctx ends.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	graceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return graceCtx, func() { stop(); cancel() }
}
