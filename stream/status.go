package stream

import (
	"cmp"
	"errors"

	"github.com/ackq/ackq/health"
)

// Status returns the present state of the Reader. It is Subscribing if any of
// its partitions is, and Standby only if all are.
func (r *Reader) Status() health.Status {
	s, held := r.status()
	r.explainHoldUp(&s, held)
	return s
}

// status also returns the partition that is held up, or of several the worst.
func (r *Reader) status() (s health.Status, held holdUp) {
	r.mu.Lock()
	partitions, started, paused, storeErr := r.partitions, r.started, r.paused, r.storeErr
	r.mu.Unlock()
	s.State = health.Standby
	usingStore, everywhere := false, true
	for _, p := range partitions {
		p.mu.Lock()
		if p.state == health.Subscribing || p.state == health.Subscribed && s.State == health.Standby {
			s.State, s.Err = p.state, cmp.Or(p.err, s.Err)
		}
		usingStore = usingStore || errors.As(p.err, new(storeError))
		if ps := p.pass; ps != nil {
			s.Window += p.window
			h := ps.holdUp(p.window)
			if everywhere = everywhere && h.limit != noLimit; h.limit > held.limit {
				held = h
			}
		}
		p.mu.Unlock()
	}
	held.everywhere = everywhere
	select {
	case <-r.life.done:
		s.State, s.Err = health.Closed, nil
		return r.dispatch.Complete(s, r.conn.Publish.Trouble()), held
	default:
	}
	switch trouble := r.conn.Consume.Trouble(); {
	case r.life.open.Err() != nil:
		s.State, s.Err = health.Draining, nil
	case paused:
		s.State, s.Err = health.Paused, nil
	case !started:
		s.State = health.Idle
	case s.State == health.Subscribed:
		r.explainStall(&s, held, storeErr)
		if tripped := r.dispatch.Tripped(); tripped != nil && s.State != health.Stalled {
			s.State, s.Err = health.Paused, tripped
		}
	case trouble != nil:
		s.State, s.Err = health.Reconnecting, trouble
		s.WaitingFor, s.Reason = "broker", "the connection to the broker is down"
	case usingStore:
		s.WaitingFor, s.Reason = "store", "a partition waits for the store to load or save its position"
	case s.Err != nil:
		s.WaitingFor, s.Reason = "broker", "a partition waits for the broker to let it be read"
	}
	if s.Err == nil && s.State < health.Draining {
		s.Err = r.conn.Renewal()
	}
	return r.dispatch.Complete(s, r.conn.Publish.Trouble()), held
}

// Progress is how far a Reader has got in one partition.
type Progress struct {
	// Partition is its number, and Stream its own name, by which a Store knows it.
	Partition int
	Stream    string

	// Reading is false before the Reader has started, during a reconnect, and
	// while another member has the partition.
	Reading bool

	// Position is the offset up to which every message is settled, whether that is
	// stored yet or not. It is -1 before the first, and unless Reading.
	Position int64
}

// Progress returns that of each assigned partition, in order.
func (r *Reader) Progress() []Progress {
	var all []Progress
	for _, p := range r.assigned() {
		at := Progress{Partition: p.number, Stream: p.name, Position: -1}
		if ps := p.current(); ps != nil {
			at.Reading = true
			at.Position, _ = ps.progress()
		}
		all = append(all, at)
	}
	return all
}
