package console

import (
	"errors"
	"net/http"
	"time"

	"github.com/ackq/ackq/internal/ops/letters"
)

// A jobView is a job at one moment.
type jobView struct {
	ID, Title, Detail, Operator, Back string
	Started                           time.Time
	State                             string // "waiting", "running", "stopping", "done", "stopped" or "failed"
	Ended, CanStop                    bool
	Count, Total                      int
	Missing                           int // letters that someone else has taken
	Result, Error                     string
}

func (j *job) view() *jobView {
	v := &jobView{ID: j.id, Title: j.title, Detail: j.detail, Operator: j.operator, Back: j.back, Started: j.started, Total: j.total}
	stopping := j.stopping.Err() != nil // before done, since it also ends with the job
	if v.Ended = isDone(j.done); !v.Ended {
		v.State, v.Count, v.CanStop = "running", int(j.progress.Selected.Load()), j.back != "" && !stopping
		if stopping {
			v.State = "stopping"
		} else if j.progress.Waiting.Load() {
			v.State = "waiting"
		}
		return v
	}
	if v.Count = j.count; j.err == nil || j.count > 0 {
		v.Result = j.result(j.count)
	}
	switch {
	case errors.Is(j.err, letters.ErrStopped):
		v.State = "stopped"
	case j.err != nil:
		v.State, v.Error = "failed", j.err.Error()
	case j.exact:
		v.State, v.Missing = "done", j.total-j.count
	default:
		v.State = "done"
	}
	return v
}

func (c *Console) job(r *request) (*job, error) {
	if j := c.jobs.find(r.Form.Get("id")); j != nil {
		return j, nil
	}
	return nil, &problem{http.StatusNotFound, "This console does not know that change",
		"It has been restarted, or another process made the change. The log has the record. An interrupted change loses no letter."}
}

func (c *Console) jobPage(r *request) error {
	j, err := c.job(r)
	if err != nil {
		return err
	}
	v := j.view()
	p := page{Template: "job", Title: v.Title, Section: "activity", Data: v}
	if !v.Ended {
		p.Live, p.Fast = r.self(), true
	}
	return c.render(r, p)
}

func (c *Console) activityPage(r *request) error {
	var views []*jobView
	for _, j := range c.jobs.list() {
		views = append(views, j.view())
	}
	return c.render(r, page{Template: "activity", Title: "Activity", Section: "activity", Live: r.self(), Data: views})
}

func (c *Console) stop(r *request) error {
	j, err := c.job(r)
	if err != nil {
		return err
	}
	c.cfg.Logger.Info("ackq: a change in the console is stopped", "job", j.id, "operator", r.operator, "remote", r.RemoteAddr, "what", j.title)
	j.stop()
	return r.redirect(link("job", nil, "id", j.id))
}
