package console

import (
	"fmt"
	"net/http"
	"slices"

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

// refresh lets the next page show the effect of a change.
func (c *Console) refresh(r *request) {
	ctx, cancel := r.timeout()
	defer cancel()
	_ = c.monitor.Refresh(ctx) // the page then has the last View
}

// queue returns the queue that r names. A request can reach no queue that the Config has not given.
func (c *Console) queue(r *request) (queues.Queue, error) {
	name, v := r.Form.Get("queue"), c.view(r)
	if i := slices.IndexFunc(v.Queues, func(q queues.Queue) bool { return q.Name == name }); i >= 0 {
		return v.Queues[i], nil
	} else if v.At.IsZero() {
		return queues.Queue{}, &problem{http.StatusServiceUnavailable, "The queues have not been read yet", "The broker is slow to answer."}
	}
	return queues.Queue{}, &problem{http.StatusNotFound, "This console does not show that queue", fmt.Sprintf("%.255q is not among its queues.", name)}
}

type overview struct {
	queues.View
	Serious, Warned       int // queues
	Ready, Retrying, Dead int
}

func (c *Console) overviewPage(r *request) error {
	o := overview{View: c.view(r)}
	for _, q := range o.Queues {
		o.Ready, o.Retrying, o.Dead = o.Ready+orZero(q.Ready), o.Retrying+orZero(q.Retrying), o.Dead+orZero(q.Dead)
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
	q, err := c.queue(r)
	if err != nil {
		return err
	}
	return c.render(r, page{Template: "queue", Title: q.Name, Section: "queues", Live: r.self(), Data: queueHeader{q, "status"}})
}

func (c *Console) workersPage(r *request) error {
	var data struct{ With, Without []queues.Queue }
	for _, q := range c.view(r).Queues {
		if len(q.Workers) > 0 {
			data.With = append(data.With, q)
		} else {
			data.Without = append(data.Without, q)
		}
	}
	return c.render(r, page{Template: "workers", Title: "Workers", Section: "workers", Live: r.self(), Data: data})
}
