// Package service runs a whole worker process: its queues, stream readers and
// background jobs, on one connection and one pool of workers.
//
// A [Service] reads its settings from the environment, serves probes and metrics,
// and drains on SIGTERM or SIGINT. It uses only ackq's public API, so a program
// can also take the parts from packages consumer, pool, environ and health.
package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/environ"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/publisher"
)

// ErrClosed is returned by Run and Publisher once the Service has stopped.
var ErrClosed = errors.New("service: closed")

// A Service runs handlers and jobs together. Add them, and then call [Service.Run].
// It is safe for concurrent use.
type Service struct {
	cfg    Config // with the environment and the defaults applied
	env    *environ.Settings
	log    *slog.Logger
	pool   *pool.Pool // nil without Config.Workers
	serial bool       // the code has no pool, so a part with no Workers expects to run one handler at a time
	routes http.ServeMux
	server *server // nil without Config.Addr

	stopping context.Context // ends when the drain begins
	stop     context.CancelFunc
	forced   context.Context // ends when there is no more time for anything
	force    context.CancelFunc
	done     chan struct{} // closed when all is closed

	mu         sync.Mutex
	conn       *broker.Conn // nil while New dials
	state      health.State // Idle until Run, then Subscribing, Subscribed, Draining and Closed
	parts      []*part
	jobs       []job
	publishers []*publisher.Publisher
	sendsTo    []string // the partitioned queues of the publishers
	errs       []error  // for Run to return
}

// New reads the environment, starts to serve probes if there is an address, and
// connects. It waits for a broker that is down, until ctx ends. After New returns,
// ctx has no effect on the Service.
//
// Call [Service.Run] or [Service.Close] to release it.
func New(ctx context.Context, cfg Config) (*Service, error) {
	s := &Service{done: make(chan struct{})}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.forced, s.force = context.WithCancel(context.Background())
	err := s.configure(cfg)
	if err == nil {
		err = s.serve()
	}
	if err == nil {
		err = s.dial(ctx)
	}
	if err != nil {
		if s.server != nil {
			s.server.close()
		}
		return nil, fmt.Errorf("service: %w", err)
	}
	return s, nil
}

func (s *Service) dial(ctx context.Context) error {
	conn, err := s.cfg.Dialer.Dial(ctx, s.cfg.URLs...)
	if err != nil {
		return s.explainDial(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
	return nil
}

// Conn returns the connection, for declarations and for whatever else needs one.
// The Service closes it last.
func (s *Service) Conn() *broker.Conn { return s.conn }

// Publisher returns a publisher for handlers and jobs to use. The Service closes it
// after they have finished, and so waits for the confirms of what they have sent.
// Make each one once, and share it. The environment can replace a count in cfg.Partitions.
//
// The Service does not close what is made from [Service.Conn], such as a stream.Publisher or an
// rpc.Client, and Run closes that connection. So wait for such a publisher's confirms in the handler or job.
func (s *Service) Publisher(ctx context.Context, cfg publisher.Config) (*publisher.Publisher, error) {
	cfg, err := s.env.Publisher(cfg)
	if err != nil {
		return nil, fmt.Errorf("service: %w", err)
	}
	p, err := publisher.New(ctx, s.conn, cfg)
	s.mu.Lock()
	closed := s.state == health.Closed
	if err == nil && !closed {
		if s.publishers = append(s.publishers, p); cfg.Partitions != 0 {
			s.sendsTo = append(s.sendsTo, cfg.Exchange)
		}
	}
	s.mu.Unlock()
	switch {
	case closed && err == nil:
		return nil, errors.Join(ErrClosed, p.Close(ctx))
	case closed:
		return nil, ErrClosed
	}
	return p, err
}

// Close releases a Service that is not going to run. If it is running, Close stops it
// at once, as a second signal does, and Run returns what that has interrupted.
// It is safe to call again, and after Run.
func (s *Service) Close() error {
	if s.begin() == nil {
		s.stop()
		return s.finish(s.stopping)
	}
	if !s.isDone() {
		s.note(errors.New("stopped at once by Close"))
	}
	s.stop()
	s.force()
	<-s.done
	return nil
}
