package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/ops/queues"
)

const (
	chartWidth, chartHeight = 300, 100
	shortestChart           = time.Minute

	// maxGap is the longest time between two samples that a line joins. A longer one is an outage.
	maxGap = 40 * time.Second
)

// A chart is one count of a queue over time, as SVG paths.
type chart struct {
	Kind       string // names the count
	Now        *int
	Line, Area string
	Highest    int
	Span       string
}

func countOf(kind string, c *queues.Counts) *int {
	switch kind {
	case "ready":
		return c.Ready
	case "consumers":
		return c.Consumers
	case "retrying":
		return c.Retrying
	}
	return c.Dead
}

func newChart(kind string, q queues.Queue) chart {
	c := chart{Kind: kind, Now: countOf(kind, &q.Counts)}
	if len(q.History) == 0 {
		return c
	}
	end := q.History[len(q.History)-1].At
	span := max(end.Sub(q.History[0].At), shortestChart)
	c.Span = fmt.Sprintf("%d min", span.Round(time.Minute)/time.Minute)
	for _, s := range q.History {
		if n := countOf(kind, &s.Counts); n != nil {
			c.Highest = max(c.Highest, *n)
		}
	}
	var line, area, points strings.Builder
	var previous time.Time
	first, last := 0, 0 // the x of the points
	flush := func() {
		if points.Len() > 0 {
			fmt.Fprintf(&line, "M%sh0", &points) // h0 draws a lone point
			fmt.Fprintf(&area, "M%d %d %sV%dZ", first, chartHeight, &points, chartHeight)
			points.Reset()
		}
	}
	for _, s := range q.History {
		n, x := countOf(kind, &s.Counts), chartWidth-int(chartWidth*end.Sub(s.At)/span)
		if n == nil || s.At.Sub(previous) > maxGap {
			flush()
		}
		if previous = s.At; n == nil || points.Len() > 0 && x-last < 2 && x < chartWidth {
			continue
		} else if points.Len() == 0 {
			first = x
		}
		last = x
		fmt.Fprintf(&points, "%d %d ", x, chartHeight-chartHeight**n/max(c.Highest, 1))
	}
	flush()
	c.Line, c.Area = line.String(), area.String()
	return c
}
