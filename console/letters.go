package console

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/letters"
)

const (
	pageSize  = 50
	maxGroups = 50 // on a page

	// countTimeout keeps a slow broker from holding up a page that does not need it.
	countTimeout = 500 * time.Millisecond
)

// A source is the dead letters that a request is about: those of a queue, or the originals of its edited ones.
type source struct {
	queueHeader
	Place  url.Values // names the source in a URL
	config letters.Config
}

func (c *Console) source(r *request) (*source, error) {
	q, err := c.queue(r)
	if err != nil {
		return nil, err
	}
	s := &source{queueHeader{q, "letters"}, with(nil, "queue", q.Name), letters.Config{Queue: q.Name, DeadLetterQueue: q.DeadLetterQueue}}
	if r.Form.Get("originals") != "" {
		s.Tab, s.Place, s.config.DeadLetterQueue = "originals", with(s.Place, "originals", "1"), letters.OriginalsQueue(q.Name)
	}
	return s, nil
}

// readingToShow returns a reading for a page. It has begun, but may not be done.
func (c *Console) readingToShow(r *request, s *source) (*reading, error) {
	ctx, cancel := r.timeout()
	defer cancel()
	rd, err := c.readings.toShow(ctx, s.config, r.Form.Get("reading"))
	if err == nil {
		rd.await(ctx)
	}
	return rd, err
}

// shownReading returns the very reading that a form was made from.
func (c *Console) shownReading(r *request, s *source) (*reading, error) {
	if id := r.Form.Get("reading"); id != "" {
		if rd := c.readings.find(s.config, id); rd != nil {
			return rd, nil
		}
	}
	return nil, errReadingGone
}

// A readingView is how far a reading is.
type readingView struct {
	Began            time.Time
	Loading, Waiting bool
	Read, Expected   int
	Changing         bool
	Error            string
	Newer            int // letters that the broker has and the reading lacks
}

func (rd *reading) view(ctx context.Context) readingView {
	v := readingView{
		Began: rd.began, Loading: !isDone(rd.done), Waiting: rd.progress.Waiting.Load(),
		Changing: rd.changing.Load() > 0, Read: int(rd.progress.Read.Load()),
	}
	v.Expected = max(rd.expected, v.Read)
	if !v.Loading && rd.err != nil {
		v.Error = rd.err.Error()
	}
	if v.Loading || v.Changing || v.Error != "" { // the broker's count would then say nothing about newer letters
		return v
	}
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	if n, err := rd.queue.Len(ctx); err == nil {
		v.Newer = max(n-rd.Len()-rd.others(), 0)
	}
	return v
}

type lettersView struct {
	*source
	Reading readingView
	Total   int // whatever the filters
	Types   []string

	// These hold the source, and more of the URL of this page.
	Filters url.Values // the filters alone
	Pinned  url.Values // the reading
	Here    url.Values // the reading and the filters
	All     url.Values // selects the letters that were counted, for a change

	letters.Result
	Causes      []letters.Group
	Page, Pages int
}

func (c *Console) lettersPage(r *request) error {
	s, err := c.source(r)
	if err != nil {
		return err
	}
	v := &lettersView{source: s, Filters: filterValues(r.Form)}
	p := page{Template: "letters", Title: "Dead letters of " + s.Name, Section: "queues", Data: v}
	filter, err := parseFilter(v.Filters)
	if err != nil {
		return err
	}
	rd, err := c.readingToShow(r, s)
	if errors.Is(err, broker.ErrNotFound) && s.Tab == "originals" { // it is declared by the first edit
		return c.render(r, p)
	} else if err != nil {
		return err
	}
	v.Reading = rd.view(r.Context()) // first, so that a reading that is done has been searched whole
	if err := v.search(rd, filter, r.Form.Get("page")); err != nil {
		return err
	}
	v.Pinned = with(s.Place, "reading", rd.id)
	v.Here, v.All = with(v.Pinned), with(v.Pinned, "end", strconv.Itoa(v.End))
	maps.Copy(v.Here, v.Filters)
	maps.Copy(v.All, fixedValues(v.Filters, filter))
	if v.Reading.Loading {
		p.Live, p.Fast = link("letters", v.Here, "page", r.Form.Get("page"), "done", r.Form.Get("done")), true
	}
	return c.render(r, p)
}

// search shows the last page in place of one beyond it.
func (v *lettersView) search(rd *reading, f letters.Filter, pageText string) (err error) {
	v.Page, _ = strconv.Atoi(pageText)
	v.Page = min(max(v.Page, 1), rd.Len()/pageSize+1)
	for {
		if v.Result, err = rd.Search(letters.Query{Filter: f}, (v.Page-1)*pageSize, pageSize); err != nil {
			return err
		}
		if v.Pages = cmp.Or((v.Count+pageSize-1)/pageSize, 1); v.Page <= v.Pages {
			break
		}
		v.Page = v.Pages
	}
	v.Total, v.Types, v.Causes = rd.Len(), rd.Types(), v.Groups.Largest(maxGroups)
	return nil
}

// PageLink returns the URL of another page of the same letters.
func (v *lettersView) PageLink(page int) string {
	return link("letters", v.Here, "page", strconv.Itoa(page)) + "#letters"
}

// reread needs no permission, since it changes nothing.
func (c *Console) reread(r *request) error {
	s, err := c.source(r)
	if err != nil {
		return err
	}
	ctx, cancel := r.timeout()
	defer cancel()
	rd, err := c.readings.start(ctx, s.config)
	if err != nil {
		return err
	}
	target := with(s.Place, "reading", rd.id)
	maps.Copy(target, filterValues(r.Form))
	return r.redirect(link("letters", target))
}
