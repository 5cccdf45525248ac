package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"os"
	"reflect"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/pool"
)

const (
	defaultURL   = "amqp://localhost:5672/"
	defaultDrain = 25 * time.Second
)

// Config holds a Service's options. The zero value is ready to use.
type Config struct {
	// URLs are the nodes of one cluster, as for [broker.Dialer.Dial]. Empty means
	// ACKQ_URL, or else localhost.
	URLs []string

	// Dialer holds the connection's options, and the logger. If it has no TLS, the
	// ACKQ_TLS_ variables apply.
	Dialer broker.Dialer

	// Workers bounds all handlers together. Queues and streams share them by their Weight,
	// and their own Workers is then a limit for each. Zero means no shared pool: each
	// has its own Workers, which is 1 by default.
	//
	// ACKQ_WORKERS overrides it. If Workers is zero here, a queue or stream that sets no
	// Workers of its own still runs one handler at a time.
	Workers int

	// Drain is how long a shutdown lets handlers and jobs finish. Closing usually takes
	// up to 1 s more, and 9 s if the broker does not answer. Zero means 25 s. ACKQ_DRAIN overrides it.
	Drain time.Duration

	// Addr is where /livez, /readyz and /metrics are served, such as ":8080". They can
	// show a handler's errors, so keep it off the public network. Empty means that
	// nothing is served. ACKQ_LISTEN overrides it.
	Addr string

	// Telemetry adds metrics and traces. Package telemetry/exporter has one. Nil means none.
	Telemetry Telemetry

	// RemoteControl sets [consumer.Config.RemoteControl] for every stream, and every queue that
	// has a name. An operator can then see and pause them. ACKQ_REMOTE_CONTROL overrides it.
	RemoteControl bool

	// NoSignals leaves SIGTERM and SIGINT to the program. Only Run's context then begins a drain.
	NoSignals bool

	// Environ is read in place of [os.Environ], unless it is nil. An empty slice
	// turns the ACKQ_ variables off. Package environ describes them.
	Environ []string
}

// Telemetry observes a Service. It is an interface so that a program without it links no OpenTelemetry.
type Telemetry interface {
	http.Handler // serves /metrics

	// Hooks are given to the connection.
	Hooks() observe.Hooks

	// Shutdown is called as Run or Close ends, to send what is left.
	Shutdown(context.Context) error
}

func (cfg *Config) check() error {
	switch {
	case cfg.Workers < 0 || cfg.Workers > math.MaxUint16:
		return fmt.Errorf("Config.Workers is %d; use 1 to %d, or 0 for no shared pool", cfg.Workers, math.MaxUint16)
	case cfg.Drain < 0:
		return errors.New("Config.Drain is negative; 0 means 25s")
	case cfg.Telemetry != nil && !reflect.ValueOf(cfg.Dialer.Hooks).IsZero():
		return errors.New("Config.Telemetry would replace Config.Dialer.Hooks; set one, or return both kinds from a Hooks method of your own")
	}
	return nil
}

// configure applies the environment and the defaults.
func (s *Service) configure(cfg Config) (err error) {
	s.cfg, s.log = cfg, cmp.Or(cfg.Dialer.Logger, slog.Default())
	if err = cfg.check(); err != nil {
		return err
	}
	if cfg.Environ == nil {
		cfg.Environ = os.Environ()
	}
	if s.env, err = environ.Parse(cfg.Environ); err != nil {
		return err
	}
	if len(cfg.URLs) > 0 {
		s.env.URLs = nil // so that explainDial does not blame the variable
	} else if cfg.URLs = s.env.URLs; len(cfg.URLs) == 0 {
		cfg.URLs = []string{defaultURL}
	}
	cfg.Dialer.TLS = cmp.Or(cfg.Dialer.TLS, s.env.TLS)
	cfg.Drain, cfg.Addr = cmp.Or(s.env.Drain, cfg.Drain, defaultDrain), cmp.Or(s.env.Addr, cfg.Addr)
	s.serial = cfg.Workers == 0
	if cfg.Workers = cmp.Or(s.env.Workers, cfg.Workers); cfg.Workers > 0 {
		s.pool = pool.New(cfg.Workers)
	}
	if cfg.Telemetry != nil {
		cfg.Dialer.Hooks = cfg.Telemetry.Hooks()
	}
	s.cfg = cfg
	return nil
}

// explainDial adds which variables a failed dial has used.
func (s *Service) explainDial(err error) error {
	if len(s.env.URLs) > 0 {
		err = fmt.Errorf("%w (the URL is from ACKQ_URL)", err)
	}
	if s.env.TLS != nil && s.cfg.Dialer.TLS == s.env.TLS {
		err = fmt.Errorf("%w (Dialer.TLS is from the ACKQ_TLS_ variables)", err)
	}
	return err
}
