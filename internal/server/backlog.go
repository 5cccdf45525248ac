package server

import (
	"container/heap"
	"slices"
)

// A backlog holds a queue's ready messages, with one lane for each priority. Higher lanes go
// first. Each lane is ordered by sequence number, so a requeued message can return to its old
// place.
type backlog struct {
	lanes      []lane
	len, bytes int

	// On 4.2, a quorum queue delivers one normal message after every two of high priority.
	fair       bool
	highInARow int
}

// returnedLane is a quorum queue's top lane, for messages that were requeued.
func (b *backlog) returnedLane() int { return len(b.lanes) - 1 }

type lane []*entry

func (l lane) Len() int           { return len(l) }
func (l lane) Less(i, j int) bool { return l[i].seq < l[j].seq }
func (l lane) Swap(i, j int)      { l[i], l[j] = l[j], l[i] }
func (l *lane) Push(e any)        { *l = append(*l, e.(*entry)) }

func (l *lane) Pop() any {
	last := len(*l) - 1
	e := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return e
}

func (b *backlog) push(e *entry) {
	heap.Push(&b.lanes[e.lane], e)
	b.len++
	b.bytes += e.size
}

// peek returns the next message. The backlog must not be empty.
func (b *backlog) peek() *entry {
	i := len(b.lanes) - 1
	for len(b.lanes[i]) == 0 {
		i--
	}
	if b.fair && i == highLane && len(b.lanes[normalLane]) > 0 && b.highInARow >= 2 && b.lanes[normalLane][0].seq < b.lanes[i][0].seq {
		i = normalLane
	}
	return b.lanes[i][0]
}

func (b *backlog) pop() *entry { return b.take(b.peek()) }

// take removes e, which must be the first of its lane.
func (b *backlog) take(e *entry) *entry {
	heap.Pop(&b.lanes[e.lane])
	if b.highInARow++; e.lane != highLane {
		b.highInARow = 0
	}
	b.len--
	b.bytes -= e.size
	return e
}

func (b *backlog) clear() {
	clear(b.lanes)
	b.len, b.bytes = 0, 0
}

func (b *backlog) clone() backlog {
	c := *b
	c.lanes = slices.Clone(b.lanes)
	for i := range c.lanes {
		c.lanes[i] = slices.Clone(c.lanes[i])
	}
	return c
}
