package engine

import (
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
)

// A Task is the Scheduler's record of one delivery, through all its attempts in
// this process. A source keeps it in its Delivery, so that both take one allocation.
type Task struct {
	// The source may set these before it pushes the Task.
	Watcher    Watcher       // needed if there is a Suspicion
	MinAttempt int           // the lowest that its Envelope's Attempt can be
	Due        time.Duration // the end of an earlier wait in place; see Unfinished
	Suspicion  Suspicion     // see NewIsolation
	Unbatched  bool          // it shares no batch with others

	// Guarded by Scheduler.mu.
	state   State
	ahead   bool // it came by PushAhead
	alone   bool // it is a suspect, and started with nothing else running
	pulled  bool // a caller of Next has it
	next    *Task
	readyAt time.Duration
	current *attempt

	epoch   *Epoch
	from    Delivery
	key     string
	size    int
	arrived time.Duration // set only if there is a MaxWait, a TTL or a shared pool
	first   attempt
}

// An attempt is one Envelope and its verdict.
type attempt struct {
	envelope   envelope.Envelope
	task       *Task
	number     int           // a copy, since a handler can change the Envelope
	retryUntil time.Duration // 0 unless RetryUntil has set it
	decided    atomic.Bool   // it has a verdict; a worker reads this with no lock

	// Guarded by Scheduler.mu.
	verdict   envelope.Verdict
	refusal   error // why a verdict was refused; Commit must not ack in its place
	inPlace   bool  // the verdict is a wait in place
	autoAcked bool  // it was acked before it was handed out
}

// open prepares t for a push. It is called unlocked, since it calls Options.Key.
func (t *Task) open(e *Epoch, from Delivery) {
	first := &t.first
	from.Open(&first.envelope)
	first.envelope.Attempt = max(first.envelope.Attempt, t.MinAttempt)
	t.key = e.s.keyOf(&first.envelope)
	t.epoch, t.from, t.size, t.current = e, from, len(first.envelope.Body), first
	if first.attach(t); e.rules.MaxWait > 0 || first.envelope.TTL > 0 || e.s.pool != nil {
		t.arrived = e.s.now()
	}
}

// attach makes a, whose Envelope is filled in, take that Envelope's verdict.
func (a *attempt) attach(t *Task) {
	a.task, a.number = t, a.envelope.Attempt
	hook.Attach[envelope.Verdict](&a.envelope, a)
}

// Confirm frees the key that Delivery.Settle asked to keep, if it did. A source calls it when
// a dead letter is confirmed or given up. Until then the message could still come back.
func (t *Task) Confirm() {
	s := t.epoch.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.state == Copying || t.state == Confirming {
		s.advance(t, onConfirm)
	}
}
