package letters

import (
	"errors"
	"testing"
)

func TestAChangeTakesOnlyWhatWasPicked(t *testing.T) {
	s := newScene(t)
	s.park("abac")
	set, err := s.q.Pick(s.ctx, Look{Selection: Selection{Limit: 3}})
	s.must(err)
	s.changes(s.otherOperator().Delete, withBody("b"), 1)
	s.park("ad")
	s.changes(s.q.Replay, Selection{Set: set}, 2)
	s.holds("q", "aa")
	s.holds("q.dlq", "cad")
	s.changes(s.q.Delete, Selection{Set: new(Set)}, 0)
	s.holds("q.dlq", "cad")
}

func TestTwoOperatorsChooseTheSameTwin(t *testing.T) {
	s := newScene(t)
	s.park("aab")
	first, second := s.take(s.snapshot(nil), 0), s.take(s.snapshot(nil), 0)
	s.changes(s.q.Delete, first, 1)
	s.changes(s.q.Delete, second, 0)
	s.holds("q.dlq", "ab")
}

func TestStopKeepsTheRestInOrder(t *testing.T) {
	s := newScene(t)
	s.park("abcdefgh")
	_, err := s.read(s.q, Look{}) // letters that were read before are those whose order can change
	s.must(err)
	stop, p := make(chan struct{}), new(Progress)
	done := inBackground(func() (int, error) { return s.q.Replay(s.ctx, Change{Rate: 0.001, Stop: stop, Progress: p}) })
	s.until("one is replayed", func() bool { return len(s.messages("q")) == 1 })
	close(stop)
	if r := <-done; r.n != 1 || !errors.Is(r.err, ErrStopped) || p.Selected.Load() != 1 {
		t.Fatalf("got %+v, with %d selected", r, p.Selected.Load())
	}
	s.holds("q.dlq", "bcdefgh")

	if n, err := s.q.Delete(s.ctx, Change{Stop: stop}); n != 0 || !errors.Is(err, ErrStopped) {
		t.Fatalf("one that was stopped before it began returned %d, %v", n, err)
	}
	stop = make(chan struct{})
	if n, err := s.q.Each(s.ctx, Look{Stop: stop}, func(Letter) error { close(stop); return nil }); n != 1 || !errors.Is(err, ErrStopped) {
		t.Fatalf("a Look returned %d, %v", n, err)
	}
	s.holds("q.dlq", "bcdefgh")
}

func TestASlowChangeLetsOthersIn(t *testing.T) {
	for name, other := range map[string]func(*scene) *Queue{"of this process": func(s *scene) *Queue { return s.q }, "of another": (*scene).otherOperator} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.park("abc")
			stop := make(chan struct{})
			done := inBackground(func() (int, error) { return s.q.Replay(s.ctx, Change{Rate: 0.001, Stop: stop}) })
			s.until("one is replayed", func() bool { return len(s.messages("q")) == 1 })
			if got, err := s.read(other(s), Look{}); got != "bc" || err != nil {
				t.Errorf("the other one read %q: %v", got, err)
			}
			close(stop)
			if r := <-done; r.n != 1 || !errors.Is(r.err, ErrStopped) {
				t.Errorf("got %+v", r)
			}
			s.holds("q.dlq", "bc")
		})
	}
}

// The replay needs 4 s, and gives up its turn after 2 s.
func TestALaterTurnTakesNoOtherLetters(t *testing.T) {
	s := newScene(t)
	s.park("abtct")
	sel := s.take(s.snapshot(nil), 0, 1, 2, 3) // and not the second t
	done := inBackground(func() (int, error) { return s.q.Replay(s.ctx, Change{Selection: sel, Rate: 0.75}) })
	s.until("one is replayed", func() bool { return len(s.messages("q")) > 0 })
	s.park("an")
	deleted, err := s.q.Delete(s.ctx, Change{Selection: Selection{Filter: Filter{Body: "t"}, Limit: 1}})
	endedFirst := len(s.messages("q")) == 4
	if r := <-done; deleted != 1 || err != nil || r.err != nil {
		t.Fatalf("deleted %d, %v; replayed %+v", deleted, err, r)
	} else if endedFirst { // as on a slow machine
		s.holds("q.dlq", "an")
		return
	}
	s.holds("q", "abc")
	s.holds("q.dlq", "tan")
}
