package letters

import (
	"context"
	"errors"
	"sync"
	"testing"
)

// hold starts a Look that keeps its turn until release is called.
func (s *scene) hold() (release func()) {
	began, end := make(chan struct{}), make(chan struct{})
	done := inBackground(func() (int, error) {
		return s.q.Each(s.ctx, Look{Selection: Selection{Limit: 1}}, func(Letter) error { close(began); <-end; return nil })
	})
	<-began
	return func() { close(end); s.must((<-done).err) }
}

func TestEachOfManyOperatorsSeesAllLetters(t *testing.T) {
	s := newScene(t)
	const all = "abcdefghijklmnopqrstuvwxyz"
	s.park(all)
	release := s.hold()
	var operators sync.WaitGroup
	for i := range 12 {
		q, p := s.q, new(Progress)
		if i >= 2 {
			q = s.otherOperator()
		}
		operators.Go(func() {
			if got, err := s.read(q, Look{Progress: p}); got != all || err != nil || p.Waiting.Load() || p.Read.Load() != int64(len(all)) {
				t.Errorf("operator %d read %q, and counted %d: %v", i, got, p.Read.Load(), err)
			}
		})
		s.until("it waits", p.Waiting.Load)
	}
	release()
	operators.Wait()
}

func TestWaitingForATurnCanBeEnded(t *testing.T) {
	s := newScene(t)
	s.park("ab")
	release := s.hold()
	for _, q := range []*Queue{s.q, s.otherOperator()} {
		for _, want := range []error{ErrStopped, context.Canceled} {
			ctx, cancel := context.WithCancel(s.ctx)
			stop, p := make(chan struct{}), new(Progress)
			done := inBackground(func() (int, error) { return q.Delete(ctx, Change{Stop: stop, Progress: p}) })
			if s.until("it waits", p.Waiting.Load); errors.Is(want, ErrStopped) {
				close(stop)
			} else {
				cancel()
			}
			if r := <-done; r.n != 0 || !errors.Is(r.err, want) {
				t.Errorf("got %+v, want %v", r, want)
			}
			cancel()
		}
	}
	release()
	s.changes(s.otherOperator().Delete, Selection{}, 2)
}
