// Package cron turns a cron expression and a time zone into the schedule of a
// [transact.Periodic]. It is apart from package transact so that only its users link a cron parser.
//
// [transact.Periodic]: https://pkg.go.dev/github.com/ackq/ackq/transact#Periodic
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"
)

const (
	// Without DowOrDom the library wants both day fields to match, unlike crontab.
	syntax = gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
		gocron.Descriptor | gocron.Extended | gocron.DowOrDom

	// searchYears covers the rarest date, such as a fifth Monday in February, which can take 40 years.
	searchYears = 41

	allHours = 1<<24 - 1
	usage    = `write "minute hour day month weekday", such as "30 6 * * MON-FRI", or one of @hourly, @daily, @weekly, @monthly and @yearly`
)

// Parse returns the schedule of a cron expression in a time zone.
//
// The expression has the five fields of crontab: minute, hour, day of the month, month and
// day of the week. With six, the first is the second. It can also be @hourly, @daily, @weekly,
// @monthly or @yearly. Case and extra white space do not matter. If neither day field is
// "*", a day has to match only one of them. "L" as the day of the month is its last day,
// and "FRI#3" is its third Friday. An expression that never fires is an error.
//
// The zone is an IANA name, such as "Europe/Berlin", or "UTC". Empty means UTC. On a system
// with no time zone database, import time/tzdata.
func Parse(expression, zone string) (*Schedule, error) {
	fields := strings.Fields(strings.ToLower(expression))
	spec, err := parseFields(fields)
	if err != nil {
		return nil, fmt.Errorf("cron: expression %q: %w", expression, err)
	}
	location, err := loadZone(strings.TrimSpace(zone), time.LoadLocation)
	if err != nil {
		return nil, fmt.Errorf("cron: time zone %q: %w", zone, err)
	}
	return &Schedule{spec: spec, zone: location, everyHour: spec.Hour&allHours == allHours, text: strings.Join(fields, " ") + " " + location.String()}, nil
}

func parseFields(fields []string) (*gocron.SpecSchedule, error) {
	if err := checkFields(fields); err != nil {
		return nil, err
	}
	parsed, err := gocron.MustNewParser(syntax).WithMaxSearchYears(searchYears).Parse(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, usage)
	}
	spec, ok := parsed.(*gocron.SpecSchedule)
	if !ok {
		return nil, errors.New("it names no times; " + usage)
	}
	spec.Location = time.UTC // Schedule.Next applies the zone
	if spec.Next(time.Now()).IsZero() {
		return nil, errors.New("it never fires, because none of its months has such a day; for the last day of a month, write L")
	}
	return spec, nil
}

// checkFields refuses what the library would take in another sense than the writer's.
func checkFields(fields []string) error {
	if len(fields) == 0 {
		return errors.New("it is empty; " + usage)
	}
	switch first := fields[0]; {
	case strings.HasPrefix(first, "tz="), strings.HasPrefix(first, "cron_tz="):
		return errors.New("it has a time zone; give that as the second argument of Parse")
	case first == "@every":
		return errors.New(`@every counts from the start of each process, so they would not agree; write a step, such as "*/5 * * * *"`)
	}
	for i, field := range fields {
		isDay := i == len(fields)-1 || i == len(fields)-3
		switch {
		case strings.HasPrefix(field, ","), strings.HasSuffix(field, ","):
			return fmt.Errorf(`the list %q is not complete; write it with no spaces, such as "9,17"`, field)
		case strings.Contains(field, "*-"), strings.Contains(field, "?-"):
			return fmt.Errorf(`the range %q has no start; give both ends, such as "1-5"`, field)
		case strings.Contains(field, "?") && !isDay:
			return errors.New(`"?" is only for the two day fields, and there is no field for the year; ` + usage)
		}
	}
	return nil
}

func loadZone(name string, load func(string) (*time.Location, error)) (*time.Location, error) {
	const fix = `give "UTC" or an IANA name with its capitals, such as "America/New_York"`
	switch {
	case name == "", strings.EqualFold(name, "UTC"):
		return time.UTC, nil
	case strings.EqualFold(name, "Local"):
		return nil, errors.New("it can differ between processes; " + fix)
	case !strings.Contains(name, "/"): // "EST" would load, with no summer time
		return nil, errors.New("it is not of the form Area/City; " + fix)
	}
	zone, err := load(name)
	if err == nil {
		return zone, nil
	}
	if _, missing := load("America/New_York"); missing != nil {
		return nil, fmt.Errorf(`this system has no time zone database; install tzdata, or add import _ "time/tzdata" to the program: %w`, err)
	}
	return nil, fmt.Errorf("%w; %s", err, fix)
}
