package service

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/ackq/ackq/health"
)

// A server serves the probes and the metrics.
type server struct {
	http.Server
	addr net.Addr
	done chan struct{}
}

// serve starts the server, if there is an address.
func (s *Service) serve() error {
	probes := health.Probes{Statuses: s.probed, PausedIsReady: true}
	s.routes.Handle("/livez", probes)
	s.routes.Handle("/readyz", probes)
	if s.cfg.Telemetry != nil {
		s.routes.Handle("/metrics", s.cfg.Telemetry)
	}
	if s.cfg.Addr == "" {
		return nil
	}
	listener, err := net.Listen("tcp", s.cfg.Addr)
	if err != nil {
		setting := "Config.Addr"
		if s.env.Addr != "" {
			setting = "ACKQ_LISTEN"
		}
		return fmt.Errorf(`%w; set %s to a free address, such as ":8080"`, err, setting)
	}
	s.server = &server{
		Server: http.Server{
			Handler: &s.routes, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute,
			ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		},
		addr: listener.Addr(), done: make(chan struct{}),
	}
	s.log.Info("ackq: serving probes", "address", s.server.addr.String())
	go func() {
		defer close(s.server.done)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(fmt.Errorf("serve probes: %w", err))
		}
	}()
	return nil
}

func (srv *server) close() {
	_ = srv.Close() // the listener's error changes nothing now
	<-srv.done
}

// Addr returns where the probes are served, which is useful if Config.Addr has port 0. It is nil with no address.
func (s *Service) Addr() net.Addr {
	if s.server == nil {
		return nil
	}
	return s.server.addr
}

// ServeMux returns what is served at Config.Addr. Add routes to it, or serve it from a server of your own.
func (s *Service) ServeMux() *http.ServeMux { return &s.routes }
