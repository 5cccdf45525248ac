package main

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

const (
	superStream = "orders" // has a member on every node
	smallStream = "audit"  // has two, so it stops while either is down
	partitions  = 3

	keysPerSource = 16
	bodyBytes     = 100
	pickedValue   = "value-0" // what the readers with a Filter read
)

func optionsOf(name string) stream.Options {
	if name == smallStream {
		return stream.Options{Args: map[string]any{"x-initial-cluster-size": sizeOf(name)}}
	}
	return stream.Options{Partitions: partitions}
}

func sizeOf(name string) int {
	if name == smallStream {
		return 2
	}
	return nodeCount
}

func partitionsOf(name string) (streams []string) {
	if name == smallStream {
		return []string{name}
	}
	for i := range partitions {
		streams = append(streams, fmt.Sprintf("%s-%d", name, i))
	}
	return streams
}

func allStreams() []string { return append(partitionsOf(superStream), smallStream) }

// An id names a message by its source, and its number there, from 1.
type id struct{ source, number int }

func (m id) key() string { return fmt.Sprintf("%d/%d", m.source, m.number%keysPerSource) }

// filterValue is the same for many messages in a row, so that the broker can leave out whole chunks.
func (m id) filterValue() string { return fmt.Sprintf("value-%d", m.number/10%4) }

func (m id) message(sentAt time.Time) envelope.Message {
	body := make([]byte, bodyBytes)
	binary.BigEndian.PutUint32(body, uint32(m.source))
	binary.BigEndian.PutUint32(body[4:], uint32(m.number))
	binary.BigEndian.PutUint64(body[8:], uint64(sentAt.UnixNano()))
	return envelope.Message{Body: body, Headers: map[string]any{stream.FilterHeader: m.filterValue()}}
}

func parseBody(body []byte) (m id, sentAt time.Time, ok bool) {
	if len(body) != bodyBytes {
		return m, sentAt, false
	}
	m = id{int(binary.BigEndian.Uint32(body)), int(binary.BigEndian.Uint32(body[4:]))}
	return m, time.Unix(0, int64(binary.BigEndian.Uint64(body[8:]))), true
}
