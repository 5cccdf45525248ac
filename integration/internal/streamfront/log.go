package streamfront

import (
	"hash/crc32"
	"time"

	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/wire"
)

// A log is a stream of the broker, cut into chunks.
type log struct {
	front     *Front
	stream    string
	chunks    []chunk
	end       int64             // the offset after the last chunk
	published map[int64]entry   // what came over the stream protocol and is in no chunk yet, by offset
	sequences map[string]uint64 // the highest that is stored, by the name of the publisher
}

// An entry is a message as it is stored.
type entry struct {
	data        string
	filterValue string // empty if it has none
}

// A chunk never changes once a client may have seen it.
type chunk struct {
	first, next  int64
	time         time.Time
	entries      wire.Buffer
	filterValues []string // of each message
}

func newLog(f *Front, stream string) *log {
	return &log{front: f, stream: stream, published: map[int64]entry{}, sequences: map[string]uint64{}}
}

// read returns all chunks, after it has made chunks of the messages that are new.
func (l *log) read() []chunk {
	records, _ := l.front.broker.Records(l.stream, l.end)
	for len(records) > 0 {
		limits := [...]int{1, 3, 8, 40}
		n := min(1+l.front.random.IntN(limits[l.front.random.IntN(len(limits))]), len(records))
		l.addChunk(records[:n])
		records = records[n:]
	}
	return l.chunks
}

func (l *log) addChunk(records []server.Record) {
	last := records[len(records)-1]
	c := chunk{first: records[0].Offset, next: last.Offset + 1, time: last.Time}
	for _, r := range records {
		e, found := l.published[r.Offset]
		if delete(l.published, r.Offset); !found {
			e = toEntry(r.Message)
		}
		c.entries, c.filterValues = c.entries.LongString(e.data), append(c.filterValues, e.filterValue)
	}
	l.chunks, l.end = append(l.chunks, c), c.next
}

// delivery returns the frame that gives c to a subscription.
func (c *chunk) delivery(subscription uint8) wire.Buffer {
	const format, userData, epoch = 0x50, 0, 1
	count := c.next - c.first
	b := begin(keyDeliver).Octet(subscription).Octet(format).Octet(userData).Short(uint16(count)).Long(uint32(count))
	b = b.LongLong(uint64(c.time.UnixMilli())).LongLong(epoch).LongLong(uint64(c.first))
	b = b.Long(crc32.ChecksumIEEE(c.entries)).Long(uint32(len(c.entries)))
	return append(b.LongLong(0), c.entries...) // no trailer and no filter
}
