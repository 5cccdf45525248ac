package server

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A stream's own arguments, and its consumers'.
const (
	argMaxAge      = "x-max-age"
	argSegmentSize = "x-stream-max-segment-size-bytes"
	argClusterSize = "x-initial-cluster-size"
	argFilterSize  = "x-stream-filter-size-bytes"

	argOffset     = "x-stream-offset"
	argFilter     = "x-stream-filter"
	argUnfiltered = "x-stream-match-unfiltered"
)

const (
	maxSegmentSize = 3_000_000_000
	day            = 24 * time.Hour
)

var units = map[string]time.Duration{"Y": 365 * day, "M": 30 * day, "D": day, "h": time.Hour, "m": time.Minute, "s": time.Second}

// parseInterval parses a duration such as "7D". It returns 0 for text that RabbitMQ refuses,
// and an error for text that crashes it.
func parseInterval(text string) (time.Duration, *amqpError) {
	suffix := strings.TrimLeft(text, "0123456789")
	if suffix == text {
		return 0, crashed()
	}
	unit := units[suffix]
	if unit == 0 {
		return 0, nil
	}
	n, _ := strconv.ParseInt(strings.TrimSuffix(text, suffix), 10, 64) // the largest, if it is too large
	return min(time.Duration(n), math.MaxInt64/unit) * unit, nil
}

// checkStream reports the limits that only a stream puts on its arguments.
func checkStream(args wire.Table) *amqpError {
	if n, _ := args.Get(argSegmentSize).Int(); n > maxSegmentSize {
		return amqpErrorf(preconditionFailed, "Exceeded max value for %s", argSegmentSize)
	}
	if n, ok := args.Get(argFilterSize).Int(); ok && (n < 16 || n > 255) {
		return amqpErrorf(preconditionFailed, "Invalid value for  %s", argFilterSize)
	}
	return nil
}

// checkConsumer reports consumer options that a stream refuses, or that only a stream accepts.
func (q *queue) checkConsumer(sub *consumer, args wire.Table) *amqpError {
	if f := q.checkOffset(args.Get(argOffset)); f != nil {
		return f
	}
	refused := []string{argOffset, argFilter, argUnfiltered}
	if q.kind == stream {
		refused = []string{"x-priority"}
	}
	for _, f := range args {
		if slices.Contains(refused, f.Name) {
			return wrongTypeArg(q.String(), q.kind, f.Name)
		}
	}
	switch {
	case q.kind != stream:
	case sub.prefetch == 0:
		return amqpErrorf(preconditionFailed, "consumer prefetch count is not set for stream %v", q)
	case sub.noAck:
		return amqpErrorf(notImplemented, "automatic acknowledgement not supported by stream %v", q)
	case args.Get(argFilter).Present(), args.Get(argUnfiltered).Present():
		return unsupported("stream filtering")
	}
	return nil
}

func (q *queue) checkOffset(v wire.Value) *amqpError {
	text := string(v.Data)
	switch _, isInt := v.Int(); {
	case !v.Present(), isInt, v.Type == 'T':
		return nil
	case v.Type != 'S' && v.Type != 'x':
		return crashed()
	case text == "first", text == "last", text == "next":
		return nil
	}
	if age, f := parseInterval(text); age > 0 || f != nil {
		return f
	}
	return invalidArg(q.String(), argOffset, fmt.Sprintf("{invalid_stream_offset_arg,{%s,<<%q>>}}", v.TypeName(), text))
}
