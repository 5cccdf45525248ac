package letters

import (
	"encoding/binary"
	"time"
)

// An entry is one letter in a Snapshot's index. Its fields, body and searched body follow each other in the data.
type entry struct {
	ref      Ref // of the letter in the queue
	shown    Ref // of the letter as it is stored here; it gives away nothing that was redacted
	failedAt time.Time
	group    int
	offset   int64

	unreadable bool

	fieldsSize, bodySize, searchedSize int
}

const entrySize = 2*len(Ref{}) + 2*8 + 5*4 + 1

func (e *entry) appendTo(b []byte) []byte {
	b = append(append(b, e.ref[:]...), e.shown[:]...)
	b = binary.LittleEndian.AppendUint64(b, uint64(e.failedAt.Unix()))
	b = binary.LittleEndian.AppendUint64(b, uint64(e.offset))
	for _, n := range [...]int{e.failedAt.Nanosecond(), e.group, e.fieldsSize, e.bodySize, e.searchedSize} {
		b = binary.LittleEndian.AppendUint32(b, uint32(n))
	}
	if e.unreadable {
		return append(b, 1)
	}
	return append(b, 0)
}

func (e *entry) decode(b []byte) {
	e.ref, e.shown, b = Ref(b), Ref(b[len(Ref{}):]), b[2*len(Ref{}):]
	large := func(i int) int64 { return int64(binary.LittleEndian.Uint64(b[8*i:])) }
	small := func(i int) int { return int(binary.LittleEndian.Uint32(b[2*8+4*i:])) }
	e.failedAt, e.offset = time.Unix(large(0), int64(small(0))).UTC(), large(1)
	e.group, e.fieldsSize, e.bodySize, e.searchedSize = small(1), small(2), small(3), small(4)
	e.unreadable = b[2*8+5*4] == 1
}

// searched returns where in the data Filter.Body is looked for.
func (e *entry) searched() (offset int64, size int) {
	if offset = e.offset + int64(e.fieldsSize); e.searchedSize > 0 {
		return offset + int64(e.bodySize), e.searchedSize
	}
	return offset, e.bodySize
}
