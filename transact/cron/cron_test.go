package cron

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const layout = "2006-01-02 15:04:05 -0700"

func mustParse(t *testing.T, expression, zone string) *Schedule {
	t.Helper()
	s, err := Parse(expression, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// wantTicks checks the ticks that follow the first of times.
func wantTicks(t *testing.T, expression, zone string, times ...string) {
	t.Helper()
	s := mustParse(t, expression, zone)
	at, err := time.Parse(layout, times[0])
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range times[1:] {
		if at = s.Next(at); at.Format(layout) != want {
			t.Errorf("%q in %q gave %s, want %s", expression, zone, at.Format(layout), want)
			return
		}
	}
}

func TestExpressionsAsPeopleTypeThem(t *testing.T) {
	const friday = "2027-01-01 12:00:00 +0000"
	for want, spellings := range map[string][]string{
		"2027-01-04 09:30:00 +0000": {"30 9 * * MON", "  30  9 * *   mon\n", "30\t9\t*\t*\tMon", "30 09 ? JAN 1", "0 30 9 * * 1-5", "30\u00a09 * * 1", "30 9 * * mon#1"},
		"2027-01-02 00:00:00 +0000": {"@daily", " @DAILY ", "@midnight", "0 0 * * SAT-SUN", "0 0 * * 6-7", "0 0 13 * sat"},
		"2027-01-03 00:00:00 +0000": {"@weekly", "0 0 * * 0", "0 0 * * 7"},
		"2027-01-01 13:00:00 +0000": {"@hourly", "0 9,13,17 * * *"},
		"2027-01-01 12:00:15 +0000": {"*/15 * * * * *"},
		"2027-01-31 00:00:00 +0000": {"0 0 L * *", "0 0 l * *"},
		"2027-07-01 00:00:00 +0000": {"0 0 1 JUL *", "0 0 1 jul *"},
		"2028-02-29 00:00:00 +0000": {"0 0 29 2 *"},
		"2044-02-29 00:00:00 +0000": {"0 0 * 2 MON#5"},
	} {
		for _, expression := range spellings {
			wantTicks(t, expression, "", friday, want)
		}
	}
	for _, zone := range []string{"", "UTC", " utc "} {
		if got := mustParse(t, " 0\t9 * *  MON", zone).String(); got != "0 9 * * mon UTC" {
			t.Errorf("in %q its text is %q", zone, got)
		}
	}
	wantTicks(t, "@daily", " Asia/Kathmandu\n", friday, "2027-01-02 00:00:00 +0545")
	if !new(Schedule).Next(time.Now()).IsZero() {
		t.Error("the zero Schedule has a tick")
	}
}

func TestErrorsNameTheCauseAndTheFix(t *testing.T) {
	for _, c := range [][3]string{
		{" ", "", "it is empty; write"},
		{"0 9 * *", "", "found 4"},
		{"0 9 * * * /usr/bin/report", "", "minute hour day month weekday"},
		{"0 24 * * *", "", "above maximum (23)"},
		{"0 9 * * Monday", "", "MON-FRI"},
		{"*/0 * * * *", "", "positive"},
		{"0 0 30 2 *", "", "never fires"},
		{"0 0 31 apr,jun *", "", "never fires"},
		{"0 9, 17 * * *", "", "with no spaces"},
		{", * * * * *", "", "is not complete"},
		{"0 *-5 * * *", "", "give both ends"},
		{"0 12 * * ? *", "", "no field for the year"},
		{"@every 5m", "", "write a step"},
		{"@reboot", "", "@hourly"},
		{"@manual", "", "names no times"},
		{"CRON_TZ=Europe/Berlin 0 9 * * *", "", "second argument"},
		{"@daily", "Local", "can differ between processes"},
		{"@daily", "EST", "Area/City"},
		{"@daily", "+02:00", "Area/City"},
		{"@daily", "America/New York", `such as "America/New_York"`},
	} {
		if _, err := Parse(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q in %q gave %v, want an error with %q", c[0], c[1], err, c[2])
		}
	}
	// A file system that ignores case finds the zone.
	if _, err := Parse("@daily", "europe/berlin"); err != nil && !strings.Contains(err.Error(), "with its capitals") {
		t.Errorf("a name in lower case gave %v", err)
	}

	none := func(name string) (*time.Location, error) { return nil, errors.New("unknown time zone " + name) }
	if _, err := loadZone("Europe/Berlin", none); err == nil || !strings.Contains(err.Error(), `import _ "time/tzdata"`) {
		t.Errorf("with no database of zones: %v", err)
	}
	if _, err := loadZone("UTC", none); err != nil {
		t.Errorf("UTC needs a database of zones: %v", err)
	}
}

func TestTheNightWhenClocksGoForward(t *testing.T) {
	const berlin, before = "Europe/Berlin", "2027-03-28 01:10:00 +0100"
	wantTicks(t, "30 2 * * *", berlin, before, "2027-03-28 03:00:00 +0200", "2027-03-29 02:30:00 +0200")
	wantTicks(t, "*/20 2,3 * * *", berlin, before, "2027-03-28 03:00:00 +0200", "2027-03-28 03:20:00 +0200")
	wantTicks(t, "30 * * * *", berlin, before, "2027-03-28 01:30:00 +0100", "2027-03-28 03:30:00 +0200")
	wantTicks(t, "@daily", "America/Havana", "2027-03-13 12:00:00 -0500", "2027-03-14 01:00:00 -0400", "2027-03-15 00:00:00 -0400")
	wantTicks(t, "15 2 * * *", "Australia/Lord_Howe", "2027-10-03 00:00:00 +1030", "2027-10-03 02:30:00 +1100", "2027-10-04 02:15:00 +1100")
}

func TestTheNightWhenClocksGoBack(t *testing.T) {
	const berlin, before = "Europe/Berlin", "2027-10-31 01:40:00 +0200"
	wantTicks(t, "30 2 * * *", berlin, before, "2027-10-31 02:30:00 +0200", "2027-11-01 02:30:00 +0100")
	wantTicks(t, "30 2 * * *", berlin, "2027-10-31 02:10:00 +0100", "2027-11-01 02:30:00 +0100")
	wantTicks(t, "0 2,3 * * *", berlin, before, "2027-10-31 02:00:00 +0200", "2027-10-31 03:00:00 +0100")
	for _, hourly := range []string{"@hourly", "0 0-23 * * *"} {
		wantTicks(t, hourly, berlin, before, "2027-10-31 02:00:00 +0200", "2027-10-31 02:00:00 +0100", "2027-10-31 03:00:00 +0100")
	}
	wantTicks(t, "@daily", "America/Havana", "2027-11-06 12:00:00 -0400", "2027-11-07 00:00:00 -0400", "2027-11-08 00:00:00 -0500")
}

// 2040 is a leap year that lies beyond the tables of the zones, where their rules apply.
func TestADailyTickComesOnceOnEachDay(t *testing.T) {
	for _, zone := range []string{"UTC", "Europe/Berlin", "Europe/Dublin", "America/New_York", "America/Santiago", "America/Havana", "Africa/Cairo", "Australia/Lord_Howe", "Antarctica/Troll"} {
		for _, expression := range []string{"0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "0 3 * * *", "30 23 * * *"} {
			s := mustParse(t, expression, zone)
			tick := s.Next(time.Date(2039, 12, 1, 0, 0, 0, 0, time.UTC))
			for range 500 {
				next := s.Next(tick)
				if y, m, d := tick.Date(); next.Format(time.DateOnly) != time.Date(y, m, d+1, 0, 0, 0, 0, time.UTC).Format(time.DateOnly) {
					t.Fatalf("%q in %s: %v follows %v", expression, zone, next, tick)
				}
				// Processes ask from different times, and must agree.
				for _, from := range []time.Time{tick.Add(40 * time.Minute), next.Add(-1)} {
					if got := s.Next(from); !got.Equal(next) {
						t.Fatalf("%q in %s: from %v it gave %v, want %v", expression, zone, from, got, next)
					}
				}
				tick = next
			}
		}
	}
}
