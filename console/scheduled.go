package console

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/letters"
	"github.com/ackq/ackq/transact"
)

type scheduledRow struct {
	Key, Type, Preview   string
	Exchange, RoutingKey string
	Due                  time.Time
}

func (c *Console) scheduledPage(r *request) error {
	ctx, cancel := r.timeout()
	defer cancel()
	v, err := pageOf(r, c.outbox.Scheduled(ctx), func(s *transact.Outgoing) (scheduledRow, error) {
		l, err := letters.Redacted(&dlx.Letter{Message: s.Message, Exchange: s.Exchange, RoutingKey: s.RoutingKey}, c.cfg.Redact)
		if err != nil {
			return scheduledRow{}, err
		}
		return scheduledRow{s.ScheduleKey, l.Type, preview(&l.Message), l.Exchange, l.RoutingKey, s.NotBefore}, nil
	})
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "scheduled", Title: "Scheduled messages", Section: "scheduled", Data: v})
}

func (c *Console) cancelPage(r *request) error {
	keys, err := ticked(r, "key")
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "cancel", Title: "Confirm", Section: "scheduled", Data: keys})
}

func (c *Console) cancel(r *request) error {
	keys, err := ticked(r, "key")
	if err != nil {
		return err
	}
	j := &job{
		title: "Cancel " + plural(len(keys), "scheduled message"), detail: fmt.Sprintf("%q", keys), total: len(keys), exact: true,
		result: func(n int) string { return "Cancelled " + plural(n, "scheduled message") },
	}
	err = c.jobs.run(r, j, func(ctx context.Context) (n int, _ error) {
		for _, key := range keys {
			if inTime, err := c.outbox.Cancel(ctx, key); err != nil {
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
