package service

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
)

// openOnceAvailable waits for a queue or stream whose node is down, or that has no leader. A new process
// would do no better, and a restart is likely to come just then: in a deploy, or after a node has failed.
func (s *Service) openOnceAvailable(ctx context.Context, p *part) (reader, error) {
	pauses := backoff.NewExponentialBackOff(backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
	var loggedAt time.Time
	return backoff.RetryWithData(func() (reader, error) {
		r, err := p.open(ctx)
		if err == nil {
			return r, nil
		} else if !errors.Is(err, broker.ErrUnavailable) {
			return nil, backoff.Permanent(err)
		}
		s.mu.Lock()
		p.unavailable = err
		s.mu.Unlock()
		if time.Since(loggedAt) > 30*time.Second {
			loggedAt = time.Now()
			s.log.Warn("ackq: the service cannot start yet; trying again", p.kind, p.name, "error", err)
		}
		return nil, err
	}, backoff.WithContext(pauses, ctx))
}
