package queues

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/handle"
)

const (
	// patience is how long a reading waits for its next job to end, before it goes on without the rest.
	patience = 750 * time.Millisecond

	// searchTime is how much of a reading may go to looking for delay queues.
	searchTime = 250 * time.Millisecond
)

// A round says how much one reading may ask of the broker.
type round struct {
	watched bool // somebody looks; otherwise no lookup is repeated that has failed
	fresh   bool // something has just changed, so nothing is left for later

	// timeout is set for the only reading of a Monitor. That one leaves nothing
	// out, and waits for its next job until this context ends.
	timeout func(context.Context) (context.Context, context.CancelFunc)

	listing     *listing  // nil without the management API
	searchUntil time.Time // ends this reading's part of the search for delay queues
}

func (r *round) only() bool { return r.timeout != nil }

// patience returns a context that ends when the reading should stop waiting for its next job.
func (r *round) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.only() {
		return r.timeout(ctx)
	}
	return context.WithTimeout(ctx, patience)
}

// read makes one reading, and publishes its View. Jobs that are slow go on after it, in goroutines.
func (m *Monitor) read(ctx context.Context, goroutines *sync.WaitGroup, r round) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := m.brokerErr(ctx); err != nil {
		return err
	}
	var settled bool
	if r.listing, settled = m.management.list(ctx, goroutines, r); !settled && m.discovers() && !r.only() {
		return ctx.Err() // a View with no queues would be wrong
	}
	names, leftOut := m.names(r.listing)
	m.track(names)

	m.runJobs(ctx, goroutines, r, names)
	if err := m.brokerErr(ctx); err != nil {
		return err
	}

	view := m.newView(r, names)
	view.LeftOut = leftOut
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view = view
	return nil
}

// runJobs first counts each queue, and then asks about those that exist, all at once.
func (m *Monitor) runJobs(ctx context.Context, goroutines *sync.WaitGroup, r round, names []string) {
	if r.searchUntil = time.Now().Add(searchTime); r.only() {
		r.searchUntil = time.Now().Add(searchAgainAfter)
	}
	b := newBatch(goroutines, len(names))
	for _, name := range names {
		m.queues[name].start(ctx, b, r, m.observer)
	}
	b.wait(ctx, r)

	var existing, queues []string
	for _, name := range names {
		if last, _ := m.queues[name].job.result(); last.value.mayHaveWorkers() {
			existing, queues = append(existing, name), append(queues, last.value.queues()...)
		}
	}
	b = newBatch(goroutines, 3)
	m.management.check(ctx, b, r, names)
	m.delays.start(ctx, b, r, queues)
	if r.watched {
		m.workers.start(ctx, b, func(ctx context.Context) (result workersResult) {
			result.byName, result.err = m.observer.Workers(ctx, existing)
			return result
		})
	}
	b.wait(ctx, r)
}

// brokerErr returns an error if no reading can be made now.
func (m *Monitor) brokerErr(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	conn := handle.Link(m.conn)
	err := cmp.Or(context.Cause(conn.Context()), conn.Consume.Err())
	if err == nil {
		return nil
	}
	if m.downSince.IsZero() {
		m.downSince = time.Now()
	}
	return fmt.Errorf("the broker is away: %w", err)
}

func (m *Monitor) discovers() bool { return len(m.cfg.Names) == 0 && m.cfg.More == nil }

// names returns the queues to read, in order, and how many more there are.
func (m *Monitor) names(l *listing) (names []string, leftOut int) {
	names = slices.Clone(m.cfg.Names)
	if m.cfg.More != nil {
		names = append(names, m.cfg.More()...)
	}
	if m.discovers() && l != nil {
		names = l.workQueues(m.cfg.DeadLetterQueues)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), MaxQueues)], max(len(names)-MaxQueues, 0)
}

// track makes m.queues hold exactly these names.
func (m *Monitor) track(names []string) {
	queues := make(map[string]*tracked, len(names))
	for _, name := range names {
		if queues[name] = m.queues[name]; queues[name] == nil {
			queues[name] = newTracked(m.conn, name, m.cfg.DeadLetterQueues[name])
		}
	}
	for name := range m.queues {
		if queues[name] == nil {
			m.observer.Forget(name)
		}
	}
	m.queues = queues
}

// newView adds the last results of all jobs to the histories, and returns what they show.
func (m *Monitor) newView(r round, names []string) View {
	view := View{At: time.Now()}
	if view.Findings, view.Checked, view.ManagementErr = m.management.findings(r); view.ManagementErr != nil && !r.only() {
		m.log.Warn("cannot read the management API", "error", view.ManagementErr)
	}
	delays, _ := m.delays.job.result()
	for _, name := range names {
		t := m.queues[name]
		if !m.downSince.IsZero() {
			t.history = t.history.add(Sample{At: m.downSince})
		}
		view.Queues = append(view.Queues, t.update(view.At, r, delays.value))
	}
	m.downSince = time.Time{}
	if last, _ := m.workers.result(); r.watched && view.At.Sub(last.ended) < maxWorkersAge {
		last.value.addTo(view.Queues)
	}
	if m.cfg.Local != nil {
		addLocalWorkers(view.Queues, m.cfg.Local())
	}

	worst := map[string]severity{}
	for i := range view.Queues {
		q := &view.Queues[i]
		f := m.queues[q.Name].facts(view.At, view.Findings)
		f.delaysErr = delays.value.err
		q.Troubles, worst[q.Name] = findTroubles(q, f)
	}
	slices.SortStableFunc(view.Queues, func(a, b Queue) int { return cmp.Compare(worst[a.Name], worst[b.Name]) })
	return view
}
