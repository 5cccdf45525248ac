package console

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/ops/queues"
)

// view returns what the monitor has seen. Before its first reading, it waits for one.
func (c *Console) view(r *request) queues.View {
	if v := c.monitor.View(); !v.At.IsZero() {
		return v
	}
	c.refresh(r)
	return c.monitor.View()
}

// freshView is view for a page of counts. While nobody looks the monitor reads less, so the first look asks for a reading.
func (c *Console) freshView(r *request) queues.View {
	now := time.Now().Unix()
	if v, idle := c.monitor.View(), now-c.lookedAt.Swap(now) > 60; idle && !v.At.IsZero() && time.Since(v.At) > time.Second {
		c.refresh(r)
	}
	return c.view(r)
}

// refresh lets the next page show the effect of a change.
func (c *Console) refresh(r *request) {
	ctx, cancel := r.timeout()
	defer cancel()
	_ = c.monitor.Refresh(ctx) // the page then has the last View
}

// queue returns the queue that r names. A request can reach no queue that the Config has not given.
func (c *Console) queue(r *request) (queues.Queue, error) {
	name, v := r.Form.Get("queue"), c.view(r)
	named := func(q queues.Queue) bool { return q.Name == name }
	if !slices.ContainsFunc(v.Queues, named) && v.LeftOut == 0 && c.cfg.Service != nil && slices.Contains(c.cfg.Service.Queues(), name) {
		c.refresh(r) // it has been added since the last reading
		v = c.view(r)
	}
	switch i := slices.IndexFunc(v.Queues, named); {
	case i >= 0:
		return v.Queues[i], nil
	case v.At.IsZero():
		return queues.Queue{}, &problem{http.StatusServiceUnavailable, "The queues have not been read yet", "The broker is slow to answer."}
	case len(v.Queues) == 0 && v.ManagementErr != nil:
		return queues.Queue{}, &problem{http.StatusServiceUnavailable, "The management API cannot be read", v.ManagementErr.Error()}
	}
	return queues.Queue{}, &problem{http.StatusNotFound, "This console does not show that queue", fmt.Sprintf("%.255q is not among its queues.", name)}
}

type overview struct {
	queues.View
	Serious, Warned       int // queues
	Ready, Retrying, Dead int
}

func (c *Console) overviewPage(r *request) error {
	o := overview{View: c.freshView(r)}
	counted := map[string]bool{} // queues can share their dead-letter queue
	for _, q := range o.Queues {
		if o.Ready, o.Retrying = o.Ready+orZero(q.Ready), o.Retrying+orZero(q.Retrying); !counted[q.DeadLetterQueue] {
			o.Dead, counted[q.DeadLetterQueue] = o.Dead+orZero(q.Dead), true
		}
		if slices.ContainsFunc(q.Troubles, func(t queues.Trouble) bool { return t.Serious }) {
			o.Serious++
		} else if len(q.Troubles) > 0 {
			o.Warned++
		}
	}
	return c.render(r, page{Template: "overview", Title: "Queues", Section: "queues", Live: r.self(), Data: o})
}

func orZero(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}

// A queueHeader is the top of every page about one queue.
type queueHeader struct {
	queues.Queue
	Tab string
}

func (c *Console) queuePage(r *request) error {
	c.freshView(r)
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "queue", Title: q.Name, Section: "queues", Live: r.self(), Data: queueHeader{q, "status"}})
}

func (c *Console) workersPage(r *request) error {
	var data struct{ With, Without []queues.Queue }
	for _, q := range c.freshView(r).Queues {
		if len(q.Workers) > 0 {
			data.With = append(data.With, q)
		} else {
			data.Without = append(data.Without, q)
		}
	}
	return c.render(r, page{Template: "workers", Title: "Workers", Section: "workers", Live: r.self(), Data: data})
}
