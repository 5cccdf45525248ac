package streamfront

import (
	"fmt"

	"github.com/ackq/ackq/internal/wire"
)

// A key says what kind a frame is.
type key uint16

const (
	keyDeclarePublisher key = 0x01
	keyPublish          key = 0x02
	keyConfirm          key = 0x03
	keyPublishError     key = 0x04
	keySubscribe        key = 0x07
	keyDeliver          key = 0x08
	keyCredit           key = 0x09
	keyUnsubscribe      key = 0x0c
	keyMetadata         key = 0x0f
	keyMetadataUpdate   key = 0x10
	keyProperties       key = 0x11
	keyMechanisms       key = 0x12
	keyAuthenticate     key = 0x13
	keyTune             key = 0x14
	keyOpen             key = 0x15
	keyClose            key = 0x16
	keyHeartbeat        key = 0x17
	keyPartitions       key = 0x19
	keyStats            key = 0x1c

	response key = 0x8000 // added to the key of a request
)

// A code is the result of a request.
type code uint16

const (
	codeOK                 code = 0x01
	codeNoStream           code = 0x02
	codeSubscriptionExists code = 0x03
	codeNoSubscription     code = 0x04
	codeNotAvailable       code = 0x06
	codeNoPublisher        code = 0x12
)

// A command is a frame from the client, after its key and version.
type command struct {
	*wire.Decoder
	key     key
	version uint16
}

func (cmd command) text() string {
	b := make([]byte, cmd.Short())
	for i := range b {
		b[i] = cmd.Octet()
	}
	return string(b)
}

func (cmd command) properties() map[string]string {
	all := map[string]string{}
	for range cmd.Long() {
		name := cmd.text()
		all[name] = cmd.text()
	}
	return all
}

// A request is a command that gets a response.
type request struct {
	command
	correlation uint32
}

func (r request) response(result code) wire.Buffer {
	return begin(r.key + response).Long(r.correlation).Short(uint16(result))
}

func begin(k key) wire.Buffer { return make(wire.Buffer, 0, 64).Short(uint16(k)).Short(1) }

func appendText(b wire.Buffer, texts ...string) wire.Buffer {
	for _, text := range texts {
		b = append(b.Short(uint16(len(text))), text...)
	}
	return b
}

// serve panics at a frame that it cannot read, since a client would only connect again and hide the mistake.
func (c *Conn) serve(frame []byte) {
	d := wire.NewDecoder(frame)
	cmd := command{d, key(d.Short()), d.Short()}
	switch cmd.key {
	case keyHeartbeat:
	case keyTune + response:
		c.tune(cmd)
	case keyCredit:
		c.credit(cmd)
	case keyPublish:
		c.publish(cmd)
	default:
		c.answer(request{cmd, d.Long()})
	}
	if err := d.End(); err != nil || len(frame) > frameMax {
		panic(fmt.Sprintf("streamfront: a frame with key %#x and %d bytes is malformed or too large: %v", cmd.key, len(frame), err))
	}
}

func (c *Conn) answer(r request) {
	switch r.key {
	case keyProperties, keyMechanisms, keyAuthenticate, keyOpen:
		c.handshake(r)
	case keyClose:
		c.goodbye(r)
	case keyMetadata:
		c.metadata(r)
	case keyStats:
		c.stats(r)
	case keyPartitions:
		c.partitions(r)
	case keySubscribe:
		c.subscribe(r)
	case keyUnsubscribe:
		c.unsubscribe(r)
	case keyDeclarePublisher:
		c.declarePublisher(r)
	default:
		panic(fmt.Sprintf("streamfront: key %#x is not implemented", r.key))
	}
}
