package console

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/ops/letters"
)

const (
	maxEditable = 1 << 20 // in the form's text field
	maxUpload   = 16 << 20

	editTimeout = 5 * time.Minute
)

func (c *Console) editPage(r *request) error {
	l, err := c.shownLetter(r)
	if err != nil {
		return err
	}
	return c.showEdit(r, newEditForm(l), http.StatusOK)
}

func (c *Console) showEdit(r *request, f *editForm, status int) error {
	return c.render(r, page{Template: "edit", Title: "Edit and replay", Section: "queues", Status: status, Data: f})
}

func (c *Console) edit(r *request) error {
	f := sentEditForm(r)
	err := c.needsBroker(func(r *request) error { return c.applyEdit(r, f) })(r)
	if err == nil {
		return nil
	}
	p := problemOf(err)
	if f.Error = p.Error(); p.Status == http.StatusBadRequest {
		f.Error = p.Detail
	}
	return c.showEdit(r, f, p.Status)
}

// letterToEdit reads the letters again if it must. The Ref still names the same letter, and the operator's work is not lost.
func (c *Console) letterToEdit(r *request) (*chosen, error) {
	s, err := c.source(r)
	if err != nil {
		return nil, err
	}
	if rd, err := c.shownReading(r, s); err == nil {
		if l, err := findLetter(r, s, rd); err == nil || !rd.outdated.Load() {
			return l, err
		}
	}
	rd, err := c.readingToShow(r, s)
	if err != nil {
		return nil, err
	}
	select {
	case <-rd.done:
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	return findLetter(r, s, rd)
}

func (c *Console) applyEdit(r *request, f *editForm) error {
	l, err := c.letterToEdit(r)
	if err != nil {
		return err
	}
	f.Name = l.ID
	e := f.changesFrom(newEditForm(l))
	if upload, err := uploaded(r); err != nil {
		return err
	} else if upload != nil {
		e.Body = upload
	}
	if f.NewName == "" && f.NewValue != "" {
		return badRequest("The new header has a value and no name.")
	} else if e.Empty() {
		return badRequest("You have changed nothing. To send the letter as it is, use Replay.")
	}
	if trial := l.Message; !l.Redacted { // a mistake then costs no pass over the queue
		trial.Headers = maps.Clone(trial.Headers)
		if err := e.Apply(&trial); err != nil {
			return badRequest("Nothing was replayed: %v.", err)
		}
	}
	set, undo, err := l.reading.Take(letters.Query{Numbers: []int{l.Number}})
	if err != nil {
		return err
	} else if set.Len() == 0 {
		return errLetterGone
	}
	j := &job{
		queue: l.Name, title: "Edit and replay " + l.Letters(1), detail: nameOf(l.Row) + ": " + describeEdit(e), timeout: editTimeout,
		result: func(int) string { return "Replayed the edited letter, and kept its original" },
	}
	what := letters.Selection{Set: set, AllowHeaderLoss: f.Unreadable}
	err = c.jobs.run(r, j, func(ctx context.Context) (int, error) {
		n, err := 0, l.reading.queue.Edit(ctx, letters.Change{Selection: what, Stop: j.stopping.Done(), Progress: &j.progress}, e)
		if err == nil || errors.Is(err, letters.ErrStillParked) {
			n = 1
		}
		c.changeEnded(l.reading, n, err == nil, undo)
		return n, err
	})
	if j.done == nil || errors.Is(err, errClosed) { // it did not start
		undo()
	}
	if errors.Is(err, letters.ErrStillParked) { // the form would invite a second edit
		return r.redirect(link("job", nil, "id", j.id))
	} else if err != nil {
		return err
	}
	return r.redirect(link("letters", l.Place, "done", j.id))
}

// uploaded returns the file that replaces the body, or nil.
func uploaded(r *request) ([]byte, error) {
	file, header, err := r.FormFile("file")
	if errors.Is(err, http.ErrMissingFile) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if header.Size > maxUpload {
		return nil, badRequest("The file has %s, and a new body can have up to %s.", size(int(header.Size)), size(maxUpload))
	}
	return io.ReadAll(file)
}

// describeEdit names what e changes. It has no values, which may be secrets.
func describeEdit(e *letters.Edit) string {
	var parts []string
	if e.Body != nil {
		parts = append(parts, "body")
	}
	if e.Type != nil {
		parts = append(parts, "type")
	}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(e.SetHeaders)), e.RemoveHeaders) {
		parts = append(parts, "header "+name)
	}
	return strings.Join(parts, ", ")
}
