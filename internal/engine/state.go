package engine

import "fmt"

// A State is where a Task is. From Held until Done it holds its key.
type State uint8

// The states. Those from Running to Copying are with a handler or a caller of Next.
const (
	Arrived    State = iota // not pushed yet
	BehindKey               // waits for an earlier message of its key
	Held                    // has its key, and waits for the end of a Hold
	Ready                   // waits for a worker and for the gates
	Running                 // has no verdict yet
	Decided                 // needs nothing more once its handler returns
	PutOff                  // will wait in place once its handler returns
	Copying                 // waits for its handler to return, and for Confirm
	Delayed                 // waits in place for its next attempt
	Confirming              // waits for Confirm
	Done
)

func (s State) waiting() bool   { return s >= BehindKey && s <= Ready }
func (s State) handedOut() bool { return s >= Running && s <= Copying }

// An event moves a Task to its next State.
type event uint8

const (
	onKeyBusy     event = iota // another Task has its key
	onReady                    // it has its key, and no wait is left
	onHold                     // the same, but its Epoch is under a Hold
	onHandOut                  // a worker or a caller of Next takes it
	onSettle                   // its source carries out the verdict
	onSettleLater              // the same, and the source will call Confirm
	onWait                     // it must wait in place
	onReturn                   // its handler returns, or its verdict from a caller of Next arrives
	onConfirm                  // its source calls Confirm
	onStale                    // its Epoch ends
	numEvents
)

// transitions is the whole state machine. A missing entry is a bug in the engine.
var transitions = [Done + 1][numEvents]State{
	Arrived:    {onKeyBusy: BehindKey, onReady: Ready, onHold: Held, onWait: Delayed, onSettle: Done, onSettleLater: Confirming},
	BehindKey:  {onReady: Ready, onHold: Held, onWait: Delayed, onStale: Done},
	Held:       {onReady: Ready, onKeyBusy: BehindKey, onStale: Done},
	Ready:      {onHandOut: Running, onHold: Held, onKeyBusy: BehindKey, onStale: Done},
	Running:    {onSettle: Decided, onSettleLater: Copying, onWait: PutOff, onReturn: Done},
	Decided:    {onReturn: Done},
	PutOff:     {onReturn: Delayed, onStale: Decided},
	Copying:    {onReturn: Confirming, onConfirm: Decided},
	Delayed:    {onReady: Ready, onHold: Held, onStale: Done},
	Confirming: {onConfirm: Done},
}

// move applies e to t, updates the backlog, and tells the observers. Nothing else changes a State.
func (s *Scheduler) move(t *Task, e event) {
	from, to := t.state, transitions[t.state][e]
	if to == Arrived {
		panic(fmt.Sprintf("engine: event %d in state %d", e, from))
	}
	t.state = to
	if to.waiting() && !from.waiting() {
		s.backlog.add(t, 1)
	} else if from.waiting() && !to.waiting() {
		s.backlog.add(t, -1)
	}
	for _, o := range s.gates.observers {
		o.Moved(t, from, to)
	}
}

// advance is move for a Task that holds its key, followed by what the new State needs.
func (s *Scheduler) advance(t *Task, e event) {
	switch s.move(t, e); t.state {
	case Delayed:
		s.startWait(t)
	case Done:
		s.freeKey(t)
	}
}
