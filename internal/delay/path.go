package delay

import (
	"math/bits"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// A path is how a message spends its delay.
type path struct {
	levels uint32        // bit i is set if it passes through level i
	first  time.Duration // its expiration in the first of them
}

// newPath returns the path for a delay. The levels round that up, and the expiration in the first
// one takes the excess off again. So the message is on time, or late by at most the excess if it
// is behind one that leaves the first level later.
func newPath(delay time.Duration) path {
	delay = min(max(delay, 0), topology.MaxDelay-unit)
	n := max((delay+unit-1)/unit, 1)
	p := path{levels: uint32(n)}
	p.first = LevelTTL(p.height()-1) - (n*unit - delay)
	return p
}

// height returns how many levels there are from the lowest to the path's first.
func (p path) height() int { return bits.Len32(p.levels) }

// uses reports whether the path passes through level i.
func (p path) uses(i int) bool { return p.levels>>i&1 == 1 }

// QueuesFor returns the shared queues that delays from Min to longest use, with a normal priority.
func QueuesFor(longest time.Duration) []string {
	names := []string{topology.DeadQueue(Shared)}
	for i := range newPath(longest).height() {
		names = append(names, levelName(i, false))
	}
	for i := range countQueueFor(longest) + 1 {
		names = append(names, countQueue(i).Name)
	}
	return names
}

// LevelsFor returns the levels, of both priorities, in which a delay of up to longest can be.
// They are in the order in which a message passes through them.
func LevelsFor(longest time.Duration) (names []string) {
	for i := newPath(longest).height() - 1; i >= 0; i-- {
		names = append(names, levelName(i, false), levelName(i, true))
	}
	return names
}

// Room returns the part of a frame that a delay takes: the headers that route the message,
// and the x-death entry that the broker adds for each queue.
func Room(delay time.Duration, key string) (bytes, entries int) {
	const perQueue, forNames = 256, 3072 // the names of the exit and the target appear up to 10 times
	queues := newPath(delay).height() + 1
	return forNames + queues*(perQueue+max(len(key), len(levelName(NumLevels-1, true)))), queues + 16
}
