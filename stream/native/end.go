package native

import (
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
)

const (
	// endInterval is how often a subscription asks where its stream ends.
	endInterval = time.Second

	// To ask for the last chunk is to get all of it. These limit the bytes a second that this takes.
	lastChunkRate     = 256 << 10
	maxLastChunkPause = 30 * time.Second
)

// An endWatcher finds where a stream ends. The broker's statistics name only the start of
// the last chunk. So it asks for that chunk too, and gets none if that holds stored positions.
type endWatcher struct {
	*subscription

	// From the latest look.
	lookedAt  time.Time
	end       int64
	committed int64 // the start of the last chunk
	arrived   int64 // how many chunks had arrived before it
	caughtUp  bool  // the broker had sent all that it had

	// From the latest request for the last chunk.
	askedAbout int64     // the start of that chunk
	done       bool      // the reader has all up to there, which with a filter takes an empty chunk
	askAgainAt time.Time // at the earliest
}

// watchEnd calls OnEnd until the subscription ends. Its requests also show that the connection works.
func (s *subscription) watchEnd() error {
	w := endWatcher{subscription: s, askedAbout: -1}
	ticks := time.NewTicker(min(endInterval, s.timeout/4))
	defer ticks.Stop()
	for {
		if !w.idle() || time.Since(w.lookedAt) >= s.timeout/4 {
			if err := w.look(); err != nil {
				return err
			}
			s.setCaughtUp(w.caughtUp)
			s.OnEnd(w.end, w.committed+1)
		}
		select {
		case <-ticks.C:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
}

// idle reports that the end has not moved. With a filter it can move while nothing arrives.
func (w *endWatcher) idle() bool {
	credit, _ := w.progress()
	return w.caughtUp && credit.arrived == w.arrived && !w.filtered()
}

func (s *subscription) progress() (credit creditWindow, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.credit, s.next
}

func (w *endWatcher) look() error {
	before, _ := w.progress()
	w.lookedAt, w.arrived = time.Now(), before.arrived
	stats, err := w.askStats(w.ctx)
	if err != nil {
		return err
	}
	credit, next := w.progress()
	hasCredit := credit.granted > credit.arrived
	w.committed = stats.Committed
	switch {
	case stats.AwaitsReplicas():
		w.end, w.caughtUp = max(w.end, stats.Written), false
	case stats.Committed < next: // the last chunk has arrived
		w.end, w.caughtUp = next, hasCredit
	case stats.Committed == w.askedAbout && (w.done || !hasCredit): // the answer would be the same
	case time.Now().Before(w.askAgainAt):
		w.end, w.caughtUp = max(w.end, stats.Committed), false
	default:
		return w.askForLastChunk(credit.granted)
	}
	return nil
}

// askForLastChunk also finds out whether the broker has more to send. The empty credit
// makes it send what it has. If any of the credit granted so far is left after that, it has nothing more.
func (w *endWatcher) askForLastChunk(granted int64) error {
	// For Last the broker searches back over stored positions, which can take long. Only a filter needs it.
	from, searchesBack := streamproto.AtOffset(w.committed), w.filtered() && w.caughtUp
	if searchesBack {
		from = streamproto.Last()
	}
	a, err := w.ask(w.ctx, streamproto.Subscribe(lastID, w.Stream, from, 1, streamproto.Filter{}), streamproto.Credit(readingID, 0), streamproto.Unsubscribe(lastID))
	if err != nil {
		return err
	}
	_, next := w.progress()
	w.askedAbout, w.askAgainAt = w.committed, w.lookedAt.Add(min(time.Duration(a.last.Size)*time.Second/lastChunkRate, maxLastChunkPause))
	w.end, w.caughtUp = max(a.last.Next, next), granted > a.upTo
	switch {
	case !w.caughtUp:
		w.end, w.done = max(w.end, w.committed), false
	case w.filtered():
		knowsEnd := searchesBack || a.last.Next > 0
		w.done = knowsEnd && w.passOver(a.last.Next, a.upTo)
	default:
		w.done = true
	}
	return nil
}

// passOver tells the reader that no other chunk before end matches its filter. It reports false if it
// is too early for that. A chunk that has arrived since the look may still be on its way to the reader.
func (s *subscription) passOver(end, arrived int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end <= s.next {
		return true
	} else if s.credit.arrived != arrived || s.dropped || len(s.chunks) > 0 {
		return false
	}
	s.passOn(&chunk{sub: s, span: chunks.Span{First: end, Next: end}})
	return true
}
