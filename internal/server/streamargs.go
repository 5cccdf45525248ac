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

// interval reads the likes of "7D". It returns 0 for what RabbitMQ refuses, and
// a fault for what it crashes on.
func interval(text string) (time.Duration, *fault) {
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
func checkStream(args wire.Table) *fault {
	if n, _ := args.Get(argSegmentSize).Int(); n > maxSegmentSize {
		return faultf(preconditionFailed, "Exceeded max value for %s", argSegmentSize)
	}
	if n, ok := args.Get(argFilterSize).Int(); ok && (n < 16 || n > 255) {
		return faultf(preconditionFailed, "Invalid value for  %s", argFilterSize)
	}
	return nil
}

// checkConsumer reports what a stream refuses of a consumer, and what only a stream takes.
func (q *queue) checkConsumer(sub *consumer, args wire.Table) *fault {
	if f := q.checkOffset(args.Get(argOffset)); f != nil {
		return f
	}
	foreign := []string{argOffset, argFilter, argUnfiltered}
	if q.kind == stream {
		foreign = []string{"x-priority"}
	}
	for _, f := range args {
		if slices.Contains(foreign, f.Name) {
			return foreignArg(q.String(), q.kind, f.Name)
		}
	}
	switch {
	case q.kind != stream:
	case sub.prefetch == 0:
		return faultf(preconditionFailed, "consumer prefetch count is not set for stream %v", q)
	case sub.noAck:
		return faultf(notImplemented, "automatic acknowledgement not supported by stream %v", q)
	case args.Get(argFilter).Present(), args.Get(argUnfiltered).Present():
		return unsupported("stream filtering")
	}
	return nil
}

func (q *queue) checkOffset(v wire.Value) *fault {
	text := string(v.Data)
	switch _, isInt := v.Int(); {
	case !v.Present(), isInt, v.Type == 'T':
		return nil
	case v.Type != 'S' && v.Type != 'x':
		return crashed()
	case text == "first", text == "last", text == "next":
		return nil
	}
	if age, f := interval(text); age > 0 || f != nil {
		return f
	}
	return invalidArg(q.String(), argOffset, fmt.Sprintf("{invalid_stream_offset_arg,{%s,<<%q>>}}", v.TypeName(), text))
}
