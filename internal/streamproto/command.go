// Package streamproto speaks RabbitMQ's stream protocol: it logs in, writes commands, reads
// frames, and finds the node that can serve a stream. It starts no goroutine.
package streamproto

import (
	"encoding/binary"
	"strconv"
	"time"
)

// A Key says what kind a frame is.
type Key uint16

// The keys that ackq uses.
const (
	KeyDeclarePublisher Key = 0x01
	keyPublish          Key = 0x02
	KeyConfirm          Key = 0x03
	KeyPublishError     Key = 0x04
	KeySubscribe        Key = 0x07
	KeyDeliver          Key = 0x08
	KeyCredit           Key = 0x09
	KeyUnsubscribe      Key = 0x0c
	keyMetadata         Key = 0x0f
	keyMetadataUpdate   Key = 0x10
	keyProperties       Key = 0x11
	keyMechanisms       Key = 0x12
	keyAuthenticate     Key = 0x13
	keyTune             Key = 0x14
	keyOpen             Key = 0x15
	keyClose            Key = 0x16
	keyHeartbeat        Key = 0x17
	keyPartitions       Key = 0x19
	KeyStats            Key = 0x1c

	// Response is added to the key of a request.
	Response Key = 0x8000
)

// A Command is a frame that is being written, without its size.
type Command []byte

func begin(key Key) Command {
	const version = 1
	return Command{}.uint16(uint16(key)).uint16(version)
}

// request leaves the correlation ID at 0, since a response is known by its key.
func request(key Key) Command { return begin(key).uint32(0) }

func (c Command) uint8(n uint8) Command   { return append(c, n) }
func (c Command) uint16(n uint16) Command { return binary.BigEndian.AppendUint16(c, n) }
func (c Command) uint32(n uint32) Command { return binary.BigEndian.AppendUint32(c, n) }
func (c Command) uint64(n uint64) Command { return binary.BigEndian.AppendUint64(c, n) }
func (c Command) string(s string) Command { return append(c.uint16(uint16(len(s))), s...) }
func (c Command) key() Key                { return Key(binary.BigEndian.Uint16(c)) }

func (c Command) appendFrame(to []byte) []byte {
	return append(binary.BigEndian.AppendUint32(to, uint32(len(c))), c...)
}

// A Start says where to read chunks from.
type Start struct {
	kind uint16
	at   int64
}

// The kinds of Start, as the protocol numbers them.
const (
	startFirst  = 1
	startLast   = 2
	startOffset = 4
	startTime   = 5
)

// First is the oldest chunk.
func First() Start { return Start{kind: startFirst} }

// Last is the newest chunk.
func Last() Start { return Start{kind: startLast} }

// AtOffset is the chunk that holds offset, or else the next one.
func AtOffset(offset int64) Start { return Start{startOffset, offset} }

// AtTime is the first chunk that was written at t or later.
func AtTime(t time.Time) Start { return Start{startTime, t.UnixMilli()} }

// A Filter lets the broker leave out chunks that have none of its Values. With no Values it leaves out nothing.
type Filter struct {
	Values     []string
	Unfiltered bool // a message with no value matches too
}

// Subscribe asks for up to credit chunks. Later the broker sends none while
// the subscription has half of that first credit or less.
func Subscribe(id uint8, stream string, from Start, credit uint16, filter Filter) Command {
	c := request(KeySubscribe).uint8(id).string(stream).uint16(from.kind)
	if from.kind == startOffset || from.kind == startTime {
		c = c.uint64(uint64(from.at))
	}
	if c = c.uint16(credit); len(filter.Values) == 0 {
		return c.uint32(0)
	}
	c = c.uint32(uint32(len(filter.Values) + 1))
	for i, value := range filter.Values {
		c = c.string("filter." + strconv.Itoa(i)).string(value)
	}
	return c.string("match-unfiltered").string(strconv.FormatBool(filter.Unfiltered))
}

// Credit asks for n more chunks. The broker sends what it has, up to the credit, before it reads the next command.
func Credit(id uint8, n uint16) Command { return begin(KeyCredit).uint8(id).uint16(n) }

// Unsubscribe ends a subscription.
func Unsubscribe(id uint8) Command { return request(KeyUnsubscribe).uint8(id) }

// AskStats asks for what [Frame.Stats] reads.
func AskStats(stream string) Command { return request(KeyStats).string(stream) }

// DeclarePublisher lets id publish to a stream. The broker stores a message only if
// its sequence number is above all that it has stored under that name.
func DeclarePublisher(id uint8, name, stream string) Command {
	return request(KeyDeclarePublisher).uint8(id).string(name).string(stream)
}

// Heartbeat shows the broker that the client is alive.
func Heartbeat() Command { return begin(keyHeartbeat) }
