package native

import (
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
)

// endInterval is how often a subscription asks where its stream ends.
const endInterval = time.Second

// An endWatcher finds where a stream ends. The broker's statistics name only the start of
// the last chunk. So it asks for that chunk too, and gets none if that holds stored positions.
type endWatcher struct {
	*subscription

	// From the latest look.
	end       int64
	committed int64 // the start of the last chunk
	arrived   int64 // how many chunks had arrived before it
	caughtUp  bool  // the broker had sent all that it had
	told      bool  // the reader knows that too, which with a filter takes an empty chunk
}

// watchEnd calls OnEnd until the subscription ends. It asks nothing while the stream is idle and has been read.
func (s *subscription) watchEnd() error {
	w := endWatcher{subscription: s, committed: -1}
	ticks := time.NewTicker(min(endInterval, s.beat))
	defer ticks.Stop()
	for {
		var err error
		if credit, _ := s.progress(); w.caughtUp && credit.arrived == w.arrived && !s.filtered() {
			err = s.conn.Send(streamproto.Heartbeat())
		} else if err = w.look(); err == nil {
			s.OnEnd(w.end)
		}
		if err != nil {
			return err
		}
		select {
		case <-ticks.C:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
}

func (s *subscription) progress() (credit creditWindow, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.credit, s.next
}

func (w *endWatcher) look() error {
	before, _ := w.progress()
	stats, err := w.askStats(w.ctx)
	if err != nil {
		return err
	}
	credit, next := w.progress()
	hasCredit, unchanged := credit.granted > credit.arrived, stats.Committed == w.committed
	switch w.committed, w.arrived = stats.Committed, before.arrived; {
	case stats.Committed < next:
		w.end, w.caughtUp, w.told = next, hasCredit, true
	case !unchanged || hasCredit && !w.told:
		return w.askForLastChunk(credit.granted)
	}
	return nil
}

// askForLastChunk also finds out whether the broker has more to send. The empty credit
// makes it send what it has. If any of the credit granted so far is left after that, it has nothing more.
func (w *endWatcher) askForLastChunk(granted int64) error {
	// For Last the broker searches back over stored positions, which can take long. Only a filter needs it.
	from, exact := streamproto.AtOffset(w.committed), w.filtered() && w.caughtUp
	if exact {
		from = streamproto.Last()
	}
	a, err := w.ask(w.ctx, streamproto.Subscribe(lastID, w.Stream, from, 1, streamproto.Filter{}), streamproto.Credit(readingID, 0), streamproto.Unsubscribe(lastID))
	if err != nil {
		return err
	}
	_, next := w.progress()
	w.end, w.caughtUp = max(a.last.Next, next), granted > a.upTo
	switch w.told = w.caughtUp; {
	case !w.caughtUp:
		w.end = max(w.end, w.committed)
	case w.filtered():
		w.told = w.passOver(a.last.Next, a.upTo) && (exact || a.last.Next > 0)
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
