package main

// A span is when a handler first started on a message, and when one first finished with it. That
// is a success, or the failure of its last attempt. Both are in ns since 1970, and 0 until reported.
// The workers take the times themselves, because their reports can overtake each other.
type span struct{ started, finished int64 }

func keepEarliest(first *int64, at int64) {
	if *first == 0 || at < *first {
		*first = at
	}
}

func (l *ledger) started(id int, at int64) {
	l.update(id, func(e *entry) { keepEarliest(&e.span.started, at) })
}

func (l *ledger) finished(id int, at int64) {
	l.update(id, func(e *entry) { keepEarliest(&e.span.finished, at) })
}

// outOfOrder returns those of ids that were first started before the previous message of their
// key had finished. Call it with mu held.
func (l *ledger) outOfOrder(ids []int) (early []int) {
	for _, id := range ids {
		started, previous := l.entries[id].span.started, previousOfKey(id)
		if started == 0 || previous < 0 {
			continue
		}
		if finished := l.entries[previous].span.finished; finished == 0 || started < finished {
			early = append(early, id)
		}
	}
	return early
}
