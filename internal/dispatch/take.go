package dispatch

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
)

// take appends up to n Tasks that may start now.
func (d *Dispatcher) take(tasks []*Task, n int) []*Task {
	if d.cfg.Limiter != nil {
		defer d.keepPlace()
	}
	d.notice()
	from := &d.ready
	if d.isolation.busy() && !d.over() {
		if from = d.nextLine(); from == nil {
			return tasks
		} else if from != &d.ready {
			n = 1
		}
	}
	head := from.head
	switch {
	case head == nil || d.over() || d.paused && d.phase == running || head.epoch.holds > 0:
		return tasks
	case head.epoch.aheadOnly > 0 && !head.ahead:
		return tasks
	case head.epoch.aheadOnly > 0:
		n = 1
	case d.apart > 0:
		n = from.untilUnbatched(n)
	}
	if n > 1 || head.epoch.notBefore > 0 || d.circuit.open || d.cfg.Limiter != nil {
		n = d.allow(from, n)
	}
	for ; n > 0 && from.head != nil; n-- {
		t := from.pop()
		d.uncount(t)
		if t.first.pins++; t.Suspicion != 0 {
			d.started(t)
		}
		d.journal.counters.HandedOut++
		t.epoch.outstanding.add(1)
		if d.circuit.open {
			d.circuit.probe = t
		}
		if d.cfg.Auto && d.cfg.Stream {
			t.from.Settle(envelope.Verdict{Outcome: envelope.Acked}, t.attempt)
		}
		tasks = append(tasks, t)
	}
	if d.shift(len(tasks)); len(tasks) > 0 && from.len > 0 && (d.cfg.BatchSize > 1 || d.cfg.Limiter != nil) {
		d.more.Signal() // the rest may start too, or need their own alarm and place in line
	}
	return tasks
}

// allow returns how many of n Tasks in from may start, as far as that depends on
// the time. If none may, it sets the alarm.
func (d *Dispatcher) allow(from *fifo, n int) int {
	now, head := d.now(), from.head
	at := head.epoch.notBefore
	if now >= at {
		head.epoch.notBefore = 0
	}
	if limiter := d.cfg.Limiter; limiter != nil && limiter.Limit() != rate.Inf {
		n = min(n, max(limiter.Burst(), 1))
	}
	switch {
	case d.circuit.open && d.circuit.probe != nil:
		return 0
	case d.circuit.open:
		n, at = 1, max(at, d.circuit.nextProbe)
	case d.waiting < n && d.phase == running && !d.full:
		// Those that wait for a key count too: no more would join for waiting.
		at = max(at, head.offered+d.cfg.BatchWait)
	}
	n = min(n, from.len)
	if now >= at && d.cfg.Limiter != nil {
		at = now + d.spend(n)
	}
	if now >= at {
		return n
	}
	d.wakeAt(at, now)
	return 0
}

// wakeAt makes the workers look for work again, no later than at.
func (d *Dispatcher) wakeAt(at, now time.Duration) {
	if d.alarm == nil {
		d.alarm, d.alarmAt = time.AfterFunc(at-now, d.wakeAll), at
	} else if d.alarmAt <= now || at < d.alarmAt {
		d.alarmAt = at
		d.alarm.Reset(at - now)
	}
}

func (d *Dispatcher) wakeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.more.Broadcast()
	d.calm.Broadcast()
}

// Pause sets whether anything is started. A drain in Auto mode disregards it.
func (d *Dispatcher) Pause(paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paused = paused
	d.more.Broadcast()
}

// Next waits for an Envelope, which the caller must give a verdict.
func (d *Dispatcher) Next(ctx context.Context) (*envelope.Envelope, error) {
	var one [1]*Task
	tasks, err := d.receive(ctx, one[:0], 1)
	if err != nil {
		return nil, err
	}
	return &tasks[0].envelope, nil
}

// NextBatch is Next for a batch.
func (d *Dispatcher) NextBatch(ctx context.Context) ([]*envelope.Envelope, error) {
	tasks, err := d.receive(ctx, nil, d.cfg.BatchSize)
	return envelopes(tasks), err
}

func envelopes(tasks []*Task) (batch []*envelope.Envelope) {
	if len(tasks) > 0 {
		batch = make([]*envelope.Envelope, len(tasks))
	}
	for i, t := range tasks {
		batch[i] = &t.envelope
	}
	return batch
}

func (d *Dispatcher) receive(ctx context.Context, tasks []*Task, n int) ([]*Task, error) {
	if d.cfg.Hooks.Receive == nil {
		return d.pull(ctx, tasks, n)
	}
	since := time.Now()
	tasks, err := d.pull(ctx, tasks, n)
	if err == nil {
		d.cfg.Hooks.Receive(ctx, d.cfg.Source, envelopes(tasks), since)
	}
	return tasks, err
}

func (d *Dispatcher) pull(ctx context.Context, tasks []*Task, n int) ([]*Task, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for watching := false; ctx.Err() == nil; d.starve(n) {
		if tasks = d.take(tasks, n); len(tasks) > 0 {
			for _, t := range tasks {
				t.pulled = true
				if t.epoch.pulled++; d.cfg.Auto { // no verdict will come
					t.release()
				}
			}
			return tasks, nil
		}
		if d.over() {
			return nil, ErrStopped
		}
		if !watching {
			watching = true
			defer context.AfterFunc(ctx, d.wakeAll)()
		}
	}
	d.stepAside()
	d.more.Signal() // in case this caller was woken for a Task, or others wait for tokens
	return nil, ctx.Err()
}
