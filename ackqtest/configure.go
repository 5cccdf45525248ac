package ackqtest

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/service"
)

// serviceConfig returns the user's Config, with the broker in place of the network.
func (r *run) serviceConfig(log io.Writer) service.Config {
	cfg := r.Config
	cfg.URLs, cfg.Addr, cfg.NoSignals = []string{r.broker.URL}, "", true
	cfg.Environ = slices.DeleteFunc(append([]string{}, cfg.Environ...), func(v string) bool {
		return strings.HasPrefix(v, "ACKQ_URL=") || strings.HasPrefix(v, "ACKQ_LISTEN=") || strings.HasPrefix(v, "ACKQ_TLS_")
	})
	d := &cfg.Dialer
	d.NetDial, d.TLS, d.Credentials = r.broker.NetDial, nil, nil
	d.Heartbeat = time.Minute // the most that the broker allows; each one costs real time
	d.Logger = cmp.Or(d.Logger, slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{ReplaceAttr: r.logElapsed})))
	if cfg.Telemetry != nil {
		cfg.Telemetry = hookedTelemetry{cfg.Telemetry, r.addHooks(cfg.Telemetry.Hooks())}
	} else {
		d.Hooks = r.addHooks(d.Hooks)
	}
	return cfg
}

// logElapsed shows a log line's time as the Report does.
func (r *run) logElapsed(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime {
		return slog.Duration("at", a.Value.Time().Sub(r.recorder.began))
	}
	return a
}

type hookedTelemetry struct {
	service.Telemetry
	hooks observe.Hooks
}

func (t hookedTelemetry) Hooks() observe.Hooks { return t.hooks }

// addHooks returns hooks that call both the run and the user's.
func (r *run) addHooks(user observe.Hooks) observe.Hooks {
	both := user
	both.Start = func(from observe.Source, status func() health.Status) func() {
		stopped, userStopped := r.readerStarts(from.Name, status), func() {}
		if user.Start != nil {
			if f := user.Start(from, status); f != nil {
				userStopped = f
			}
		}
		return func() { userStopped(); stopped() }
	}
	both.Handle = func(ctx context.Context, from observe.Source, batch []*envelope.Envelope) (context.Context, func(error)) {
		end := r.handlerStarts(batch)
		if user.Handle == nil {
			return ctx, end
		}
		ctx, userEnd := user.Handle(ctx, from, batch)
		if userEnd == nil {
			return ctx, end
		}
		return ctx, func(err error) { userEnd(err); end(err) }
	}
	return both
}
