package console

import (
	"context"
	"fmt"
	"net/http"
	"strconv"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
	"github.com/ackq/ackq/internal/ops/queues"
)

const maxScheduledPages = 2000

var errNoOutbox = &problem{http.StatusNotFound, "This console has no database", "Scheduled messages are shown with --database, or with Config.Outbox."}

type scheduledRow struct {
	queues.Scheduled
	Preview string
}

func (c *Console) scheduledPage(r *request) error {
	if c.cfg.Outbox == nil {
		return errNoOutbox
	}
	var v struct {
		Rows           []scheduledRow
		Previous, Next string
	}
	number, _ := strconv.Atoi(r.Form.Get("page"))
	number = min(max(number, 1), maxScheduledPages)
	ctx, cancel := r.timeout()
	defer cancel()
	found, more, err := queues.ListScheduled(ctx, c.cfg.Outbox, (number-1)*pageSize, pageSize)
	if err != nil {
		return err
	}
	for _, s := range found {
		l, err := letters.Redacted(&dlx.Letter{Message: s.Message, Exchange: s.Exchange, RoutingKey: s.RoutingKey}, c.cfg.Redact)
		if err != nil {
			return err
		}
		body, _ := letters.Decoded(&l.Message)
		s.Message, s.RoutingKey = l.Message, l.RoutingKey
		v.Rows = append(v.Rows, scheduledRow{s, display.Truncate(string(body[:min(len(body), 200)]), 120)})
	}
	if number > 1 {
		v.Previous = link("scheduled", nil, "page", strconv.Itoa(number-1))
	}
	if more && number < maxScheduledPages {
		v.Next = link("scheduled", nil, "page", strconv.Itoa(number+1))
	}
	return c.render(r, page{Template: "scheduled", Title: "Scheduled messages", Section: "scheduled", Data: v})
}

func (c *Console) keysToCancel(r *request) ([]string, error) {
	switch keys := r.Form["key"]; {
	case c.cfg.Outbox == nil:
		return nil, errNoOutbox
	case len(keys) == 0 || len(keys) > pageSize:
		return nil, badRequest("Go back, and tick from 1 to %d messages.", pageSize)
	default:
		return keys, nil
	}
}

func (c *Console) cancelPage(r *request) error {
	keys, err := c.keysToCancel(r)
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "cancel", Title: "Confirm", Section: "scheduled", Data: keys})
}

func (c *Console) cancel(r *request) error {
	keys, err := c.keysToCancel(r)
	if err != nil {
		return err
	}
	j := &job{
		title: "Cancel " + plural(len(keys), "scheduled message"), detail: fmt.Sprintf("%q", keys), total: len(keys), exact: true,
		result: func(n int) string { return "Cancelled " + plural(n, "scheduled message") },
	}
	err = c.jobs.run(r, j, func(ctx context.Context) (n int, _ error) {
		for _, key := range keys {
			if inTime, err := queues.CancelScheduled(ctx, c.cfg.Outbox, key); err != nil {
				return n, err
			} else if inTime {
				n++
			}
		}
		return n, nil
	})
	if err != nil {
		return err
	}
	return r.redirect(link("scheduled", nil, "done", j.id))
}
