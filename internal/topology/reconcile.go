package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// reconcile declares want. If the queue exists with other arguments, it finds them. AMQP
// cannot read arguments, but each refused declaration names one difference and its value. So
// reconcile takes that value and declares again, until the declaration matches.
func reconcile(want *Queue, declare func(*Queue) error) (Found, []difference, error) {
	q := *want
	q.Args = maps.Clone(want.Args)
	var differences []difference
	refused := map[string][]any{}
	for {
		err := declare(&q)
		if err == nil {
			return Found{Queue: q, Verified: true}, differences, nil
		}
		if q.Args[ArgAckTimeout] != nil && RefusesAckTimeout(err) {
			delete(q.Args, ArgAckTimeout)
			continue
		}
		d, ok := parseDifference(err)
		if !ok {
			return Found{}, nil, explain(err)
		}
		d.want = want.get(d.name)
		refused[d.name] = append(refused[d.name], q.get(d.name))
		if slices.Contains(want.Required, d.name) && !neverConflicts(d.name) {
			return Found{}, nil, conflict(d, err)
		}
		d = d.guess(refused[d.name])
		if err := want.checkType(d, err); err != nil {
			return Found{}, nil, err
		}
		differences = append(slices.DeleteFunc(differences, func(old difference) bool { return old.name == d.name }), d)
		q.set(d.name, d.have)
		if !d.unknown {
			continue
		}
		// The broker stops at the first difference, so this one hides the rest.
		if required := slices.DeleteFunc(slices.Clone(want.Required), neverConflicts); len(required) > 0 && !neverConflicts(d.name) {
			return Found{}, nil, fmt.Errorf("it exists with other arguments: %v, and the broker's reply is too short to say what it is, "+
				"so %s cannot be checked; give the options the queue's own %s: %w", d, strings.Join(required, " and "), d.name, err)
		}
		return Found{Queue: q}, differences, nil
	}
}

// neverConflicts reports an argument that may differ even if it is required. Only RabbitMQ 4.3 and
// later compare it, and an upgrade of the broker must not stop a worker that ran before.
func neverConflicts(arg string) bool { return arg == ArgAckTimeout }

func conflict(d difference, reply error) error {
	return fmt.Errorf("it exists with other arguments, which cannot be changed: %v; "+
		"drop that option, or delete the queue once it is empty: %w", d, reply)
}

func explain(err error) error {
	if link.Code(err) == amqp.InternalError {
		return fmt.Errorf("%w (RabbitMQ also fails like this when it would report other arguments for a queue, and a name is not ASCII)", err)
	}
	return err
}

// checkType reports a queue whose type rules out what q asks for. The broker does not
// report it: it compares only the arguments that the existing type has.
func (q *Queue) checkType(d difference, reply error) error {
	switch {
	case d.name != ArgType:
		return nil
	case d.have != Classic && d.have != Quorum:
		return fmt.Errorf("it exists, but is neither a quorum nor a classic queue: %v; use another name: %w", d, reply)
	case d.have == Classic:
		if i := slices.IndexFunc(q.Required, quorumOnly); i >= 0 {
			return conflict(difference{name: q.Required[i], want: q.Args[q.Required[i]]}, reply)
		}
	}
	return nil
}

func quorumOnly(arg string) bool {
	return arg == ArgDeliveryLimit || arg == ArgDeadStrategy || arg == ArgDisconnectedTimeout || strings.HasPrefix(arg, "x-quorum-")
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
	case v == nil:
		delete(q.Args, name)
	default:
		q.Args[name] = v
	}
	if q.Classic() {
		maps.DeleteFunc(q.Args, func(arg string, _ any) bool { return quorumOnly(arg) })
	}
}
