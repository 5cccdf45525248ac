package stream

// A tracker computes the position of a pass. It keeps the messages from the lowest unsettled
// one on. It counts them in order of arrival, so holes in the offsets do not matter.
type tracker struct {
	entries   []trackerEntry
	array     []trackerEntry // empty, at the start of the memory that entries moves through
	last      int64          // the latest offset, or the position that the pass began at
	completed int64          // how many messages are at or below the position
	unsettled int            // how many are unsettled
}

type trackerEntry struct {
	offset  int64
	settled bool
}

// add records an arrival, and returns its index in the pass.
func (t *tracker) add(offset int64) int64 {
	if n := len(t.entries); n == cap(t.entries) {
		if 2*n >= cap(t.array) {
			t.array = make([]trackerEntry, 0, 2*n+16)
		}
		t.entries = append(t.array, t.entries...)
	}
	t.entries, t.last = append(t.entries, trackerEntry{offset: offset}), offset
	t.unsettled++
	return t.arrived() - 1
}

func (t *tracker) arrived() int64 { return t.completed + int64(len(t.entries)) }

// settle records the verdict on the message with index n. Call it once.
func (t *tracker) settle(n int64) {
	t.entries[n-t.completed].settled = true
	t.unsettled--
	for len(t.entries) > 0 && t.entries[0].settled {
		t.entries = t.entries[1:]
		t.completed++
	}
}

// position is just below the lowest unsettled offset.
func (t *tracker) position() int64 {
	if len(t.entries) == 0 {
		return t.last
	}
	return t.entries[0].offset - 1
}

// nextPosition is what position will be once the lowest unsettled one is settled.
func (t *tracker) nextPosition() int64 {
	for _, m := range t.entries[1:] {
		if !m.settled {
			return m.offset - 1
		}
	}
	return t.last
}
