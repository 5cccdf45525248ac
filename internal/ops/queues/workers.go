package queues

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/remote"
)

// maxWorkersAge is how long a View shows the last answers of the workers, while there are no new ones.
const maxWorkersAge = 10 * time.Second

// Workers returns the workers with RemoteControl of each of names, which must exist. If the user may
// ask only about some of the names, it returns their workers with the error.
func Workers(ctx context.Context, conn *broker.Conn, names []string) (map[string][]Worker, error) {
	for _, name := range names {
		if _, err := findSteered(ctx, conn, name); err != nil {
			return nil, err
		}
	}
	observer := remote.NewObserver(handle.Link(conn))
	defer observer.Close()
	return observer.Workers(ctx, names)
}

type workersResult struct {
	byName map[string][]Worker
	err    error
}

func (r workersResult) addTo(queues []Queue) {
	for i := range queues {
		if q := &queues[i]; len(r.byName[q.Name]) > 0 {
			q.Workers = slices.Clone(r.byName[q.Name])
		} else {
			q.WorkersErr = r.err
		}
	}
}

// addLocalWorkers adds the workers of this process that have not answered through the broker.
func addLocalWorkers(queues []Queue, statuses []health.Status) {
	local := map[*Queue][]Worker{}
	for _, status := range statuses {
		if q := queueOf(queues, status.Name); q != nil {
			local[q] = append(local[q], remote.NewReport(status))
		}
	}
	for q, workers := range local {
		process := workers[0].Process
		for _, answered := range q.Workers {
			if answered.Process == process && len(workers) > 0 {
				i := mostLike(workers, answered)
				workers = slices.Delete(workers, i, i+1)
			}
		}
		q.Workers = append(q.Workers, workers...)
		slices.SortStableFunc(q.Workers, func(a, b Worker) int { return cmp.Compare(a.Process, b.Process) })
	}
}

// mostLike returns the index of the worker whose counters are nearest to those of w. A Status has no ID to go by.
func mostLike(workers []Worker, w Worker) (best int) {
	distance := func(i int) int64 {
		d := workers[i].Acked + workers[i].Retried + workers[i].DeadLettered - w.Acked - w.Retried - w.DeadLettered
		return max(d, -d)
	}
	for i := range workers {
		if distance(i) < distance(best) {
			best = i
		}
	}
	return best
}

// queueOf returns the queue of that name, or else the only group of the stream of that name, or else nil.
func queueOf(queues []Queue, name string) *Queue {
	var groups []*Queue
	for i := range queues {
		q := &queues[i]
		if q.Name == name {
			return q
		} else if stream, _, _ := splitGroup(q.Name); q.Stream && stream == name {
			groups = append(groups, q)
		}
	}
	if len(groups) != 1 {
		return nil
	}
	return groups[0]
}
