package stream

import "github.com/ackq/ackq/health"

// lag returns health.Status.Lag.
func (r *Reader) lag() (lag *health.Lag) {
	for _, p := range r.partitions() {
		ps := p.currentPass()
		if ps == nil {
			continue
		}
		if messages, known := ps.lag(); known {
			if lag == nil {
				lag = new(health.Lag)
			}
			lag.Messages += messages
			lag.Partitions = append(lag.Partitions, health.PartitionLag{Partition: p.number, Messages: messages})
		}
	}
	return lag
}

// lag counts the messages that are unsettled, and the offsets that are not read yet.
func (ps *pass) lag() (messages int64, known bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return max(ps.end-1-ps.tracker.last, 0) + int64(ps.tracker.unsettled), ps.end != unknown
}

func (ps *pass) setEnd(end int64) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.end = end
}
