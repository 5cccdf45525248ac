package console

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/letters"
)

const (
	// The readings that were used least recently go first, and any goes once nobody has used it for readingIdle.
	maxReadings     = 16
	maxReadingBytes = 4 << 30
	readingIdle     = 30 * time.Minute

	// A page reads the letters again by itself if that is quick and they may have changed, or if its reading is old.
	quickReading = 2000 // letters
	freshFor     = 15 * time.Second
	oldAfter     = 10 * time.Minute
)

var errReadingGone = &problem{http.StatusConflict, "That list is no longer at hand",
	"Nothing was changed. The letters have changed, or the console has been restarted or has dropped the list to save room. Open the dead letters again, and choose from what is there now."}

// A reading is the letters of one dead-letter queue at one time. Pages show a reading and not the queue, so paging
// and filtering need no broker. A change names its reading, and so touches only letters that were shown.
type reading struct {
	letters.Snapshot
	id       string
	of       letters.Config
	queue    *letters.Queue
	began    time.Time
	expected int // letters, or -1
	progress letters.Progress
	changing atomic.Int32 // jobs that have taken some of its letters
	outdated atomic.Bool  // it may show letters that a change has removed, or lack some that it has left

	done chan struct{} // closed once err is set
	err  error

	usedAt time.Time // guarded by readings.mu
}

// readings are those that a Console keeps.
type readings struct {
	conn   *broker.Conn
	redact func(*dlx.Letter)
	tasks  *tasks

	mu  sync.Mutex
	all []*reading // newest first
}

// find returns the newest reading of cfg that has this ID, or any ID if that is empty. It may return nil.
func (rs *readings) find(cfg letters.Config, id string) *reading {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.findLocked(cfg, id)
}

func (rs *readings) findLocked(cfg letters.Config, id string) *reading {
	for _, r := range rs.all {
		if r.of == cfg && (id == "" || r.id == id) {
			r.usedAt = time.Now()
			return r
		}
	}
	return nil
}

// toShow returns the reading with this ID if it is still good. Otherwise it returns the newest, or starts one.
func (rs *readings) toShow(ctx context.Context, cfg letters.Config, id string) (*reading, error) {
	r := rs.find(cfg, id)
	if r != nil && id != "" && !r.outdated.Load() {
		return r, nil
	}
	switch r = rs.find(cfg, ""); {
	case r == nil || r.outdated.Load():
	case !isDone(r.done):
		return r, nil
	case r.failed() || time.Since(r.began) > oldAfter:
	case r.Len() > quickReading:
		return r, nil
	case time.Since(r.began) < freshFor:
		if n, err := r.queue.Len(ctx); err != nil || n == r.Len()+r.others() {
			return r, err
		}
	}
	return rs.start(ctx, cfg)
}

// others returns how many letters belong to other queues, with which the dead-letter queue is shared.
func (r *reading) others() int { return max(r.expected-int(r.progress.Read.Load()), 0) }

func (r *reading) failed() bool { return r.err != nil && r.err != letters.ErrFull } //nolint:errorlint // it is not wrapped

// start begins a new reading, unless one is running.
func (rs *readings) start(ctx context.Context, cfg letters.Config) (_ *reading, err error) {
	r := &reading{id: newID(), of: cfg, began: time.Now(), usedAt: time.Now(), done: make(chan struct{})}
	if r.queue, err = letters.Open(ctx, rs.conn, cfg); err != nil {
		return nil, err
	} else if r.expected, err = r.queue.Len(ctx); err != nil {
		return nil, err
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if last := rs.findLocked(cfg, ""); last != nil && !isDone(last.done) && !last.outdated.Load() {
		return last, nil
	} else if last != nil {
		r.queue = last.queue // so that they take turns even if the broker does not let them
	}
	if !rs.tasks.start(func() {
		r.err = r.Fill(rs.tasks.ctx, r.queue, rs.redact, &r.progress)
		close(r.done)
		rs.trim()
	}) {
		return nil, errClosed
	}
	rs.all = slices.Insert(rs.all, 0, r)
	return r, nil
}

// await gives a new reading a moment, so that a short one needs no page of progress and a long one has letters to show.
func (r *reading) await(ctx context.Context) {
	const shortest, longest = 300 * time.Millisecond, 800 * time.Millisecond
	for age := time.Since(r.began); age < shortest || age < longest && r.Len() < pageSize; age = time.Since(r.began) {
		select {
		case <-r.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// changed notes that letters of queue were removed or added. except knows of that already, and may be nil.
func (rs *readings) changed(queue string, except *reading) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.all {
		// One that is still waiting for its turn reads the queue as it is now.
		if r.of.Queue == queue && r != except && (isDone(r.done) || r.Len() > 0) {
			r.outdated.Store(true)
		}
	}
}

func (rs *readings) forget(queue string) {
	rs.drop(func(r *reading) bool { return r.of.Queue == queue })
}

// trim drops readings until the rest are within the limits.
func (rs *readings) trim() {
	rs.mu.Lock()
	byUse := slices.SortedFunc(slices.Values(rs.all), func(a, b *reading) int { return b.usedAt.Compare(a.usedAt) })
	rs.mu.Unlock()
	kept, total := 0, int64(0)
	for ; kept < min(len(byUse), maxReadings); kept++ {
		if total += byUse[kept].Bytes(); total > maxReadingBytes {
			break
		}
	}
	rs.drop(func(r *reading) bool { return slices.Contains(byUse[kept:], r) || time.Since(r.usedAt) > readingIdle })
}

// drop also ends a reading that is running, with its letters in order.
func (rs *readings) drop(unwanted func(*reading) bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.all = slices.DeleteFunc(rs.all, func(r *reading) bool {
		if !unwanted(r) {
			return false
		}
		r.Close()
		return true
	})
}

// expire drops idle readings, and at the end all of them.
func (rs *readings) expire() {
	for {
		select {
		case <-time.After(time.Minute):
			rs.trim()
		case <-rs.tasks.stopping.Done():
			rs.drop(func(*reading) bool { return true })
			return
		}
	}
}
