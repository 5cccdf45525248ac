package console

import (
	"fmt"
	"html/template"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/ops/display"
)

func templateFuncs() template.FuncMap {
	return template.FuncMap{
		"text": display.Line, "lines": display.Text, "cut": func(limit int, s string) string { return display.Line(display.Truncate(s, limit)) },
		"number": number, "total": func(n int64) string { return number(int(n)) }, "count": count, "plural": plural, "ranges": ranges,
		"size": size, "ago": ago, "span": span, "clock": clock, "timeField": timeField, "itoa": strconv.Itoa, "add": func(a, b int) int { return a + b },
		"link": link, "values": with, "query": func(pairs ...string) url.Values { return with(nil, pairs...) },
		"chart": newChart, "tone": tone, "reason": reason, "withinChoices": withinChoices,
	}
}

// number writes n with commas.
func number(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// count is number for one that may be unknown.
func count(n *int) string {
	if n == nil {
		return "–"
	}
	return number(*n)
}

func plural(n int, noun string) string {
	if stem, ok := strings.CutSuffix(noun, "ry"); ok && n != 1 {
		noun = stem + "ries"
	} else if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func size(bytes int) string {
	switch {
	case bytes < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case bytes < 1<<20:
		return fmt.Sprintf("%.3g KiB", min(float64(bytes)/(1<<10), 999))
	}
	return fmt.Sprintf("%.3g MiB", float64(bytes)/(1<<20))
}

// ago says roughly how far t is from now.
func ago(t time.Time) string {
	switch d := time.Since(t); {
	case d.Abs() < 2*time.Second:
		return "just now"
	case d < 0:
		return "in " + span(d.Abs())
	default:
		return span(d) + " ago"
	}
}

// span says roughly how long d is.
func span(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d.Round(time.Hour)/time.Hour)
	}
	return fmt.Sprintf("%d days", d.Round(24*time.Hour)/(24*time.Hour))
}

func clock(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// timeField returns a time of a URL as a browser's field takes it.
func timeField(text string) string {
	if t, err := parseTime(text); err == nil && text != "" {
		return t.UTC().Format("2006-01-02T15:04:05")
	}
	return ""
}

// ranges writes ascending numbers in the form "0–3, 7".
func ranges(numbers []int) string { return display.Ranges(numbers, "–", ", ") }
