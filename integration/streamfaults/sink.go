package main

import (
	"context"
	"fmt"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

// A sink is one Reader, or the members of one group. It should get each message that it wants.
type sink struct {
	*tally
	cfg     stream.Config
	readers []*stream.Reader
	meters  map[string]*meter // by partition
}

func (s *sink) wants(m id) bool {
	return len(s.cfg.Filter.Values) == 0 || m.filterValue() == pickedValue
}

// join starts a Reader, which runs until it is closed.
func (s *sink) join(ctx context.Context, c *client) error {
	cfg := s.cfg
	cfg.Options, cfg.Transport, cfg.Workers = optionsOf(cfg.Stream), c.fast, 4
	cfg.Key = func(e *envelope.Envelope) string { return e.RoutingKey }
	cfg.OnGap = func(gap *stream.GapError) error {
		s.violations.add("gap", "%s: %v", s.name, gap)
		return nil
	}
	if cfg.Group != "" {
		cfg.Store = c.store
	}
	r, err := stream.New(ctx, c.conn, cfg)
	if err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	s.readers = append(s.readers, r)
	go func() {
		if err := r.Run(ctx, s.handle); err != nil && ctx.Err() == nil {
			s.violations.add("reader stopped", "%s: %v", s.name, err)
		}
	}()
	return nil
}

func (s *sink) handle(_ context.Context, e *envelope.Envelope) error {
	if m, sentAt, ok := parseBody(e.Body); !ok || !s.wants(m) || e.RoutingKey != m.key() {
		s.violations.add("wrong message", "%s: offset %d of %s", s.name, e.Offset, e.Stream)
	} else if s.record(m, e.RoutingKey) {
		s.meters[e.Stream].note(sentAt)
	}
	return e.Ack()
}

// checkLag fails unless each partition has a reader that reports a Lag of 0.
func (s *sink) checkLag() error {
	known := 0
	for _, r := range s.readers {
		if lag := r.Status().Lag; lag != nil {
			if known += len(lag.Partitions); lag.Messages != 0 {
				return fmt.Errorf("%s has a Lag of %+v", s.name, *lag)
			}
		}
	}
	if known != len(s.meters) {
		return fmt.Errorf("%s has a Lag for %d partitions of %d", s.name, known, len(s.meters))
	}
	return nil
}
