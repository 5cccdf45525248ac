// Package ledger turns the verdicts of one channel, given in any order, into
// the fewest frames that settle exactly those deliveries. It does no I/O.
package ledger

import (
	"sort"
	"time"
)

// An Op is what to tell the broker about a delivery.
type Op uint8

// The operations. A delivery with no verdict yet has the zero Op.
const (
	Ack     Op = iota + 1
	Requeue    // reject, back to the queue
	Discard    // reject, to the queue's dead-letter exchange
)

// A Frame is one basic.ack or basic.reject.
type Frame struct {
	Op       Op
	Tag      uint64
	Multiple bool // an Ack of every outstanding tag up to Tag
}

type entry struct {
	tag     uint64
	op      Op
	arrived time.Duration
}

// A Ledger holds the deliveries that the broker still counts as unacked. Its
// size is their number, however long the oldest has been waiting. The zero
// value is ready for a new channel. It is not safe for concurrent use.
type Ledger struct {
	entries []entry // by tag
	last    uint64
	settled int
}

// Add records a delivery. Tags must rise. A tag that was skipped belongs to a delivery that
// the caller never received, so it is requeued before a multiple-ack can cover it.
func (l *Ledger) Add(tag uint64) {
	for l.last++; l.last < tag; l.last++ {
		l.entries = append(l.entries, entry{tag: l.last, op: Requeue})
		l.settled++
	}
	l.entries = append(l.entries, entry{tag: tag})
}

// SetArrival records when the delivery that was just added arrived, by the caller's clock.
func (l *Ledger) SetArrival(arrived time.Duration) { l.entries[len(l.entries)-1].arrived = arrived }

// Oldest returns the arrival time of the oldest delivery with no verdict, if there is one.
func (l *Ledger) Oldest() (arrived time.Duration, ok bool) {
	for _, e := range l.entries {
		if e.op == 0 {
			return e.arrived, true
		}
	}
	return 0, false
}

// Settle records a verdict, and reports false if tag is unknown or has one.
func (l *Ledger) Settle(tag uint64, op Op) bool {
	i := l.search(tag)
	if i == len(l.entries) || l.entries[i].tag != tag || l.entries[i].op != 0 {
		return false
	}
	l.entries[i].op = op
	l.settled++
	return true
}

// Len returns how many deliveries the broker has not been told about.
func (l *Ledger) Len() int { return len(l.entries) }

// Last returns the latest tag.
func (l *Ledger) Last() uint64 { return l.last }

// Above returns how many of the deliveries in Len came after tag.
func (l *Ledger) Above(tag uint64) int { return len(l.entries) - l.search(tag+1) }

func (l *Ledger) search(tag uint64) int {
	return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].tag >= tag })
}

// Settled returns how many of the deliveries in Len have a verdict.
func (l *Ledger) Settled() int { return l.settled }

// Flush appends the frames to send, in order, and forgets their deliveries.
//
// The verdicts below the oldest open delivery share one ack. Verdicts above it need a frame each.
// So up to maxKept of them are kept, since a later flush may merge them. Zero flushes everything.
func (l *Ledger) Flush(frames []Frame, maxKept int) []Frame {
	run, merged := 0, Frame{Op: Ack}
	for ; run < len(l.entries) && l.entries[run].op != 0; run++ {
		if e := l.entries[run]; e.op == Ack {
			// It must name a tag that is being acked, or the broker closes the channel.
			merged.Tag, merged.Multiple = e.tag, merged.Tag != 0
		} else {
			frames = append(frames, Frame{Op: e.op, Tag: e.tag})
		}
	}
	if merged.Tag != 0 {
		frames = append(frames, merged) // after the rejects, which it would otherwise cover
	}
	l.settled -= run
	rest := l.entries[run:]
	if l.settled <= maxKept {
		l.entries = append(l.entries[:0], rest...)
		return frames
	}
	l.entries, l.settled = l.entries[:0], 0
	for _, e := range rest {
		if e.op == 0 {
			l.entries = append(l.entries, e)
		} else {
			frames = append(frames, Frame{Op: e.op, Tag: e.tag})
		}
	}
	return frames
}
