package stream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// ErrOutOfRange means that an offset is negative, or beyond the end of its stream.
var ErrOutOfRange = errors.New("the offset is not in the stream")

// A Point is a place in a stream to read from. The zero value is [First].
//
// Its text form, for flags and config files, is "first", "end", an offset, or a
// time in RFC 3339.
type Point struct {
	kind pointKind
	at   int64 // an offset, or seconds since 1970
}

type pointKind int

const (
	atFirst pointKind = iota
	atEnd
	atOffset
	atTime
)

// First is the oldest message that the stream has kept.
func First() Point { return Point{} }

// End is the next message to be appended. RabbitMQ calls it "next".
func End() Point { return Point{kind: atEnd} }

// AtOffset is the message at that offset, or the next one if there is none.
func AtOffset(offset int64) Point { return Point{atOffset, offset} }

// AtTime is the first message that the broker appended, by its own clock, in or
// after the whole second that holds t. So it is never late, and up to a second
// early. A time after the last message is [End].
func AtTime(t time.Time) Point { return Point{atTime, max(t.Unix(), 1)} }

// String returns the text form.
func (p Point) String() string {
	switch p.kind {
	case atEnd:
		return "end"
	case atOffset:
		return strconv.FormatInt(p.at, 10)
	case atTime:
		return time.Unix(p.at, 0).UTC().Format(time.RFC3339)
	}
	return "first"
}

// MarshalText implements [encoding.TextMarshaler].
func (p Point) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It also takes "next" for
// the end, a date, which is in UTC, and a duration such as "90m" for that long ago.
func (p *Point) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	offset, notOffset := strconv.ParseInt(s, 10, 64)
	ago, notDuration := time.ParseDuration(s)
	t, notTime := time.Parse(time.RFC3339, s)
	if notTime != nil {
		t, notTime = time.Parse(time.DateOnly, s)
	}
	switch {
	case strings.EqualFold(s, "first"):
		*p = First()
	case strings.EqualFold(s, "end"), strings.EqualFold(s, "next"):
		*p = End()
	case notOffset == nil && offset >= 0:
		*p = AtOffset(offset)
	case notDuration == nil && ago > 0:
		*p = AtTime(time.Now().Add(-ago))
	case notTime == nil:
		*p = AtTime(t)
	default:
		return fmt.Errorf("stream: %q is no point in a stream; use first, end, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m", s)
	}
	return nil
}

// locate returns the position from which reading a stream starts at p. A number
// can be stored, and means the same after a reconnect; "next" would not.
func (p Point) locate(ctx context.Context, pr *prober, s *link.Session, stream string) (int64, error) {
	var from time.Time
	if p.kind == atTime {
		from = time.Unix(min(p.at, 1<<40), 0)
	}
	seen, err := pr.bounds(ctx, s, stream, from)
	if err != nil && pr.recordCrash(s) { // so this time it uses another connection
		seen, err = pr.bounds(ctx, s, stream, from)
	}
	needsEnd := p.kind == atEnd || p.kind == atTime && seen.first < 0
	if err == nil && seen.last < 0 && seen.compressedTail && needsEnd {
		seen.last, err = lastReadable(s, stream)
	}
	unknownEnd := seen.last < 0 && seen.compressedTail || errors.Is(err, errCompressedCrash)
	switch {
	case p.kind == atOffset && p.at >= 0 && unknownEnd:
		return p.at - 1, nil
	case p.kind == atFirst && errors.Is(err, errCompressedCrash):
		return -1, nil
	case err != nil:
		return 0, topology.ExplainDown(err) // the node may have gone down after the subscription began
	case p.kind == atOffset && (p.at < 0 || p.at > seen.last+1):
		return 0, fmt.Errorf("%w: %q ends before %d, and %d was asked for; use an offset from 0 to that, or stream.End", ErrOutOfRange, stream, seen.last+1, p.at)
	case p.kind == atOffset:
		return p.at - 1, nil
	case p.kind == atEnd || seen.first < 0:
		return seen.last, nil
	}
	if hole := seen.holeAtStart(); p.kind == atFirst && hole.Next-hole.First > 1 && !s.FailsOnCompressed() {
		logUncheckedHole(pr.r.log, stream, hole, errNoInspector)
	}
	return seen.first - 1, nil
}
