package console

import (
	"context"
	"errors"
	"net/http"
	"strconv"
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
	plan, err := queues.PlanRetire(r.Context(), c.conn, q.Name, queues.RetireOptions{DeadLetterQueue: q.DeadLetterQueue})
	if errors.Is(err, queues.ErrSharedName) {
		return &problem{http.StatusConflict, "Two queues have this name", "Retire one of them with the command: 'ackq retire " + q.Name + " --plain' or 'ackq retire " + q.Name + " --partitioned'."}
	} else if err != nil {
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
	shown, _ := strconv.Atoi(r.Form.Get("messages")) // a form without it has confirmed none
	j := &job{queue: q.Name, title: "Retire " + q.Name, timeout: retireTimeout, result: func(n int) string {
		return "Retired " + q.Name + ", and deleted " + plural(n, "message")
	}}
	if force {
		j.title += " by force"
	}
	err = c.jobs.run(r, j, func(ctx context.Context) (int, error) {
		plan, err := queues.Retire(ctx, c.conn, q.Name, queues.RetireOptions{Force: force, Confirmed: &shown, DeadLetterQueue: q.DeadLetterQueue})
		if err != nil {
			return 0, err
		}
		c.readings.forget(q.Name)
		return plan.Messages - plan.Delayed(), nil
	})
	switch {
	case errors.Is(err, queues.ErrGrown):
		return c.showRetire(r, http.StatusConflict, "Nothing was deleted. More messages have arrived since the page was shown. Stop the publishers, and confirm the new number.")
	case errors.Is(err, broker.ErrNotEmpty), errors.Is(err, broker.ErrInUse), errors.Is(err, queues.ErrSharedName):
		return c.showRetire(r, http.StatusConflict, "Nothing was deleted. The queue is in use now.")
	case err != nil:
		return err
	}
	c.refresh(r)
	return r.redirect(link("", nil, "done", j.id))
}
