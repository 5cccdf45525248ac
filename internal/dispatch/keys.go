package dispatch

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
)

// Handover is how long a keyed consumer waits when it begins with a redelivery.
// Another process may have lost that message a moment ago, and its handlers need
// time to notice that their contexts have ended.
const Handover = 500 * time.Millisecond

// keyOf runs on the source's goroutine, where a panic would end the process.
func (d *Dispatcher) keyOf(e *envelope.Envelope) string {
	if d.cfg.Key == nil {
		return ""
	}
	defer func() {
		if r := recover(); r != nil {
			d.cfg.Log.Error("Config.Key panicked, so the message is handled in no order", "id", e.ID, "error", fmt.Sprint(r))
		}
	}()
	return d.cfg.Key(e)
}

func (d *Dispatcher) noteHandover(t *Task) {
	if e := t.epoch; !e.begun {
		if e.begun = true; d.cfg.Key != nil && !d.cfg.Auto && t.envelope.Redelivered {
			e.notBefore = d.now() + Handover
		}
	}
}

// claimKey gives t its key, or queues it for that and reports false.
func (d *Dispatcher) claimKey(t *Task) bool {
	if t.key == "" {
		return true
	}
	behind, taken := d.keys[t.key]
	if taken {
		behind.push(t)
	}
	d.keys[t.key] = behind
	if taken && d.cfg.BatchSize > 1 {
		d.more.Signal() // it counts toward a batch
	}
	return !taken
}

// claimKeyFirst is claimKey for a Task that goes before the others of its key. It
// takes the key from one that has not started.
func (d *Dispatcher) claimKeyFirst(t *Task) (claimed bool) {
	behind, taken := d.keys[t.key]
	if !taken {
		return d.claimKey(t)
	}
	for _, line := range []*fifo{&d.ready, &d.isolation.waiting} {
		line.remove(func(other *Task) bool { return other.key == t.key }, func(owner *Task) {
			behind.pushFront(owner)
			claimed = true
		})
	}
	if !claimed {
		behind.pushFront(t)
	}
	d.keys[t.key] = behind
	return claimed
}

// freeKey passes t's key to the next Task that waits for it.
func (d *Dispatcher) freeKey(t *Task) {
	if t.key == "" {
		return
	}
	behind := d.keys[t.key]
	if next := behind.pop(); next != nil {
		d.keys[t.key] = behind
		d.offer(next)
	} else {
		delete(d.keys, t.key)
	}
}

// unpin ends one of the things that a delivery is in the middle of: a handler
// run, a wait in place, or a dead letter on its way. After the last, its next
// attempt can start or, if there is none, the next message of its key.
func (t *Task) unpin() {
	d, first := t.d, t.first
	if d.circuit.probe == t { // it proved nothing, or the circuit would know
		d.circuit.probe = nil
		d.more.Signal()
	}
	if first.pins--; first.pins > 0 {
		return
	}
	again := first.again
	if first.again = nil; again == nil || t.epoch.ended {
		d.freeKey(t)
		return
	}
	d.count(again)
	d.offer(again)
}

// Parked says that the dead letter of the delivery that t was pushed with is
// confirmed or given up. Until then its key is held, since it could still come back.
func (t *Task) Parked() {
	t.d.mu.Lock()
	defer t.d.mu.Unlock()
	if t.parking {
		t.parking = false
		t.unpin()
	}
}
