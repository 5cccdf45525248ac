package cron

import (
	"time"

	gocron "github.com/netresearch/go-cron"
)

// A Schedule is a cron expression in a time zone. Get one from [Parse]. It is safe for concurrent use.
type Schedule struct {
	spec      *gocron.SpecSchedule // in UTC
	zone      *time.Location
	everyHour bool
	text      string
}

// String returns the expression, in lower case and with single spaces, and then the zone.
func (s *Schedule) String() string { return s.text }

// Next returns the first tick that is later than after, in the Schedule's zone.
//
// When the clocks change, an expression that fires in every hour keeps its pace. For any other,
// the times that are skipped give one tick, at the moment of the change, and a time that comes
// twice gives a tick only the first time.
func (s *Schedule) Next(after time.Time) time.Time {
	if s.spec == nil {
		return time.Time{}
	}
	// The library's own handling of zones fires twice in a repeated hour, and loses ticks in some
	// skipped ones. So it sees only clock readings, for one period of constant offset at a time.
	for at := after; ; {
		start, end := s.period(at)
		offset := s.offset(at)
		from := reading(after, offset)
		if !s.everyHour && !start.IsZero() {
			if seen := reading(start.Add(-1), s.offset(start.Add(-1))); seen.After(from) {
				from = seen
			}
		}
		match := s.spec.Next(from)
		if match.IsZero() {
			return match
		}
		if tick := match.Add(-offset); end.IsZero() || tick.Before(end) {
			return tick.In(s.zone)
		}
		if !s.everyHour && match.Before(reading(end, s.offset(end))) {
			return end
		}
		at, after = end, end.Add(-1)
	}
}

// period returns the bounds of a time around t in which the offset is constant. Zero means none.
func (s *Schedule) period(t time.Time) (start, end time.Time) {
	start, end = t.In(s.zone).ZoneBounds()
	if !end.IsZero() && !end.After(t) { // ZoneBounds can end a leap year one day early
		end = end.Add(24 * time.Hour)
	}
	return start, end
}

func (s *Schedule) offset(t time.Time) time.Duration {
	_, seconds := t.In(s.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// reading returns what a clock with this offset shows at t, as a time in UTC.
func reading(t time.Time, offset time.Duration) time.Time { return t.UTC().Add(offset) }
