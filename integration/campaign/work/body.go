package work

import (
	"encoding/binary"
	"time"

	"github.com/ackq/ackq/envelope"
)

const bodySize = 256

// Build returns m as it is sent now. due is zero unless m is delayed.
func (m Message) Build(due time.Time) envelope.Message {
	built := envelope.Message{ID: m.String(), Body: make([]byte, bodySize)}
	binary.BigEndian.PutUint64(built.Body, uint64(Now()))
	if !due.IsZero() {
		binary.BigEndian.PutUint64(built.Body[8:], uint64(due.UnixMicro()))
	}
	if m.Lane.Burst() > 0 {
		built.CorrelationID = m.Key()
	}
	return built
}

func timesOf(body []byte) (sent, due Time) {
	return Time(binary.BigEndian.Uint64(body)), Time(binary.BigEndian.Uint64(body[8:]))
}
