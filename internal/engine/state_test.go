package engine

import "testing"

func TestEveryStateLiesBetweenArrivedAndDone(t *testing.T) {
	var reach func(from State, seen map[State]bool) map[State]bool
	reach = func(from State, seen map[State]bool) map[State]bool {
		seen[from] = true
		for _, to := range transitions[from] {
			if to != Arrived && !seen[to] {
				reach(to, seen)
			}
		}
		return seen
	}
	for s := range Done + 1 {
		if !reach(Arrived, map[State]bool{})[s] || !reach(s, map[State]bool{})[Done] {
			t.Errorf("state %d cannot be reached, or cannot be left for Done", s)
		}
		if returns := transitions[s][onReturn]; s.handedOut() != (returns != Arrived) || returns.handedOut() {
			t.Errorf("a handler's return takes state %d to %d", s, returns)
		}
	}
}
