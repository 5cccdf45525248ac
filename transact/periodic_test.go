package transact

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/publisher"
)

// every is a Schedule with a tick at each multiple of a duration.
type every time.Duration

func (e every) Next(after time.Time) time.Time {
	return after.Truncate(time.Duration(e)).Add(time.Duration(e))
}
func (e every) String() string { return time.Duration(e).String() }

// only is a Schedule that gives one answer, whatever it is asked.
type only time.Time

func (o only) Next(time.Time) time.Time { return time.Time(o) }
func (o only) String() string           { return "only" }

func TestWhichMissedTickIsSentNext(t *testing.T) {
	const day = 24 * time.Hour
	noon := time.Date(2027, 3, 9, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ every, catchUp, firstAgo, wantAgo time.Duration }{
		{time.Second, time.Minute, 0, 0},
		{time.Second, time.Minute, time.Minute, time.Minute},
		{time.Second, time.Minute, 3650 * day, time.Minute},
		{time.Hour, time.Minute, 5 * time.Hour, 0},
		{time.Hour, 3 * time.Hour, 5 * time.Hour, 3 * time.Hour},
		{day, time.Minute, 12 * time.Hour, 12 * time.Hour},
		{day, time.Minute, 36 * time.Hour, 12 * time.Hour},
		{day, time.Minute, 3650*day + 12*time.Hour, 12 * time.Hour},
		{day, 2 * day, 3650*day + 12*time.Hour, 36 * time.Hour},
	} {
		p := Periodic{Schedule: every(c.every), CatchUp: c.catchUp}
		if ago := noon.Sub(p.tickToSend(noon.Add(-c.firstAgo), noon)); ago != c.wantAgo {
			t.Errorf("%v: it chose the tick of %v ago", c, ago)
		}
	}
}

func TestRepeatRefusesWhatItCannotSend(t *testing.T) {
	s, good := newStore(t), Periodic{Name: "good", Schedule: every(time.Hour)}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	for text, change := range map[string]func(*Periodic){
		"Name must be 1 to 200":   func(p *Periodic) { p.Name = "" },
		"1 to 200 bytes":          func(p *Periodic) { p.Name = strings.Repeat("n", 201) },
		"no zero byte":            func(p *Periodic) { p.Name = "a\x00" },
		"of UTF-8":                func(p *Periodic) { p.Name = "\xff" },
		"give each its own":       func(p *Periodic) { p.Name = "good" },
		"get one from cron.Parse": func(p *Periodic) { p.Schedule = nil },
		"CatchUp is negative":     func(p *Periodic) { p.CatchUp = -1 },
		"leave ID":                func(p *Periodic) { p.Outgoing.ID = "id" },
		"NotBefore and":           func(p *Periodic) { p.Outgoing.NotBefore = time.Now() },
	} {
		bad := Periodic{Name: "bad", Schedule: every(time.Hour)}
		change(&bad)
		wantText(t, s.Repeat(ctx, good, bad), text)
	}
	wantError(t, s.Repeat(ctx, good, Periodic{Name: "bad", Schedule: every(time.Hour), Outgoing: Outgoing{Partitions: 2}}), publisher.ErrInvalid)
	wantColumn(t, s.native(), "SELECT name FROM ackq_periodic", "")

	wantError(t, s.Repeat(ctx, good, Periodic{Name: "bad", Schedule: only(time.Unix(1, 0))}), errBadSchedule)
}

func TestOnlyOneProcessTakesATick(t *testing.T) {
	s, tick := newStore(t), time.Date(2027, 3, 9, 6, 0, 0, 0, time.FixedZone("", 3600))
	var replicas [2]*repeater
	for i := range replicas {
		replicas[i] = &repeater{Periodic: Periodic{Name: "report", Schedule: every(time.Hour)}, store: s}
		_, _, err := replicas[i].readRow(t.Context())
		wantError(t, err, nil)
	}
	for i, r := range replicas { // both have read that no tick was sent
		if sent, err := r.send(t.Context(), 0, tick); sent != (i == 0) || err != nil {
			t.Errorf("replica %d: %v, %v", i, sent, err)
		}
	}
	wantColumn(t, s.native(), "SELECT message ->> 'id' FROM ackq_outbox", "report@2027-03-09T05:00:00Z")
}
