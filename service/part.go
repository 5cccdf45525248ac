package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/stream"
)

// A reader is a consumer.Consumer or a stream.Reader.
type reader interface {
	Run(context.Context, envelope.Handler) error
	RunBatch(context.Context, envelope.BatchHandler) error
	Pause()
	Resume()
	Status() health.Status
	Close(context.Context) error
}

// A part is one queue or stream, with its handler.
type part struct {
	kind, name string // kind is "queue" or "stream"
	address    string // its name in Service.Queues; empty for a temporary queue
	open       func(context.Context) (reader, error)
	single     envelope.Handler
	batch      envelope.BatchHandler // used if single is nil

	// Guarded by Service.mu.
	reader      reader // nil until Run has opened it
	paused      bool
	unavailable error // why it could not be opened so far
}

func (p *part) run(ctx context.Context) error {
	if p.single != nil {
		return p.reader.Run(ctx, p.single)
	}
	return p.reader.RunBatch(ctx, p.batch)
}

// wrap adds the part's name to err, unless that is nil.
func (p *part) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", p.kind, p.name, err)
}

// Handle has Run consume a queue, and call h for each message. The Service sets
// cfg.Pool, keeps cfg.Drain within its own, and applies the environment.
//
// Run returns any mistake in cfg before it declares anything. Handle panics once Run has been called.
func (s *Service) Handle(cfg consumer.Config, h envelope.Handler) { s.addQueue(cfg, &part{single: h}) }

// HandleBatch is [Service.Handle] for a handler that takes up to cfg.BatchSize messages at a time.
func (s *Service) HandleBatch(cfg consumer.Config, h envelope.BatchHandler) {
	s.addQueue(cfg, &part{batch: h})
}

// HandleStream is [Service.Handle] for a stream.
func (s *Service) HandleStream(cfg stream.Config, h envelope.Handler) {
	s.addStream(cfg, &part{single: h})
}

// HandleStreamBatch is [Service.HandleBatch] for a stream.
func (s *Service) HandleStreamBatch(cfg stream.Config, h envelope.BatchHandler) {
	s.addStream(cfg, &part{batch: h})
}

func (s *Service) addQueue(cfg consumer.Config, p *part) {
	p.kind, p.name = "queue", cfg.Queue
	if !cfg.QueueOptions.Exclusive && !cfg.QueueOptions.AutoDelete {
		p.address = cfg.Queue
	}
	cfg.RemoteControl = cfg.RemoteControl || s.cfg.RemoteControl && cfg.Queue != ""
	sharedErr := s.share(p, &cfg.Pool, &cfg.Workers, &cfg.Drain)
	cfg, err := s.env.Consumer(cfg)
	if err = cmp.Or(sharedErr, err); err == nil {
		err = cfg.Validate()
	}
	p.open = func(ctx context.Context) (reader, error) { return consumer.New(ctx, s.conn, cfg) }
	s.add(p, err)
}

func (s *Service) addStream(cfg stream.Config, p *part) {
	p.kind, p.name = "stream", cfg.Stream
	p.address = cfg.Stream + "@" + cmp.Or(cfg.Group, "ungrouped")
	cfg.RemoteControl = cfg.RemoteControl || s.cfg.RemoteControl
	sharedErr := s.share(p, &cfg.Pool, &cfg.Workers, &cfg.Drain)
	cfg, err := s.env.Stream(cfg)
	if err = cmp.Or(sharedErr, err); err == nil {
		err = cfg.Validate()
	}
	if onGap := cfg.OnGap; onGap != nil {
		cfg.OnGap = func(gap *stream.GapError) error {
			err := onGap(gap)
			if err != nil { // the reader returns it only after its own drain, and all share one deadline
				s.drainFor(p.wrap(err))
			}
			return err
		}
	}
	p.open = func(ctx context.Context) (reader, error) { return stream.New(ctx, s.conn, cfg) }
	s.add(p, err)
}

// share gives a part's config the pool and the deadline that all have in common.
func (s *Service) share(p *part, shared **pool.Pool, workers *int, drain *time.Duration) error {
	if *shared != nil && s.pool != nil {
		return errors.New("Config.Pool is set, but the service has a pool of its own, from its Config.Workers or ACKQ_WORKERS; remove one of them")
	}
	if s.serial && *shared == nil {
		*workers = cmp.Or(*workers, 1)
	}
	if *drain > s.cfg.Drain {
		s.log.Warn("ackq: a Drain is cut to that of the service; raise service.Config.Drain or ACKQ_DRAIN", p.kind, p.name, "drain", s.cfg.Drain)
	}
	*shared, *drain = cmp.Or(*shared, s.pool), min(cmp.Or(*drain, s.cfg.Drain), s.cfg.Drain)
	return nil
}

// add records p, and what is wrong with it.
func (s *Service) add(p *part, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.panicIfStarted()
	sameQueue := func(other *part) bool { return other.kind == "queue" && other.name == p.name }
	switch {
	case err != nil:
	case p.single == nil && p.batch == nil:
		err = errors.New("the handler is nil")
	case p.kind == "queue" && p.name != "" && slices.ContainsFunc(s.parts, sameQueue):
		err = errors.New("it has two handlers, and each would get any of its messages; use one envelope.Mux")
	}
	p.paused = s.env.Paused(p.name)
	s.parts, s.errs = append(s.parts, p), append(s.errs, p.wrap(err))
}

// panicIfStarted is called with mu held.
func (s *Service) panicIfStarted() {
	if s.state != health.Idle {
		panic("service: add all handlers and jobs before Run")
	}
}
