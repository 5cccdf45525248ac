package server

import "time"

// resetUnusedTimer restarts the time after which x-expires deletes an unused queue.
func (q *queue) resetUnusedTimer() {
	stopTimer(q.unusedTimer)
	q.unusedTimer = nil
	if ms, ok := q.settings.Get(argExpires).Int(); ok && !q.inUse() && !q.removed {
		var t *time.Timer
		t = q.server.after(millis(ms), func() {
			if q.unusedTimer == t && !q.inUse() {
				q.remove()
			}
		})
		q.unusedTimer = t
	}
}

// A quorum queue is also in use while it has unacked messages.
func (q *queue) inUse() bool { return len(q.consumers) > 0 || q.kind == quorum && q.unacked > 0 }
