package dispatch

import (
	"context"
	"time"
)

// This file is what a source needs to run a message with no other: it holds the
// rest back, waits for calm, and pushes a Task with Alone set.

// Hold starts nothing of e but a Task that runs alone, until release is called.
func (d *Dispatcher) Hold(e *Epoch) (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e.holds++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		e.holds--
		d.more.Broadcast()
	}
}

// Calm waits until no handler is running and no Envelope is out.
func (d *Dispatcher) Calm(ctx context.Context) error {
	defer context.AfterFunc(ctx, d.wakeAll)()
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.active > 0 && ctx.Err() == nil {
		d.calm.Wait()
	}
	return ctx.Err()
}

// Handover returns how long e still waits for another process to let go.
func (d *Dispatcher) Handover(e *Epoch) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return max(e.notBefore-d.now(), 0)
}

// Starting reports whether new work is being started: no drain and no pause.
func (d *Dispatcher) Starting() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notice()
	return d.phase == running && !d.paused
}

// Suspects is signalled when a suspect is next in line. Nothing behind it starts
// until the source has taken it.
func (e *Epoch) Suspects() <-chan struct{} { return e.suspects }

// SuspectIsNext reports whether a suspect is next in line.
func (d *Dispatcher) SuspectIsNext() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ready.head != nil && d.ready.head.Suspect
}

// TakeSuspect returns the delivery of the suspect that is next in line, or nil.
// It counts as active until done is called: with true if the source has disposed
// of it, or false to have it run like any other.
func (d *Dispatcher) TakeSuspect(e *Epoch) (from Delivery, done func(gone bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notice()
	t := d.ready.head
	if t == nil || !t.Suspect || t.epoch != e || d.phase != running || d.paused {
		return nil, nil
	}
	d.uncount(d.ready.pop())
	d.shift(1)
	return t.from, func(gone bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if t.Suspect = false; gone || e.ended {
			d.freeKey(t)
		} else {
			d.count(t)
			d.ready.pushFront(t)
		}
		d.finish(1)
	}
}
