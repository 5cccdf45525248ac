package console

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/ops/letters"
)

// maxListed is how many letters, or causes, a confirmation and the log name.
const maxListed = 5

var errNoneLeft = &problem{http.StatusConflict, "These letters are no longer there", "Nothing was changed. Someone has replayed or deleted them, or is doing that now."}

// A selection is the letters of a reading that a form names.
type selection struct {
	*source
	letters.Result
	Form    url.Values // selects the same again
	Filters url.Values
	reading *reading
	query   letters.Query
}

func (c *Console) selection(r *request) (_ *selection, err error) {
	sel := new(selection)
	if sel.source, err = c.source(r); err != nil {
		return nil, err
	} else if sel.reading, err = c.shownReading(r, sel.source); err != nil {
		return nil, err
	} else if sel.query, err = parseQuery(r.Form); err != nil {
		return nil, err
	} else if sel.Result, err = sel.reading.Search(sel.query, 0, pageSize); err != nil {
		return nil, err
	} else if sel.Count == 0 && sel.reading.outdated.Load() {
		return nil, errReadingGone
	} else if sel.Count == 0 {
		return nil, errNoneLeft
	}
	sel.Form = with(sel.Place, "reading", sel.reading.id)
	if sel.Form["n"] = r.Form["n"]; sel.query.Numbers == nil {
		sel.Filters = fixedValues(filterValues(r.Form), sel.query.Filter)
		sel.Form.Set("end", strconv.Itoa(sel.End))
		maps.Copy(sel.Form, sel.Filters)
	}
	return sel, nil
}

// Which says which letters they are, for the operator and the log.
func (sel *selection) Which() string {
	if sel.query.Numbers == nil && sel.Filters.Has("cause") {
		g := sel.Groups.Largest(1)[0]
		return describeFilter(with(sel.Filters, "cause", cmp.Or(g.Pattern, g.Reason, g.ID)))
	} else if sel.query.Numbers == nil {
		return describeFilter(sel.Filters)
	}
	var names []string
	for _, row := range sel.Rows {
		names = append(names, nameOf(row))
	}
	return strings.Join(names, ", ")
}

func nameOf(row letters.Row) string {
	if row.ID == "" {
		return "ref " + row.Ref.String()[:12]
	}
	return fmt.Sprintf("%.64q (ref %.12s)", row.ID, row.Ref)
}

type confirmation struct {
	*selection
	Action     string
	Causes     []letters.Group
	Unreadable bool
	Redacted   bool // an export is then no backup
	Back       string
}

func (c *Console) confirmPage(r *request) error {
	action := r.Form.Get("action")
	if action != "replay" && action != "delete" {
		return badRequest("The address names no change.")
	}
	sel, err := c.selection(r)
	if err != nil {
		return err
	}
	v := confirmation{sel, action, sel.Groups.Largest(maxListed), sel.Unreadable > 0, c.cfg.Redact != nil, link("letters", sel.Place, "reading", sel.reading.id)}
	return c.render(r, page{Template: "confirm", Title: "Confirm", Section: "queues", Data: v})
}

func (c *Console) replay(r *request) error {
	text := strings.TrimSpace(r.Form.Get("rate"))
	rate, err := strconv.ParseFloat(text, 64)
	if text != "" && (err != nil || !(rate > 0) || math.IsInf(rate, 0)) {
		return badRequest("The rate is %.20q. Give a number of letters a second, such as 100 or 0.5, or leave it empty.", text)
	}
	return c.change(r, "Replay", "Replayed", rate, (*letters.Queue).Replay)
}

func (c *Console) delete(r *request) error {
	return c.change(r, "Delete", "Deleted", 0, (*letters.Queue).Delete)
}

func (c *Console) change(r *request, verb, done string, rate float64, apply func(*letters.Queue, context.Context, letters.Change) (int, error)) error {
	sel, err := c.selection(r)
	if err != nil {
		return err
	} else if confirmed, _ := strconv.Atoi(r.Form.Get("count")); sel.Count > confirmed {
		return &problem{http.StatusConflict, "That is more than you confirmed", "Nothing was changed. Go back, reload the page, and confirm again."}
	}
	rd := sel.reading
	set, undo, err := rd.Take(sel.query)
	if err != nil {
		return err
	} else if set.Len() == 0 {
		return errNoneLeft
	}
	j := &job{
		queue: sel.Name, title: verb + " " + sel.Letters(set.Len()), detail: sel.Which(), total: set.Len(), exact: true,
		back: link("letters", sel.Place), result: func(n int) string { return done + " " + sel.Letters(n) },
	}
	if rate > 0 {
		j.title += fmt.Sprintf(", at %g a second", rate)
	}
	what := letters.Selection{Set: set, AllowHeaderLoss: r.Form.Has("allow-header-loss")}
	err = c.jobs.startAndShow(r, j, func(ctx context.Context) (int, error) {
		rd.changing.Add(1)
		defer rd.changing.Add(-1)
		n, err := apply(rd.queue, ctx, letters.Change{Selection: what, Rate: rate, Stop: j.stopping.Done(), Progress: &j.progress})
		c.changeEnded(rd, n, err == nil && n == j.total, undo)
		return n, err
	})
	if err != nil {
		undo()
	}
	return err
}

// Letters names n letters of s.
func (s *source) Letters(n int) string {
	if s.Tab == "originals" {
		return plural(n, "original") + " of " + s.Name
	}
	return plural(n, "letter") + " of " + s.Name
}

// changeEnded keeps the readings true after a change that has removed n of the letters that it took from rd.
func (c *Console) changeEnded(rd *reading, n int, all bool, undo func()) {
	if all {
		c.readings.changed(rd.of.Queue, rd)
		return
	} else if n == 0 {
		undo() // so that its form can be sent again
	}
	c.readings.changed(rd.of.Queue, nil)
}
