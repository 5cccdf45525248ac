package header

import (
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
)

func TestPublishingNamesTheField(t *testing.T) {
	long, many := strings.Repeat("x", 256), map[string]any{}
	for i := range field.MaxEntries - reservedEntries + 1 {
		many[strconv.Itoa(i)] = nil
	}
	for want, m := range map[string]envelope.Message{
		"ID is": {ID: long}, "ContentType is": {ContentType: long}, "ContentEncoding is": {ContentEncoding: long},
		"CorrelationID is": {CorrelationID: long}, "ReplyTo is": {ReplyTo: long}, "Type is": {Type: long},
		"AppID is": {AppID: long}, "UserID is": {UserID: long},
		"TTL is -1ns": {TTL: -1}, "TTL is 87600h": {TTL: 87600 * time.Hour},
		"there are 8129 Headers":  {Headers: many},
		`Headers["ackq-attempt"]`: {Headers: map[string]any{"ackq-attempt": 1}},
		`Headers["CC"]`:           {Headers: map[string]any{"CC": []int{1}}},
		`Headers["BCC"]`:          {Headers: map[string]any{"BCC": []string{long}}},
	} {
		if err := Publishing(new(amqp.Publishing), &m, 131072); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s ...", err, want)
		}
	}
}

func TestPublishingNeverExpiresEarly(t *testing.T) {
	for ttl, want := range map[time.Duration]string{0: "", 1: "1", time.Second: "1000", time.Second + 1: "1001"} {
		var p amqp.Publishing
		if err := Publishing(&p, &envelope.Message{TTL: ttl}, 131072); err != nil || p.Expiration != want || p.DeliveryMode != amqp.Persistent {
			t.Errorf("TTL %v: expiration %q, mode %d, %v; want %q, persistent", ttl, p.Expiration, p.DeliveryMode, err, want)
		}
	}
}

func TestPublishingLeavesRoomInTheFrame(t *testing.T) {
	for frame, want := range map[int]int{131072: 131072 - reservedBytes, 4096: 2048} {
		var p amqp.Publishing
		value := strings.Repeat("x", want)
		for Publishing(&p, &envelope.Message{ID: "id", Headers: map[string]any{"k": value}}, frame) != nil {
			value = value[1:]
		}
		if got := field.FrameSize(&p); got > want || got < want-1 {
			t.Errorf("the largest message takes %d bytes of a frame of %d, want %d", got, frame, want)
		}
	}
}
