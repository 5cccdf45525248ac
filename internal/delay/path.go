package delay

import (
	"math/bits"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// A path is how a message spends its delay.
type path struct {
	levels uint32        // bit i is set if it passes through level i
	first  time.Duration // its expiration in the first queue, which may be the exit queue
}

// newPath returns the path for what is left of a delay. The levels round that up, and the expiration in
// the first one takes the excess off again. So the message is on time, or late by at most the excess
// if it is behind one that leaves the first level later.
func newPath(left, whole time.Duration) path {
	left = min(max(left, 0), topology.MaxDelay)
	if left <= unit {
		return path{first: left}
	}
	left -= unit // for the exit queue
	n := (left + unit - 1) / unit
	if whole >= Min { // so that 1 s, 2 s, 4 s and so on take one level each
		n = min(n+n%2, 1<<NumLevels-1)
	}
	p := path{levels: uint32(n)}
	p.first = LevelTTL(p.height()-1) - (n*unit - left)
	return p
}

// height returns how many levels there are from the lowest to the path's first.
func (p path) height() int { return bits.Len32(p.levels) }

// uses reports whether the path passes through level i.
func (p path) uses(i int) bool { return p.levels>>i&1 == 1 }

// Room returns the part of a frame that a delay takes: the headers that route the message,
// and the x-death entry that the broker adds for each queue.
func Room(delay time.Duration, key string) (bytes, entries int) {
	const perQueue, forNames = 256, 3072 // the names of the exit and the target appear up to 10 times
	queues := newPath(delay, delay).height() + 1
	return forNames + queues*(perQueue+len(key)), queues + 16
}
