package engine

import (
	"cmp"
	"maps"
	"slices"
)

// Waits lists the Tasks that wait in place, so that they can be run early. It is a Gate that
// never closes: add it to Config.Gates. The zero value is ready to use.
type Waits struct {
	delayed map[*Task]struct{} // guarded by Scheduler.mu
}

// Admit implements Gate.
func (*Waits) Admit(*Request) {}

// Reason implements Gate.
func (*Waits) Reason(*Request) Reason { return Reason{} }

// Moved implements Observer.
func (w *Waits) Moved(t *Task, from, to State) {
	if to == Delayed {
		if w.delayed == nil {
			w.delayed = map[*Task]struct{}{}
		}
		w.delayed[t] = struct{}{}
	} else if from == Delayed {
		delete(w.delayed, t)
	}
}

// EndAll makes every Task that waits in place due now, and returns how many there were. The other gates still apply.
func (w *Waits) EndAll(s *Scheduler) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	tasks := slices.SortedFunc(maps.Keys(w.delayed), func(a, b *Task) int { return cmp.Compare(a.Due, b.Due) })
	for _, t := range tasks {
		s.endWait(t)
	}
	return len(tasks)
}
