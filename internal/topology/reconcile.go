package topology

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A difference is one argument or flag on which an existing queue disagrees.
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
	case ArgDeadExchange, ArgDeadKey:
		return "what the broker itself expires or rejects does not reach ackq's dead-letter queue, and may be dropped"
	case ArgDeadStrategy, ArgOverflow:
		return "the broker may lose a message that it dead-letters, or drop the oldest when the queue is full"
	case ArgType:
		return "a classic queue is not replicated"
	case FlagDurable, FlagAutoDelete:
		return "the queue can vanish, with its messages and any retries on their way to it"
	case ArgTTL, "x-expires":
		return "the broker removes messages that wait too long"
	case ArgSingleActive:
		return "only one consumer at a time gets messages"
	}
	return "the queue's own setting applies"
}

// reconcile declares want. If the queue exists with other arguments, it finds
// out which: AMQP cannot read them, but each refused declaration names one,
// with its value, so adopting that and trying again ends at the real queue.
func reconcile(want *Queue, declare func(*Queue) error) (Found, []difference, error) {
	q := *want
	q.Args = maps.Clone(want.Args)
	var differences []difference
	for {
		err := declare(&q)
		if err == nil {
			return Found{Queue: q, Verified: true}, differences, nil
		}
		reply, _ := link.Reply(err)
		if link.Code(err) != amqp.PreconditionFailed {
			return Found{}, nil, err
		}
		d, ok := parseDifference(reply.Reason)
		if !ok && len(differences) == 0 {
			return Found{}, nil, err // an argument that the broker does not accept at all
		}
		if ok {
			d.want = want.get(d.name)
			if slices.Contains(want.Required, d.name) {
				return Found{}, nil, fmt.Errorf("it exists with other arguments, which cannot be changed: %v; "+
					"drop that option, or delete the queue once it is empty: %w", d, err)
			}
			ok = !slices.ContainsFunc(differences, func(old difference) bool { return old.name == d.name })
		}
		if ok {
			differences = append(differences, d)
		}
		if !ok || d.unknown {
			return Found{Queue: q}, differences, nil
		}
		q.set(d.name, d.have)
	}
}

func (q *Queue) get(name string) any {
	switch name {
	case FlagDurable:
		return q.Durable
	case FlagAutoDelete:
		return q.AutoDelete
	}
	return q.Args[name]
}

func (q *Queue) set(name string, v any) {
	switch {
	case name == FlagDurable:
		q.Durable = v == true
	case name == FlagAutoDelete:
		q.AutoDelete = v == true
	case name == ArgType && v == nil:
		q.Args[name] = Classic // said outright, or a vhost's default type would apply
	case v == nil:
		delete(q.Args, name)
	default:
		q.Args[name] = v
	}
	if q.Classic() { // which refuses these outright, before it compares anything
		delete(q.Args, ArgDeliveryLimit)
		delete(q.Args, ArgDeadStrategy)
	}
	if name == ArgDeadExchange && v == nil {
		delete(q.Args, ArgDeadKey)
	}
}

var (
	inequivalent = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)'`)
	currentValue = regexp.MustCompile(`(?s) but current is (?:none|the value '(.*)' of type '(\w+)'|'(.*)')$`)
)

// parseDifference reads the broker's reply to a declaration that does not match.
func parseDifference(reason string) (difference, bool) {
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
