package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/letters"
)

const (
	maxRunningJobs = 16
	maxJobs        = 200 // that are remembered

	retireTimeout = 5 * time.Minute

	// quickJob is how long a request waits, to show the result of a job rather than its start.
	quickJob = 500 * time.Millisecond
)

// errUnreadable replaces that of package dlx, which quotes a letter that Redact has not seen.
var errUnreadable = errors.New("letters with headers that cannot be read were left; to include them, tick the box when you confirm")

// A job is one change. Every change is a job, so that each is logged and listed.
type job struct {
	queue   string
	title   string           // such as "Replay 3 letters of payments"
	detail  string           // which letters
	result  func(int) string // says what was done
	total   int              // 0 if it is not known
	exact   bool             // a count below total means that the others were gone
	back    string           // the page to go on from
	timeout time.Duration    // for jobs.run; 0 means brokerTimeout

	id, operator string
	started      time.Time
	progress     letters.Progress
	stopping     context.Context
	stop         context.CancelFunc

	done  chan struct{} // closed once the rest is set
	count int
	err   error
}

// jobs are the latest changes made through this Console.
type jobs struct {
	log   *slog.Logger
	tasks *tasks

	mu  sync.Mutex
	all []*job // newest first
}

func newID() string { return strings.ToLower(rand.Text()[:10]) }

// start runs f in the background. It is logged first, so that a crash cannot hide it.
func (js *jobs) start(r *request, j *job, f func(context.Context) (int, error)) error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.countRunning() >= maxRunningJobs {
		return &problem{http.StatusTooManyRequests, "Too many changes are running", "Nothing was changed. Wait for one to end, or stop one under Activity."}
	}
	j.id, j.operator, j.started, j.done = newID(), r.operator, time.Now(), make(chan struct{})
	j.stopping, j.stop = context.WithCancel(js.tasks.stopping)
	log := js.log.With("job", j.id, "operator", r.operator, "remote", r.RemoteAddr, "action", r.route, "queue", j.queue)
	if !js.tasks.start(func() {
		defer close(j.done)
		defer j.stop()
		log.Info("ackq: a change begins in the console", "what", j.title, "detail", j.detail)
		if j.count, j.err = f(js.tasks.ctx); j.stopping.Err() != nil && errors.Is(j.err, context.Canceled) {
			j.err = letters.ErrStopped
		} else if errors.Is(j.err, dlx.ErrUnreadable) {
			j.err = errUnreadable
		}
		if j.err != nil {
			log.Warn("ackq: a change in the console is incomplete", "count", j.count, "error", j.err)
		} else {
			log.Info("ackq: a change in the console is done", "count", j.count)
		}
	}) {
		return errClosed
	}
	js.all = slices.Insert(js.all, 0, j)
	for i := len(js.all) - 1; len(js.all) > maxJobs; i-- {
		if isDone(js.all[i].done) {
			js.all = slices.Delete(js.all, i, i+1)
		}
	}
	return nil
}

// startAndShow starts a job that may take long, and leads to its page.
func (js *jobs) startAndShow(r *request, j *job, f func(context.Context) (int, error)) error {
	if err := js.start(r, j, f); err != nil {
		return err
	}
	select {
	case <-j.done:
	case <-time.After(quickJob):
	}
	return r.redirect(link("job", nil, "id", j.id))
}

// run waits for a job that is quick. It goes on if the browser leaves.
func (js *jobs) run(r *request, j *job, f func(context.Context) (int, error)) error {
	if err := js.start(r, j, func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(j.timeout, brokerTimeout))
		defer cancel()
		return f(ctx)
	}); err != nil {
		return err
	}
	select {
	case <-j.done:
		return j.err
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

func (js *jobs) list() []*job {
	js.mu.Lock()
	defer js.mu.Unlock()
	return slices.Clone(js.all)
}

// find returns nil if there is no such job.
func (js *jobs) find(id string) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if i := slices.IndexFunc(js.all, func(j *job) bool { return j.id == id }); i >= 0 {
		return js.all[i]
	}
	return nil
}

func (js *jobs) running() int {
	js.mu.Lock()
	defer js.mu.Unlock()
	return js.countRunning()
}

func (js *jobs) countRunning() (n int) {
	for _, j := range js.all {
		if !isDone(j.done) {
			n++
		}
	}
	return n
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
