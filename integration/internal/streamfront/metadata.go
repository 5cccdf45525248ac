package streamfront

import (
	"maps"
	"math"
	"slices"
)

// find returns the log of a stream, or why it cannot be used.
func (f *Front) find(stream string) (*log, code) {
	l := f.logs[stream]
	if l == nil {
		if _, exists := f.broker.Records(stream, math.MaxInt64); !exists {
			return nil, codeNoStream
		}
		l = newLog(f, stream)
		f.logs[stream] = l
	}
	if f.electing {
		return nil, codeNotAvailable
	}
	return l, codeOK
}

func (c *Conn) metadata(r request) {
	b := begin(keyMetadata + response).Long(r.correlation).Long(nodes)
	for node := range nodes {
		b = appendText(b.Short(uint16(node)), host(node)).Long(port)
	}
	streams := r.Long()
	b = b.Long(streams)
	for range streams {
		stream, leader := r.text(), uint16(c.front.leader)
		_, result := c.front.find(stream)
		if b = appendText(b, stream).Short(uint16(result)); result == codeOK {
			b = b.Short(leader).Long(1).Short((leader + 1) % nodes)
		} else {
			b = b.Short(math.MaxUint16).Long(0)
		}
	}
	c.send(b)
}

func (c *Conn) stats(r request) {
	l, result := c.front.find(r.text())
	if result != codeOK {
		c.send(r.response(result).Long(0))
		return
	}
	first, committed := int64(-1), int64(-1)
	if chunks := l.read(); len(chunks) > 0 {
		first, committed = chunks[0].first, chunks[len(chunks)-1].first
	}
	b := appendText(r.response(codeOK).Long(2), "first_chunk_id").LongLong(uint64(first))
	c.send(appendText(b, "committed_chunk_id").LongLong(uint64(committed)))
}

func (c *Conn) partitions(r request) {
	name := r.text()
	if !c.front.broker.HasExchange(name) {
		c.send(r.response(codeNoStream).Long(0))
		return
	}
	streams := c.front.broker.BoundQueues(name)
	c.send(appendText(r.response(codeOK).Long(uint32(len(streams))), streams...))
}

// endStreams ends the subscriptions and publishers, with one metadata update for each of their streams.
func (c *Conn) endStreams() {
	streams := map[string]bool{}
	for _, s := range c.subscriptions {
		streams[s.log.stream] = true
	}
	for _, p := range c.publishers {
		streams[p.log.stream] = true
	}
	c.subscriptions = nil
	clear(c.publishers)
	for _, stream := range slices.Sorted(maps.Keys(streams)) {
		c.send(appendText(begin(keyMetadataUpdate).Short(uint16(codeNotAvailable)), stream))
	}
}
