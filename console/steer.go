package console

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/queues"
)

func (c *Console) pause(r *request) error  { return c.setPaused(r, true, "Pause", "Paused") }
func (c *Console) resume(r *request) error { return c.setPaused(r, false, "Resume", "Resumed") }

func (c *Console) setPaused(r *request, paused bool, verb, done string) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	j := &job{queue: q.Name, title: verb + " " + q.Name, result: func(int) string { return done + " " + q.Name }}
	if err := c.jobs.run(r, j, func(ctx context.Context) (int, error) { return 0, c.monitor.Pause(ctx, q.Name, paused) }); err != nil {
		return err
	}
	return r.redirect(link("queue", nil, "queue", q.Name, "done", j.id))
}

func (c *Console) sendRetries(r *request) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	j := &job{
		queue: q.Name, title: "Send the waiting retries of " + q.Name, total: orZero(q.Retrying), back: link("queue", nil, "queue", q.Name),
		result: func(n int) string { return "Sent " + plural(n, "retry") + " to " + q.Name },
	}
	return c.jobs.startAndShow(r, j, func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(j.stopping, cancel)()
		return queues.SendRetries(ctx, c.conn, q.Name, func(sent int) { j.progress.Selected.Store(int64(sent)) })
	})
}

type retirement struct {
	Name string
	queues.Plan
	Error string
}

func (c *Console) retirePage(r *request) error { return c.showRetire(r, http.StatusOK, "") }

func (c *Console) showRetire(r *request, status int, failure string) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	plan, err := queues.PlanRetire(r.Context(), c.conn, q.Name)
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "retire", Title: "Retire " + q.Name, Section: "queues", Status: status, Data: retirement{q.Name, plan, failure}})
}

func (c *Console) retire(r *request) error {
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	force := r.Form.Has("force")
	if force && strings.TrimSpace(r.Form.Get("name")) != strings.TrimSpace(q.Name) {
		return c.showRetire(r, http.StatusBadRequest, "Nothing was deleted. Type the name of the queue exactly.")
	}
	j := &job{queue: q.Name, title: "Retire " + q.Name, timeout: retireTimeout, result: func(n int) string {
		return "Retired " + q.Name + ", and deleted " + plural(n, "message")
	}}
	if force {
		j.title += " by force"
	}
	err = c.jobs.run(r, j, func(ctx context.Context) (int, error) {
		plan, err := queues.Retire(ctx, c.conn, q.Name, force)
		if err != nil {
			return 0, err
		}
		c.readings.forget(q.Name)
		return plan.Messages, nil
	})
	if errors.Is(err, broker.ErrNotEmpty) || errors.Is(err, broker.ErrInUse) {
		return c.showRetire(r, http.StatusConflict, "Nothing was deleted. The queue is in use now.")
	} else if err != nil {
		return err
	}
	c.refresh(r)
	return r.redirect(link("", nil, "done", j.id))
}
