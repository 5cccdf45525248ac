package delay

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// maxNoteLag is how much later, in ms, the due time in a retry's note can be than that in its
// header. The sender reads the clock once for each.
const maxNoteLag = 1000

// maxAhead is how far off, in ms, a due time can be, with room for a wrong clock. A later one is ignored.
const maxAhead = 2 * int64(topology.MaxDelay/time.Millisecond)

// A tally adds up the notes of one count queue.
type tally struct {
	waiting       map[string]*Waiting
	retries, sent map[string][]int64
}

func newTally(waiting map[string]*Waiting) *tally {
	return &tally{waiting: waiting, retries: map[string][]int64{}, sent: map[string][]int64{}}
}

// add skips a body that is no note.
func (t *tally) add(body []byte) {
	var content note
	if json.Unmarshal(body, &content) != nil {
		return
	}
	for queue, times := range content.Scheduled {
		if w := t.waiting[queue]; w != nil {
			w.Scheduled += w.notDue(times)
		}
	}
	t.collect(t.retries, content.Retries)
	t.collect(t.sent, content.Sent)
}

func (t *tally) collect(to, from map[string][]int64) {
	for queue, times := range from {
		if t.waiting[queue] != nil {
			to[queue] = append(to[queue], times...)
		}
	}
}

// finish counts the retries that have not been sent. longest is the count queue's longest delay.
func (t *tally) finish(longest time.Duration) {
	for queue, times := range t.retries {
		w := t.waiting[queue]
		if n := w.notDue(withoutSent(times, t.sent[queue])); n > 0 {
			w.Retries, w.LongestRetry = w.Retries+n, max(w.LongestRetry, longest)
		}
	}
}

// withoutSent removes one due time from retries for each in sent. One that matches none
// is ignored, so that a lost note does not hide another retry.
func withoutSent(retries, sent []int64) (left []int64) {
	if len(sent) == 0 {
		return retries
	}
	slices.Sort(retries)
	slices.Sort(sent)
	for _, due := range retries {
		for len(sent) > 0 && sent[0] < due-maxNoteLag {
			sent = sent[1:]
		}
		if len(sent) > 0 && sent[0] <= due {
			sent = sent[1:]
		} else {
			left = append(left, due)
		}
	}
	return left
}

// notDue returns how many of times are still to come, and extends w.Until to cover them all.
func (w *Waiting) notDue(times []int64) (n int) {
	now := time.Now().UnixMilli()
	for _, due := range times {
		if due > now+maxAhead {
			continue
		} else if due > now {
			n++
		}
		if until := time.UnixMilli(max(due, 0)).Add(lateness); until.After(w.Until) {
			w.Until = until
		}
	}
	return n
}
