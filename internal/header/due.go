package header

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const (
	keyDue   = "ackq-due"
	keyDelay = "ackq-delay"

	// DueRoom is the part of a frame that WriteDue takes.
	DueRoom = 64
)

// WriteDue records in a retry's headers when it may run. A policy can make the
// broker send it back sooner.
func WriteDue(headers amqp.Table, delay time.Duration) {
	headers[keyDue], headers[keyDelay] = time.Now().Add(delay).UTC().Format(timeLayout), delay.Milliseconds()
}

// RemainingDelay returns how much of its delay a retry of queue, or a scheduled message, still has to wait. Even with a
// wrong clock, that is no more than the whole delay.
func RemainingDelay(d *amqp.Delivery, queue string) time.Duration {
	if !hasOrigin(d, queue) {
		return 0
	}
	due, err := time.Parse(time.RFC3339, field.Text(d.Headers[keyDue]))
	if err != nil {
		return 0
	}
	return max(min(time.Until(due), Delay(d)), 0)
}

// Delay returns the delay that a retry was sent with.
func Delay(d *amqp.Delivery) time.Duration {
	ms, _ := field.Int(d.Headers[keyDelay])
	return time.Duration(min(max(ms, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// LeftEarly returns the delay queue that most likely sent d on too soon, and whether that was because it was full.
func LeftEarly(d *amqp.Delivery) (queue string, full bool) {
	deaths, _ := d.Headers[keyDeath].([]any)
	for _, death := range deaths { // the latest first, so it ends with the longest delay
		entry, _ := death.(amqp.Table)
		if queue = field.Text(entry["queue"]); entry["reason"] == "maxlen" {
			return queue, true
		}
	}
	return queue, false
}
