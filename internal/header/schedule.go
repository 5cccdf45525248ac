package header

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
)

// usualHeaders is room for the headers that are added here and by package delay.
const usualHeaders = 20

// Schedule changes p, from Publishing, into a message that is due after wait. exchange and key
// are what the sender gave. It says why, if p cannot be scheduled.
func Schedule(p *amqp.Publishing, exchange, key string, wait time.Duration, frameMax int) error {
	if p.Headers["CC"] != nil || p.Headers["BCC"] != nil {
		return errors.New(`the broker drops the keys in Headers["CC"] and Headers["BCC"] during a delay; schedule a message for each key`)
	}
	if p.Headers == nil {
		p.Headers = make(amqp.Table, usualHeaders)
	}
	// An x-death that names the target would make RabbitMQ 3.13 see a cycle, and never deliver it.
	maps.DeleteFunc(p.Headers, func(name string, _ any) bool { return isBrokerHeader(name) })
	if p.Headers[keyRoutingKey] = key; exchange != "" { // each header costs time
		p.Headers[keyExchange] = exchange
	}
	if p.Expiration != "" {
		p.Headers[keyExpiration] = p.Expiration
	}
	WriteDue(p.Headers, wait)
	bytes, entries := delay.Room(wait, key)
	if over := field.FrameSize(p) + bytes + min(reservedBytes, frameMax/2) - frameMax; over > 0 {
		return fmt.Errorf("its headers, with those that the broker adds during this delay, are %d bytes too large for a frame; move some to the body", over)
	} else if limit := field.MaxEntries - reservedEntries - entries; len(p.Headers) > limit {
		return fmt.Errorf("with ackq's own there are %d Headers; the limit for this delay is %d", len(p.Headers), limit)
	}
	return nil
}

// IsScheduled reports whether d is from Schedule, and has not been copied since.
func IsScheduled(d *amqp.Delivery) bool {
	return len(d.Headers) > 0 && d.Headers[keyDue] != nil && d.Headers[keyQueue] == nil
}

// hasOrigin reports whether the headers of d say how it was first published, as seen from queue.
// Those of a scheduled message count until the broker dead-letters it to another queue, as a retry's do.
func hasOrigin(d *amqp.Delivery, queue string) bool {
	if !IsScheduled(d) {
		return hasHistoryFor(d, queue)
	}
	from := field.Text(lastDeathEntry(d)["queue"])
	return from == "" || from == queue || strings.HasPrefix(from, delay.Shared+".")
}
