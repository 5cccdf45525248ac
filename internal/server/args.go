package server

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ackq/ackq/internal/wire"
)

// Queue arguments that change what this broker does.
const (
	argType          = "x-queue-type"
	argExpires       = "x-expires"
	argTTL           = "x-message-ttl"
	argDeadExchange  = "x-dead-letter-exchange"
	argDeadKey       = "x-dead-letter-routing-key"
	argDeadStrategy  = "x-dead-letter-strategy"
	argMaxLength     = "x-max-length"
	argMaxBytes      = "x-max-length-bytes"
	argMaxPriority   = "x-max-priority"
	argOverflow      = "x-overflow"
	argSingleActive  = "x-single-active-consumer"
	argDeliveryLimit = "x-delivery-limit"
	argAckTimeout    = "x-consumer-timeout"
)

// Queue types.
const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"
)

const maxTTL = 315360000000 // milliseconds

// typeArgs lists each type's arguments on 4.2, in the order that RabbitMQ compares them.
var typeArgs = map[string][]string{
	classic: {
		argExpires, argTTL, argDeadExchange, argDeadKey, argMaxLength, argMaxBytes, argMaxPriority, argOverflow,
		"x-queue-mode", "x-queue-version", argSingleActive, argType, "x-queue-master-locator", "x-queue-leader-locator",
	},
	quorum: {
		argDeadExchange, argDeadKey, argDeadStrategy, argExpires, argMaxLength, argMaxBytes,
		"x-max-in-memory-length", "x-max-in-memory-bytes", argOverflow, argSingleActive, argType,
		"x-quorum-initial-group-size", argDeliveryLimit, argTTL, "x-queue-leader-locator",
	},
	stream: {argMaxBytes, argType, argMaxAge, argSegmentSize, argClusterSize, "x-queue-leader-locator"},
}

// checkValues reports an argument whose value no queue type accepts.
func checkValues(what string, args wire.Table) *amqpError {
	for _, f := range args {
		var problem string
		switch f.Name {
		case argExpires:
			problem = checkInt(f.Value, 1, maxTTL, "value_too_large")
		case argTTL:
			problem = checkInt(f.Value, 0, maxTTL, "value_too_large")
		case argMaxLength, argMaxBytes, argSegmentSize, argFilterSize:
			problem = checkInt(f.Value, 0, 1<<63-1, "")
		case argClusterSize:
			problem = checkInt(f.Value, 1, 1<<63-1, "")
		case argMaxAge:
			if problem = checkType(f.Value, 'S'); problem != "" {
				break
			}
			if age, crash := parseInterval(string(f.Data)); crash != nil {
				return crash
			} else if age == 0 {
				problem = "invalid_max_age"
			}
		case "x-queue-leader-locator":
			problem = checkChoice(f.Value, "invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders")
		case argMaxPriority:
			problem = checkInt(f.Value, 0, 255, "max_value_exceeded")
		case argOverflow:
			problem = checkChoice(f.Value, "invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx")
		case argDeadStrategy:
			problem = checkChoice(f.Value, "invalid_dlx_strategy", "at-most-once", "at-least-once")
		case argType:
			problem = checkChoice(f.Value, fmt.Sprintf(`"unsupported queue type '%s'"`, f.Data), classic, quorum, stream)
		case argSingleActive:
			problem = checkType(f.Value, 't')
		case argDeadExchange:
			if f.Type != 'S' {
				return amqpErrorf(preconditionFailed, "invalid type '%s' for arg '%s' in %s", f.TypeName(), f.Name, what)
			}
		case argDeadKey:
			if problem = checkType(f.Value, 'S'); !args.Get(argDeadExchange).Present() {
				problem = "routing_key_but_no_dlx_defined"
			}
		}
		if problem != "" {
			return invalidArg(what, f.Name, problem)
		}
	}
	return nil
}

func invalidArg(what, name, problem string) *amqpError {
	return amqpErrorf(preconditionFailed, "invalid arg '%s' for %s: %s", name, what, problem)
}

func wrongTypeArg(what, kind, name string) *amqpError {
	return amqpErrorf(preconditionFailed, "invalid arg '%s' for %s of queue type rabbit_%s_queue", name, what, kind)
}

func checkType(v wire.Value, want byte) string {
	if v.Type != want {
		return "{unacceptable_type," + v.TypeName() + "}"
	}
	return ""
}

func checkChoice(v wire.Value, problem string, choices ...string) string {
	if text, ok := v.Text(); ok && !slices.Contains(choices, text) {
		return problem
	}
	return checkType(v, 'S')
}

func checkInt(v wire.Value, least, most int64, tooLarge string) string {
	switch n, ok := v.Int(); {
	case !ok:
		return `"expected integer, got ` + v.TypeName() + `"`
	case n < 0:
		return fmt.Sprintf("{value_negative,%d}", n)
	case n < least:
		return "{value_zero,0}"
	case n > most:
		return fmt.Sprintf("{%s,%d}", tooLarge, n)
	}
	return ""
}

// checkKind reports an argument that belongs to another type of queue.
func checkKind(v Version, what, kind string, args wire.Table) *amqpError {
	for _, f := range args {
		for other := range typeArgs {
			if slices.Contains(v.queueArgs(other), f.Name) && !slices.Contains(v.queueArgs(kind), f.Name) {
				return wrongTypeArg(what, kind, f.Name)
			}
		}
	}
	return nil
}

func compare(what, name, got, current string) *amqpError {
	if got == current {
		return nil
	}
	return inequivalent(what, name, "'"+got+"'", "'"+current+"'")
}

func inequivalent(what, name, got, current string) *amqpError {
	return amqpErrorf(preconditionFailed, "inequivalent arg '%s' for %s: received %s but current is %s", name, what, got, current)
}

func compareArgs(what string, names []string, args, current wire.Table) *amqpError {
	for _, name := range names {
		got, has := args.Get(name), current.Get(name)
		_, gotInt := got.Int()
		_, hasInt := has.Int()
		switch {
		case got.Equal(has):
		case got.Type == has.Type || gotInt && hasInt:
			return compare(what, name, show(got), show(has))
		default:
			return inequivalent(what, name, showTyped(got), showTyped(has))
		}
	}
	return nil
}

func show(v wire.Value) string {
	if n, ok := v.Int(); ok {
		return strconv.FormatInt(n, 10)
	}
	if v.Type == 't' {
		return strconv.FormatBool(v.True())
	}
	return string(v.Data)
}

func showTyped(v wire.Value) string {
	if !v.Present() {
		return "none"
	}
	return fmt.Sprintf("the value '%s' of type '%s'", show(v), v.TypeName())
}
