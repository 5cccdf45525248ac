package console

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

var (
	errLetterGone = &problem{http.StatusNotFound, "This letter is no longer there",
		"Someone has replayed or deleted it, or is doing that now. If it failed again, it is a new letter in the list."}
	errAmbiguous = &problem{http.StatusConflict, "Several letters look like this one",
		"Nothing was changed. They may differ in what is hidden, so choose it from the list again."}
	errFound = errors.New("found")
)

// A chosen letter is one that a request names.
type chosen struct {
	*source
	letters.Row
	Self    url.Values // names it in a URL
	reading *reading
}

// findLetter goes by the letter's number if r names this very reading, and otherwise by its Ref alone, as a shared URL does.
func findLetter(r *request, s *source, rd *reading) (*chosen, error) {
	q := letters.Query{Filter: letters.Filter{Refs: []string{r.Form.Get("ref")}}}
	if len(q.Refs[0]) < 8 {
		return nil, badRequest("The address names no letter. It may have been cut short.")
	} else if n, err := strconv.Atoi(r.Form.Get("n")); err == nil && r.Form.Get("reading") == rd.id {
		q.Numbers = []int{n}
	}
	l := &chosen{source: s, reading: rd}
	switch err := rd.Each(q, func(row letters.Row) error { l.Row = row; return errFound }); {
	case err == nil:
		return nil, errLetterGone
	case !errors.Is(err, errFound):
		return nil, err
	}
	if l.Redacted && q.Numbers == nil {
		if same, err := rd.Search(q, 0, 0); err != nil || same.Count > 1 {
			return nil, cmp.Or[error](err, errAmbiguous)
		}
	}
	l.Self = with(s.Place, "ref", l.Ref.String(), "reading", rd.id, "n", strconv.Itoa(l.Number))
	return l, nil
}

// shownLetter returns the letter of a form or a link on the letter's own page.
func (c *Console) shownLetter(r *request) (*chosen, error) {
	s, err := c.source(r)
	if err != nil {
		return nil, err
	}
	rd, err := c.shownReading(r, s)
	if err != nil {
		return nil, err
	}
	return findLetter(r, s, rd)
}

type letterView struct {
	*chosen
	Pinned     url.Values // the source and the reading
	Properties []field
	Fields     []field // its headers
	Content    display.Body
	Decoded    bool
}

type field struct{ Name, Value string }

func (c *Console) letterPage(r *request) error {
	s, err := c.source(r)
	if err != nil {
		return err
	}
	rd, err := c.readingToShow(r, s)
	if err != nil {
		return err
	}
	progress := rd.view(r.Context())
	l, err := findLetter(r, s, rd)
	switch gone := errors.Is(err, errLetterGone); {
	case gone && progress.Loading:
		live := link("letter", s.Place, "ref", r.Form.Get("ref"), "reading", rd.id, "again", r.Form.Get("again"))
		return c.render(r, page{Template: "searching", Title: "Looking for the letter", Section: "queues", Live: live, Fast: true, Data: progress})
	case gone && rd.err != nil:
		return rd.err
	case gone && progress.Newer > 0 && !r.Form.Has("again"): // it may be one of those
		rd.outdated.Store(true)
		return r.redirect(link("letter", s.Place, "ref", r.Form.Get("ref"), "again", "1"))
	case err != nil:
		return err
	}
	body, decoded := letters.Decoded(&l.Message)
	v := letterView{chosen: l, Pinned: with(s.Place, "reading", rd.id), Properties: properties(l), Content: display.NewBody(body, maxShownBody), Decoded: decoded}
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		v.Fields = append(v.Fields, field{name, letters.HeaderText(l.Headers[name])})
	}
	return c.render(r, page{Template: "letter", Title: "A dead letter of " + s.Name, Section: "queues", Data: v})
}

const maxShownBody = 64 << 10

func properties(l *chosen) []field {
	all := []field{
		{"Message ID", l.ID}, {"Type", l.Type}, {"Content type", l.ContentType}, {"Encoding", l.ContentEncoding},
		{"Correlation ID", l.CorrelationID}, {"Reply to", l.ReplyTo}, {"App ID", l.AppID}, {"User ID", l.OriginalUserID},
	}
	if l.Priority > 0 {
		all = append(all, field{"Priority", strconv.Itoa(int(l.Priority))})
	}
	return append(slices.DeleteFunc(all, func(f field) bool { return f.Value == "" }), field{"Ref", l.Ref.String()})
}
