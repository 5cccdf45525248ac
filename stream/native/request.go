package native

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/internal/streamproto"
)

// An answer is the response to a request on a subscription's connection.
type answer struct {
	stats streamproto.Stats
	last  streamproto.ChunkHeader // of the chunk that lastID got, or zero
	upTo  int64                   // how many chunks had arrived before it
}

// oldestOffset is the latest that the broker has said about where the stream begins.
type oldestOffset struct {
	offset  int64
	askedAt time.Time
}

// deliver passes on an answer that was read from f.
func (s *subscription) deliver(a answer, f *streamproto.Frame) error {
	if f.Err() != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a.upTo = s.credit.arrived
	select {
	case s.answers <- a:
		return nil
	default:
		return errors.New("the broker has answered a request that was not made")
	}
}

// ask sends commands and waits for their answer. That comes behind the chunks on
// their way, so it waits as long as they keep arriving. An error ends the subscription.
func (s *subscription) ask(ctx context.Context, commands ...streamproto.Command) (a answer, err error) {
	select {
	case s.calling <- struct{}{}:
		defer func() { <-s.calling }()
	case <-ctx.Done():
		s.fail(ctx.Err())
		return a, ctx.Err()
	}
	err = s.conn.Send(commands...)
	ticks := time.NewTicker(s.patience())
	defer ticks.Stop()
	for received := s.conn.Received(); err == nil; received = s.conn.Received() {
		select {
		case a = <-s.answers:
			return a, nil
		case <-ticks.C:
			if s.conn.Received() == received {
				err = streamproto.ErrSilent
			}
		case <-ctx.Done():
			err = ctx.Err()
		case <-s.ctx.Done():
			err = s.ctx.Err()
		}
	}
	s.fail(err)
	return a, err
}

func (s *subscription) askStats(ctx context.Context) (streamproto.Stats, error) {
	askedAt := time.Now()
	a, err := s.ask(ctx, streamproto.AskStats(s.Stream))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.oldest = oldestOffset{a.stats.First, askedAt}
	}
	return a.stats, err
}

// oldestSince asks where the stream begins, unless it has asked since t.
func (s *subscription) oldestSince(ctx context.Context, t time.Time) (int64, error) {
	s.mu.Lock()
	known := s.oldest
	s.mu.Unlock()
	if known.askedAt.After(t) {
		return known.offset, nil
	}
	stats, err := s.askStats(ctx)
	return stats.First, err
}
