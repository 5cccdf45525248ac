package server

import "time"

// use restarts the time after which x-expires deletes an unused queue.
func (q *queue) use() {
	stop(q.unused)
	q.unused = nil
	if ms, ok := q.settings.Get(argExpires).Int(); ok && !q.inUse() && !q.removed {
		var t *time.Timer
		t = q.server.after(millis(ms), func() {
			if q.unused == t && !q.inUse() {
				q.remove()
			}
		})
		q.unused = t
	}
}

// To a quorum queue, whoever holds one of its messages is still a consumer.
func (q *queue) inUse() bool { return len(q.consumers) > 0 || q.kind == quorum && q.unacked > 0 }
