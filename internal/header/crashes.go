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

// Running says whether a message is in a handler, and with what else.
type Running string

// The values of Running.
const (
	NotRunning    Running = ""
	RunningShared Running = "shared"
	RunningAlone  Running = "alone"
)

// Crashes is the record that a message carries in the queue of suspects.
type Crashes struct {
	// Copy tells this copy from every other. A worker that writes no record leaves it empty.
	Copy string

	// Running holds for as long as the copy does. If the copy comes back, the process died in that state.
	Running Running

	// Total counts the earlier crashes with the message in a handler, and Alone
	// those of them in which nothing else was.
	Total, Alone int64

	// Hung adds up the handler runs that ack timeouts have cut short: 100 for one that had the whole timeout.
	Hung int64
}

// HasCrashes reports whether d carries a record with anything in it.
func HasCrashes(d *amqp.Delivery) bool {
	if d.Headers[keyCopy] == nil {
		return false
	}
	c := ReadCrashes(d)
	return c.Total > 0 || c.Hung > 0 || c.Running != NotRunning
}

// ReadCrashes returns d's record.
func ReadCrashes(d *amqp.Delivery) Crashes {
	count := func(key string) int64 {
		n, _ := field.Int(d.Headers[key])
		return min(max(n, 0), math.MaxInt32)
	}
	return Crashes{
		Copy: field.Text(d.Headers[keyCopy]), Running: Running(field.Text(d.Headers[keyRunning])),
		Total: count(keyCrashes), Alone: count(keyCrashesAlone), Hung: count(keyHung),
	}
}

// Write adds c to the headers of a copy.
func (c Crashes) Write(headers amqp.Table) {
	headers[keyCopy], headers[keyRunning] = c.Copy, string(c.Running)
	headers[keyCrashes], headers[keyCrashesAlone] = c.Total, c.Alone
	if c.Hung > 0 {
		headers[keyHung] = c.Hung
	}
}
