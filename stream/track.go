package stream

// A track follows the messages of a pass from the lowest one that is unsettled.
// It goes by the order of arrival, so gaps in the offsets mean nothing to it.
type track struct {
	marks  []mark
	last   int64 // the latest offset, or the position that the pass began at
	passed int64 // how many messages are at or below the position
	open   int   // how many are unsettled
}

type mark struct {
	offset  int64
	settled bool
}

// add records an arrival, and returns its number in the pass.
func (t *track) add(offset int64) int64 {
	t.marks, t.last = append(t.marks, mark{offset: offset}), offset
	t.open++
	return t.arrived() - 1
}

func (t *track) arrived() int64 { return t.passed + int64(len(t.marks)) }

// settle records the verdict on the arrival of that number, once.
func (t *track) settle(n int64) {
	t.marks[n-t.passed].settled = true
	t.open--
	for len(t.marks) > 0 && t.marks[0].settled {
		t.marks = t.marks[1:]
		t.passed++
	}
}

// position is just below the lowest unsettled offset.
func (t *track) position() int64 {
	if len(t.marks) == 0 {
		return t.last
	}
	return t.marks[0].offset - 1
}

// nextPosition is what position will be once the lowest unsettled one is settled.
func (t *track) nextPosition() int64 {
	for _, m := range t.marks[1:] {
		if !m.settled {
			return m.offset - 1
		}
	}
	return t.last
}
