package server

import (
	"slices"
	"sort"
	"time"
)

// A quorum queue's own delayed retry, from 4.3 on.
const (
	argRetryType = "x-delayed-retry-type"
	argRetryMin  = "x-delayed-retry-min"
	argRetryMax  = "x-delayed-retry-max"
)

var retryTypes = []string{"disabled", "all", "failed", "returned"}

// A delayedEntry was requeued and is not yet ready again.
type delayedEntry struct {
	*entry
	due time.Time
}

// retryDelay returns how long e waits before it is ready again.
func (q *queue) retryDelay(e *entry, why returnCause) time.Duration {
	kind, _ := q.settings.Get(argRetryType).Text()
	if delays := kind == "all" || kind == "failed" && why == failed || kind == "returned" && why == released; !delays {
		return 0
	}
	least := min(q.number(argRetryMin, 0), maxTTL)
	return millis(min(least*max(e.failures, 1), q.number(argRetryMax, least)))
}

func (q *queue) delay(e *entry, wait time.Duration) {
	due := q.server.now.Add(wait)
	i := sort.Search(len(q.delayed), func(i int) bool { return q.delayed[i].due.After(due) })
	if q.delayed = slices.Insert(q.delayed, i, delayedEntry{e, due}); i == 0 {
		q.endDelays()
	}
}

// endDelays makes the due messages ready, and sets a timer for the rest.
func (q *queue) endDelays() {
	for len(q.delayed) > 0 && !q.server.now.Before(q.delayed[0].due) {
		q.pushLast(q.delayed[0].entry, q.ready.returnedLane())
		q.delayed[0], q.delayed = delayedEntry{}, q.delayed[1:]
		q.markDirty()
	}
	if stopTimer(q.delayTimer); len(q.delayed) > 0 {
		q.delayTimer = q.server.after(time.Until(q.delayed[0].due), q.endDelays)
	}
}
