package header

import (
	"math"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const (
	keyCopy         = "ackq-copy"
	keyRunning      = "ackq-running"
	keyCrashes      = "ackq-crashes"
	keyCrashesAlone = "ackq-crashes-alone"
	keyHung         = "ackq-hung"

	// CrashesRoom is the part of a frame that a Crashes takes, at most.
	CrashesRoom = 192
)

// Running says whether a message is being handled, and whether alone or with others.
type Running string

// The values of Running.
const (
	NotRunning    Running = ""
	RunningShared Running = "shared"
	RunningAlone  Running = "alone"
)

// Crashes is the record that a message carries in the suspects queue.
type Crashes struct {
	// CopyID is the unique ID of this copy. A worker that writes no record leaves it empty.
	CopyID string

	// Running is the state for as long as this copy exists. If the copy is redelivered,
	// the process died in that state.
	Running Running

	// Total counts the earlier crashes while the message was being handled. Alone counts
	// those in which no other message was being handled.
	Total, Alone int64

	// TimeoutScore is a score for the handler runs that an ack timeout ended. A run that lasted
	// the whole timeout adds 100.
	TimeoutScore int64
}

// HasCrashes reports whether d carries a record with anything in it.
func HasCrashes(d *amqp.Delivery) bool {
	if d.Headers[keyCopy] == nil {
		return false
	}
	c := ReadCrashes(d)
	return c.Total > 0 || c.TimeoutScore > 0 || c.Running != NotRunning
}

// ReadCrashes returns d's record.
func ReadCrashes(d *amqp.Delivery) Crashes {
	count := func(key string) int64 {
		n, _ := field.Int(d.Headers[key])
		return min(max(n, 0), math.MaxInt32)
	}
	return Crashes{
		CopyID: field.Text(d.Headers[keyCopy]), Running: Running(field.Text(d.Headers[keyRunning])),
		Total: count(keyCrashes), Alone: count(keyCrashesAlone), TimeoutScore: count(keyHung),
	}
}

// Write adds c to the headers of a copy.
func (c Crashes) Write(headers amqp.Table) {
	headers[keyCopy], headers[keyRunning] = c.CopyID, string(c.Running)
	headers[keyCrashes], headers[keyCrashesAlone] = c.Total, c.Alone
	if c.TimeoutScore > 0 {
		headers[keyHung] = c.TimeoutScore
	}
}
