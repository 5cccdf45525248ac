package dispatch

import (
	"slices"
	"sync"
	"time"
)

// MaxIsolation is the longest that other messages wait for crash suspects to run
// alone. They then run for at least as long before they wait again.
const MaxIsolation = 5 * time.Second

// shareTime is the last part of MaxIsolation, in which a suspect's record is changed.
const shareTime = time.Second

// A Watcher is a Delivery that records on the broker when it is in a handler, so
// that a crash can be traced to it. These methods do I/O, and are called unlocked.
type Watcher interface {
	Delivery

	// Enter is called before a handler run. It reports false if the message must
	// not run: the Watcher has settled it, or another consumer has it.
	Enter(alone bool) bool

	// Share says that a run which began alone no longer is.
	Share()

	// Exit is called after the run and its verdict.
	Exit()
}

// Suspicion says how a Task is kept apart from the others.
type Suspicion uint8

// The degrees of suspicion. Most Tasks have none.
const (
	Suspect       Suspicion = iota + 1 // runs alone, if that can be done within MaxIsolation
	RepeatSuspect                      // and never beside another suspect
)

// An isolation runs suspects one at a time. Dispatcher.mu guards it.
type isolation struct {
	waiting fifo // suspects whose keys are free
	running *Task
	alone   bool          // nothing else has run beside it
	until   time.Duration // others wait for the suspects until then
	shareBy time.Duration // or until then for its Share, once that is called
	again   time.Duration // when they may next be made to wait
}

func (i *isolation) busy() bool { return i.running != nil || i.waiting.len > 0 }

// An Ahead is a delivery for PushAhead.
type Ahead struct {
	Task *Task
	From Delivery
}

// PushAhead queues deliveries that were next in line before all that wait here.
func (d *Dispatcher) PushAhead(e *Epoch, all []Ahead) {
	for _, a := range all {
		d.open(a.Task, e, a.From)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.ended {
		return
	}
	for _, a := range slices.Backward(all) {
		t := a.Task
		t.ahead = true
		if d.count(t); d.claimKeyFirst(t) {
			d.lineOf(t).pushFront(t)
		}
	}
	d.more.Broadcast()
}

// lineOf returns where t waits once it has its key. The first suspect starts the
// time in which others wait.
func (d *Dispatcher) lineOf(t *Task) *fifo {
	i := &d.isolation
	if t.Suspicion == 0 {
		return &d.ready
	}
	if now := d.now(); now >= i.again {
		i.until, i.again = now+MaxIsolation-shareTime, now+2*MaxIsolation
	}
	return &i.waiting
}

// nextLine returns the line to start from while there are suspects, or nil if
// nothing may start.
func (d *Dispatcher) nextLine() *fifo {
	i := &d.isolation
	now := d.now()
	if now < i.until {
		if d.active == 0 {
			return &i.waiting
		}
		d.wakeAt(i.until, now)
		return nil
	}
	// Out of time. One crash is too little to keep workers idle for.
	var others fifo
	i.waiting.remove(func(t *Task) bool { return t.Suspicion == Suspect }, others.pushFront)
	for t := others.pop(); t != nil; t = others.pop() {
		t.Suspicion = 0
		d.ready.pushFront(t)
		d.more.Signal()
	}
	if i.running == nil && i.waiting.len > 0 {
		return &i.waiting
	}
	if i.alone && d.ready.len > 0 && !d.share(now) {
		return nil
	}
	return &d.ready
}

// share reports whether the running suspect's record allows for others beside it.
// Until it does, their crashes would count as its own.
func (d *Dispatcher) share(now time.Duration) bool {
	i := &d.isolation
	if t := i.running; i.shareBy == 0 {
		i.shareBy = now + shareTime
		go func() {
			t.first.Watch.Share()
			d.mu.Lock()
			defer d.mu.Unlock()
			if i.running == t {
				i.alone = false
				d.more.Broadcast()
			}
		}()
	}
	if now < i.shareBy {
		d.wakeAt(i.shareBy, now)
	}
	return now >= i.shareBy
}

// started notes that the suspect t is about to be counted as active.
func (d *Dispatcher) started(t *Task) {
	i := &d.isolation
	t.alone = d.active == 0 && (d.ready.len == 0 || d.now() < i.until)
	i.running, i.alone, i.shareBy = t, t.alone, 0
	d.more.Broadcast() // for idle workers to set the alarm, or to start others
}

// returned notes that t's handler has returned.
func (d *Dispatcher) returned(t *Task) {
	if i := &d.isolation; i.running == t {
		i.running, i.alone = nil, false
		d.more.Broadcast()
	}
}

// enter tells the Watchers among the worker's Tasks that they start, and gives up
// those that must not.
func (w *worker) enter() {
	if !slices.ContainsFunc(w.tasks, func(t *Task) bool { return t.first.Watch != nil }) {
		return
	}
	var calls sync.WaitGroup
	for n, t := range w.tasks {
		if t.first.Watch != nil {
			calls.Go(func() {
				if !t.first.Watch.Enter(t.alone) {
					w.skip(n)
				}
			})
		}
	}
	calls.Wait()
	w.d.mu.Lock()
	defer w.d.mu.Unlock()
	w.tasks = slices.DeleteFunc(w.tasks, func(t *Task) bool { return t == nil })
}

// skip finishes the worker's nth Task, which will not run.
func (w *worker) skip(n int) {
	d, t := w.d, w.tasks[n]
	d.mu.Lock()
	defer d.mu.Unlock()
	w.tasks[n] = nil
	d.journal.counters.HandedOut--
	d.returned(t)
	t.unpin()
	t.epoch.outstanding.add(-1)
	d.finish(1)
	d.more.Signal()
}

func (w *worker) exit() {
	for _, t := range w.tasks {
		if t.first.Watch != nil {
			t.first.Watch.Exit()
		}
	}
}
