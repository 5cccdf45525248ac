package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/ackq/ackq/broker"
)

// A problem is an error that has a page of its own.
type problem struct {
	Status        int
	Title, Detail string
}

func (p *problem) Error() string { return p.Title + ". " + p.Detail }

var errClosed = &problem{http.StatusServiceUnavailable, "The console is shutting down", "Try again when it is back."}

func badRequest(format string, args ...any) *problem {
	return &problem{http.StatusBadRequest, "That cannot be done", fmt.Sprintf(format, args...)}
}

func problemOf(err error) *problem {
	var p *problem
	switch {
	case errors.As(err, &p):
		return p
	case errors.Is(err, os.ErrClosed):
		return errReadingGone
	case errors.Is(err, broker.ErrNotFound):
		return &problem{http.StatusNotFound, "The queue does not exist", err.Error()}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, broker.ErrUnavailable):
		return &problem{http.StatusServiceUnavailable, "There was no answer in time", err.Error()}
	}
	return &problem{http.StatusInternalServerError, "That did not work", err.Error()}
}

func (c *Console) showProblem(r *request, err error) {
	p := problemOf(err)
	data := struct {
		*problem
		Back string
	}{problem: p}
	if p == errReadingGone || p == errLetterGone || p == errNoneLeft || p == errAmbiguous {
		data.Back = link("letters", nil, "queue", r.Form.Get("queue"), "originals", r.Form.Get("originals"))
	}
	shown := page{Template: "problem", Title: p.Title, Status: p.Status, Data: data}
	if p.Status == http.StatusServiceUnavailable && r.Method == http.MethodGet {
		shown.Live = r.self()
	}
	if err := c.render(r, shown); err != nil {
		http.Error(r.w, p.Error(), p.Status)
	}
}
