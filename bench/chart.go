package main

import (
	"fmt"
	"slices"
)

// A panel is the consume results on one type of queue.
type panel struct {
	kind    string
	results map[string]*result
}

var panels []panel

// chart draws each client's median rate as a bar, and its spread as a line.
func chart() []byte {
	const width, left, span, row = 760, 210, 470, 24
	top := 0.0
	for _, p := range panels {
		for _, r := range p.results {
			top = slices.Max(append(series{top}, r.rate...))
		}
	}
	var svg []byte
	y := 0
	for _, p := range panels {
		y += row + 8
		svg = fmt.Appendf(svg, "<text x='12' y='%d' font-weight='bold'>Messages consumed a second, %s queue</text>\n", y, p.kind)
		for _, c := range consumers {
			rate := p.results[c.name].rate
			if len(rate) == 0 {
				continue
			}
			y += row
			colour := "#aab2bd"
			if c.name == ackq {
				colour = "#1f6feb"
			}
			x := func(v float64) float64 { return left + span*v/top }
			svg = fmt.Appendf(svg, "<text x='%d' y='%d' text-anchor='end'>%s</text>", left-8, y, c.name)
			svg = fmt.Appendf(svg, "<rect x='%d' y='%d' width='%.0f' height='16' fill='%s'/>", left, y-13, x(rate.median())-left, colour)
			svg = fmt.Appendf(svg, "<path d='M%.0f %dH%.0f' stroke='black'/>", x(slices.Min(rate)), y-5, x(slices.Max(rate)))
			svg = fmt.Appendf(svg, "<text x='%.0f' y='%d'>%.0f</text>\n", x(slices.Max(rate))+6, y, rate.median())
		}
	}
	return fmt.Appendf(nil, "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", width, y+16, svg)
}
