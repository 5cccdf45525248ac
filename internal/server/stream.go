package server

import (
	"slices"
	"sort"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

const (
	defaultSegmentSize = 500_000_000

	// chunkOverhead is roughly what RabbitMQ stores beside a message's own bytes.
	chunkOverhead = 100

	// ageCheck is how often a stream whose segment does not fill looks for old ones.
	ageCheck = time.Hour
)

// A record is a message in a stream, and a chunk of its own.
type record struct {
	*message
	offset int64
	time   time.Time
}

// A segment is the unit that retention removes.
type segment struct {
	records []record
	bytes   int64
	end     int64 // the offset after its last record
}

// A log is what a stream retains.
type log struct {
	segments    []*segment // oldest first; the last is being written, and the others are not empty
	segmentSize int64
	maxAge      time.Duration // 0 is no limit
}

// A cursor is a consumer's position in a stream. It keeps a reference to its segment, like an
// open file. So if retention removes that segment, the consumer still reads it to the end.
type cursor struct {
	segment *segment
	offset  int64
}

func newLog(args wire.Table) *log {
	l := &log{segments: []*segment{{}}, segmentSize: defaultSegmentSize}
	if n, ok := args.Get(argSegmentSize).Int(); ok {
		l.segmentSize = n
	}
	return l
}

func (l *log) current() *segment { return l.segments[len(l.segments)-1] }

func (l *log) len() (n int) {
	for _, s := range l.segments {
		n += len(s.records)
	}
	return n
}

// write appends m to a stream.
func (q *queue) write(m *message) {
	l, s := q.log, q.log.current()
	m, _ = m.asStreamed()
	s.records = append(s.records, record{m, s.end, time.Now()})
	s.end++
	s.bytes += int64(chunkOverhead + len(m.props.Header(0)) + len(m.body))
	if s.bytes >= l.segmentSize {
		// RabbitMQ opens a segment with a record of its own, which takes an offset.
		l.segments = append(l.segments, &segment{end: s.end + 1})
		q.deliverStream() // deliver first, so that retention removes nothing that a consumer has room for
		q.applyRetention()
	}
	q.markDirty()
}

// applyRetention removes the segments that are too many or too old, but never the current one.
func (q *queue) applyRetention() {
	l := q.log
	var bytes int64
	for _, s := range l.segments {
		bytes += s.bytes
	}
	for len(l.segments) > 1 {
		s := l.segments[0]
		if old := l.maxAge > 0 && time.Since(s.records[len(s.records)-1].time) > l.maxAge; !old && bytes <= q.maxBytes {
			break
		}
		bytes -= s.bytes
		l.segments[0], l.segments = nil, l.segments[1:]
	}
	if stopTimer(q.expiryTimer); l.maxAge > 0 && len(l.segments) > 1 {
		q.expiryTimer = q.server.after(ageCheck, q.applyRetention)
	}
}

// seek returns where a consumer starts. Its x-stream-offset has been checked.
func (l *log) seek(spec wire.Value) cursor {
	offset := l.current().end
	switch n, isInt := spec.Int(); {
	case isInt:
		offset = n
	case spec.Type == 'T':
		offset = l.since(time.Unix(int64(min(wire.NewDecoder(spec.Data).LongLong(), 1<<40)), 0))
	case !spec.Present(), string(spec.Data) == "next":
	case string(spec.Data) == "first":
		offset = 0
	case string(spec.Data) == "last":
		for _, s := range l.segments {
			if len(s.records) > 0 {
				offset = s.end - 1
			}
		}
	default:
		age, _ := parseInterval(string(spec.Data))
		offset = l.since(time.Now().Add(-age))
	}
	return cursor{l.segmentFor(offset), offset}
}

// since returns the first offset that was written at t or later.
func (l *log) since(t time.Time) int64 {
	for _, s := range l.segments {
		if i := slices.IndexFunc(s.records, func(r record) bool { return !r.time.Before(t) }); i >= 0 {
			return s.records[i].offset
		}
	}
	return l.current().end
}

// segmentFor returns the segment that has, or will have, the first record at or after offset.
func (l *log) segmentFor(offset int64) *segment {
	return l.segments[sort.Search(len(l.segments)-1, func(i int) bool { return l.segments[i].end > offset })]
}

// read returns the record at c and moves past it, or reports false at the end.
func (l *log) read(c *cursor) (record, bool) {
	if c.offset >= c.segment.end {
		c.segment = l.segmentFor(c.offset)
	}
	records := c.segment.records
	if len(records) == 0 || c.offset >= c.segment.end {
		return record{}, false
	}
	r := records[max(c.offset, records[0].offset)-records[0].offset]
	c.offset = r.offset + 1
	return r, true
}

// deliverStream gives each consumer of a stream what it has room for. They take turns, so
// that one cannot keep a connection that they share congested.
func (q *queue) deliverStream() {
	for more := true; more; {
		more = false
		for _, sub := range slices.Clone(q.consumers) {
			if !sub.ready() {
				continue
			}
			if r, ok := q.log.read(&sub.cursor); ok {
				q.deliver(sub, r.entry())
				more = true
			}
		}
	}
}

// entry returns r as it is delivered.
func (r record) entry() *entry {
	m := *r.message
	m.props.Headers = m.props.Headers.With(argOffset, wire.Int(r.offset))
	return &entry{message: &m}
}
