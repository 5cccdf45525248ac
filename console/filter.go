package console

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/ops/letters"
)

// filterNames are the parameters of a URL that select letters.
var filterNames = []string{"cause", "body", "type", "header", "within", "error", "id", "key", "after", "before"}

// filterValues returns the filters that are set in form.
func filterValues(form url.Values) url.Values {
	values := url.Values{}
	for _, name := range filterNames {
		if value := strings.TrimSpace(form.Get(name)); value != "" {
			values.Set(name, value)
		}
	}
	return values
}

func parseFilter(values url.Values) (f letters.Filter, err error) {
	f = letters.Filter{
		Cause: values.Get("cause"), Body: values.Get("body"), Error: values.Get("error"),
		Types: values["type"], IDs: values["id"], RoutingKeys: values["key"],
	}
	if header := values.Get("header"); header != "" {
		f.Headers = []string{headerFilter(header)}
	}
	if f.After, err = parseTime(values.Get("after")); err != nil {
		return f, err
	} else if f.Before, err = parseTime(values.Get("before")); err != nil || !values.Has("within") {
		return f, err
	}
	within, err := time.ParseDuration(values.Get("within"))
	if err != nil || within <= 0 {
		return f, badRequest("%.40q is no length of time; use one such as 15m or 24h.", values.Get("within"))
	} else if after := time.Now().Add(-within); after.After(f.After) {
		f.After = after
	}
	return f, nil
}

// headerFilter also takes "name: value" and "name = value", as people type them.
func headerFilter(text string) string {
	name, value, ok := strings.Cut(text, "=")
	if before, after, found := strings.Cut(text, ": "); found && len(before) < len(name) {
		name, value, ok = before, after, true
	}
	if !ok {
		return text
	}
	return strings.TrimSpace(name) + "=" + strings.TrimSpace(value)
}

// parseTime reads RFC 3339, and what a browser's field for a date and a time sends. That is taken as UTC.
func parseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, text); err == nil || text == "" {
			return t, nil
		}
	}
	return time.Time{}, badRequest("%.40q is no time; use one such as 2027-01-31T09:00.", text)
}

// fixedValues returns values with "within" replaced by the time that it stands for in f, so that they keep their meaning.
func fixedValues(values url.Values, f letters.Filter) url.Values {
	if !values.Has("within") {
		return values
	}
	return with(values, "within", "", "after", f.After.UTC().Format(time.RFC3339Nano))
}

// parseQuery returns the letters that a form selects: those that were ticked, or else all that its filters match.
func parseQuery(form url.Values) (q letters.Query, err error) {
	for _, text := range form["n"] {
		n, err := strconv.Atoi(text)
		if err != nil {
			return q, badRequest("%.20q is not the number of a letter.", text)
		}
		q.Numbers = append(q.Numbers, n)
	}
	if q.Numbers != nil {
		return q, nil
	} else if q.End, err = strconv.Atoi(form.Get("end")); err != nil || q.End < 1 {
		return q, badRequest("No letter is selected. Go back, and tick at least one.")
	}
	q.Filter, err = parseFilter(filterValues(form))
	return q, err
}

// describeFilter is for the log and for the page that confirms a change.
func describeFilter(values url.Values) string {
	var parts []string
	for _, name := range filterNames {
		if values.Has(name) {
			parts = append(parts, fmt.Sprintf("%s %.100q", name, values.Get(name)))
		}
	}
	if parts == nil {
		return "all that were read"
	}
	return strings.Join(parts, ", ")
}
