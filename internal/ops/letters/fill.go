package letters

import (
	"cmp"
	"context"
	"errors"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/dlx"
)

// The most that has been read and is not yet stored.
const pendingLetters, pendingBytes = 2048, 8 << 20

// Fill reads the letters of q into s, once. redact may change what is kept of each, and may be nil.
// Closing s ends it, with the letters in order.
func (s *Snapshot) Fill(ctx context.Context, q *Queue, redact func(*dlx.Letter), p *Progress) error {
	// Storing has a goroutine of its own, so that the broker sends the next letters meanwhile.
	pending, room := make(chan *dlx.Letter, pendingLetters), semaphore.NewWeighted(pendingBytes)
	weight := func(l *dlx.Letter) int64 { return int64(min(len(l.Body), pendingBytes)) }
	storing, failed := errgroup.WithContext(context.Background())
	storing.Go(func() error {
		var e encoder
		for l := range pending {
			size := weight(l)
			if err := s.store(&e, l, redact); err != nil {
				return err
			}
			room.Release(size)
		}
		return nil
	})
	p = cmp.Or(p, new(Progress))
	err := q.turns.take(ctx, s.closing(), p, func(<-chan struct{}) error {
		for l, err := range q.dead.Browse(ctx, dlx.Filter{AllQueues: q.cfg.AllQueues}) {
			if err != nil || room.Acquire(failed, weight(l)) != nil {
				return err
			}
			p.count(l, true)
			select {
			case pending <- l:
			case <-failed.Done():
			}
		}
		return nil
	})
	if close(pending); errors.Is(err, ErrStopped) {
		err = os.ErrClosed
	}
	return cmp.Or(storing.Wait(), err)
}

func (s *Snapshot) store(e *encoder, l *dlx.Letter, redact func(*dlx.Letter)) (err error) {
	if s.size == maxSnapshotLetters || s.Bytes() > maxSnapshotBytes { // only this goroutine changes size
		return ErrFull
	}
	all, ref := e.encode(l)
	shown := ref
	if redact != nil {
		if l, err = redacted(e, l, redact); err != nil {
			return err
		}
		all, shown = e.encode(l)
	}
	return s.add(l, all, ref, shown)
}
