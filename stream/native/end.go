package native

import (
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
)

// endInterval is how often a subscription asks where its stream ends.
const endInterval = time.Second

// An endWatcher finds where a stream ends. The broker's statistics name only the start of the last
// chunk, which may hold stored positions. So it has to ask for the last chunk of messages too.
type endWatcher struct {
	*subscription
	end       int64
	lookedAt  int64 // the chunk that was the last when it found the end for certain, or -1
	caughtUp  bool  // the broker had sent all that it had, at the latest look
	arrivedAt int64 // how many chunks had arrived by then
}

// watchEnd calls OnEnd until the subscription ends. It asks nothing while the stream is idle and has been read.
func (s *subscription) watchEnd() error {
	w := endWatcher{subscription: s, lookedAt: -1}
	ticks := time.NewTicker(min(endInterval, s.beat))
	defer ticks.Stop()
	for {
		var err error
		if credit, _ := s.progress(); w.caughtUp && credit.arrived == w.arrivedAt && !s.filtered() {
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
	w.end, w.arrivedAt = max(w.end, next), before.arrived
	if stats.Committed < next || stats.Committed == w.lookedAt && (next >= w.end || !w.filtered()) {
		w.caughtUp = next >= w.end && credit.granted > credit.arrived
		return nil
	}

	// The empty credit makes the broker send what it has. If credit is left after that, it has nothing more.
	a, err := w.ask(w.ctx, streamproto.Subscribe(lastID, w.Stream, streamproto.Last(), 1, streamproto.Filter{}),
		streamproto.Credit(readingID, 0), streamproto.Unsubscribe(lastID))
	if err != nil {
		return err
	}
	_, next = w.progress()
	w.end, w.caughtUp = max(w.end, a.last.Next, next), credit.granted > a.upTo
	switch {
	case a.last.Next > 0:
		w.lookedAt = stats.Committed
	case !w.caughtUp: // the last chunk is not replicated yet
		w.end = max(w.end, stats.Committed)
	}
	if w.caughtUp && w.filtered() {
		w.passOver(a.last.Next, a.upTo)
	}
	return nil
}

// passOver tells the reader that no other chunk before end matches its filter, unless one has arrived since the look.
func (s *subscription) passOver(end, arrived int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end > s.next && s.credit.arrived == arrived && !s.dropped && len(s.chunks) == 0 {
		s.passOn(&chunk{sub: s, span: chunks.Span{First: end, Next: end}})
	}
}
