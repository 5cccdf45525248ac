package stream

import (
	"cmp"

	"github.com/ackq/ackq/health"
)

// Status returns the present state of the Reader. It is Subscribing if any of
// its partitions is, and Standby only if all are.
func (r *Reader) Status() health.Status {
	r.mu.Lock()
	partitions, started, paused, storeErr := r.partitions, r.started, r.paused, r.storeErr
	r.mu.Unlock()
	s := health.Status{State: health.Standby}
	active, _ := r.dispatch.Load()
	full := false
	for _, p := range partitions {
		p.mu.Lock()
		if p.state == health.Subscribing || p.state == health.Subscribed && s.State == health.Standby {
			s.State, s.Err = p.state, cmp.Or(p.err, s.Err)
		}
		if ps := p.pass; ps != nil {
			s.Window += p.window
			ps.mu.Lock()
			full = full || ps.blocked
			ps.mu.Unlock()
		}
		p.mu.Unlock()
	}
	select {
	case <-r.life.done:
		s.State, s.Err = health.Closed, nil
		return r.dispatch.Complete(s, r.conn.Publish.Trouble())
	default:
	}
	switch tripped := r.dispatch.Tripped(); {
	case r.life.open.Err() != nil:
		s.State, s.Err = health.Draining, nil
	case paused:
		s.State, s.Err = health.Paused, nil
	case !started:
		s.State = health.Idle
	case s.State != health.Subscribed:
		if trouble := r.conn.Consume.Trouble(); trouble != nil {
			s.State, s.Err = health.Reconnecting, trouble
		}
	case tripped != nil:
		s.State, s.Err = health.Paused, tripped
	default:
		if s.Err = cmp.Or(storeErr, r.copier.Trouble()); s.Err != nil && full && active == 0 {
			s.State = health.Stalled
		}
	}
	return r.dispatch.Complete(s, r.conn.Publish.Trouble())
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
