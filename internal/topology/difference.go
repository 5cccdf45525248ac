package topology

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A difference is one argument or flag in which an existing queue differs.
type difference struct {
	name       string
	want, have any  // nil when absent
	unknown    bool // the broker's reply was cut short before have
}

func (d difference) String() string {
	show := func(v any) string {
		if v == nil {
			return "none"
		}
		return fmt.Sprintf("%#v", v)
	}
	if d.unknown {
		return fmt.Sprintf("%s is not %s", d.name, show(d.want))
	}
	return fmt.Sprintf("%s is %s, not %s", d.name, show(d.have), show(d.want))
}

func (d difference) risk() string {
	switch d.name {
	case ArgDeliveryLimit:
		return "a quorum queue dead-letters or drops a message after a number of deliveries (20 by default), and restarts and reconnects count"
	case ArgDeadKey:
		return "dead letters that go to the queue's own dead-letter exchange take its routing key"
	case ArgDeadExchange:
		return "what the broker itself expires or rejects does not reach ackq's dead-letter queue, and may be dropped"
	case ArgDeadStrategy, ArgOverflow:
		return "the broker may lose a message that it dead-letters, or drop the oldest when the queue is full"
	case ArgType:
		if d.have == Classic {
			return "a classic queue is not replicated"
		}
	case FlagDurable, FlagAutoDelete:
		return "the queue can vanish, with its messages and any retries on their way to it"
	case ArgTTL, ArgExpires:
		return "the broker removes messages that wait too long"
	case ArgAckTimeout:
		if d.have == nil && !d.unknown {
			return "the timeout applies only to consumers that set AckTimeout"
		}
	case ArgDisconnectedTimeout:
		return "after the loss of a node, key order needs the same value on a queue and on its queue of suspects"
	case ArgSingleActive:
		if d.want == true {
			return "key order holds only within each consumer, and not across a reconnect"
		}
		return "only one consumer at a time gets messages"
	}
	return "the queue's own setting applies"
}

// likelyValues lists the values to try, besides none, when a reply is cut short.
var likelyValues = map[string][]any{
	ArgSingleActive: {true, false},
	ArgOverflow:     {DropHead, RejectPublish, "reject-publish-dlx"},
	ArgDeadStrategy: {"at-most-once", "at-least-once"},
	ArgDeadExchange: {""},
}

// guess returns d with the next value worth trying, or as unknown if all have
// been refused. A name of some 50 bytes is enough to cut a reply short.
func (d difference) guess(refused []any) difference {
	values := append([]any{nil}, likelyValues[d.name]...)
	switch {
	case d.name == ArgType && d.unknown:
		values = []any{Classic, Quorum}
	case d.name == ArgType && d.have == nil: // RabbitMQ 3 stores no type for a plain queue
		values = []any{Classic}
	case !d.unknown:
		values = []any{d.have}
	case d.name == FlagDurable || d.name == FlagAutoDelete:
		values = []any{true, false}
	}
	d.have, d.unknown = nil, true
	if i := slices.IndexFunc(values, func(v any) bool { return !slices.Contains(refused, v) }); i >= 0 {
		d.have, d.unknown = values[i], false
	}
	return d
}

var (
	inequivalent = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'`)
	currentValue = regexp.MustCompile(`(?s) but current is (?:none|the value '(.*)' of type '(\w+)'|'(.*)')$`)
)

// parseDifference reads the broker's reply to a declaration that does not match.
func parseDifference(err error) (difference, bool) {
	reply, ok := link.Reply(err)
	if !ok || reply.Code != amqp.PreconditionFailed {
		return difference{}, false
	}
	reason := reply.Reason
	name := inequivalent.FindStringSubmatch(reason)
	if name == nil {
		return difference{}, false
	}
	d := difference{name: name[1]}
	m := currentValue.FindStringSubmatch(reason)
	if m == nil { // replies stop at 255 bytes
		d.unknown = true
		return d, true
	}
	if strings.HasSuffix(m[0], "none") {
		return d, true
	}
	text := m[1] + m[3]
	d.have = text
	if m[2] == "longstr" || d.name == ArgDeadExchange || d.name == ArgDeadKey {
		return d, true
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		d.have = n
	} else if text == "true" || text == "false" {
		d.have = text == "true"
	}
	return d, true
}

// CurrentText returns the text that an existing queue or exchange has for the argument in which a
// declaration differed. It returns "" if the broker's reply does not show it.
func CurrentText(err error) string {
	d, _ := parseDifference(err)
	text, _ := d.have.(string)
	return text
}
