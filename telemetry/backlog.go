package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/observe"
)

const (
	// backlogTimeout keeps a broker that is down from failing the collection of the other metrics.
	backlogTimeout = 3 * time.Second

	// maxBacklogQueries is how many queues are asked about at once.
	maxBacklogQueries = 8
)

// backlogs reports the work that waits for each queue. It asks the broker at each collection.
// Its labels need no limit, since a queue's series ends with its consumer.
type backlogs struct {
	messages metric.Int64ObservableGauge
	seconds  metric.Float64ObservableGauge

	mu     sync.Mutex
	queues map[*measuredQueue]bool
}

type measuredQueue struct {
	name    string
	measure func(context.Context) (health.Backlog, error)
}

func newBacklogs(meter metric.Meter) *backlogs {
	b := &backlogs{queues: map[*measuredQueue]bool{}}
	var errs [3]error
	b.messages, errs[0] = meter.Int64ObservableGauge("ackq.backlog", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that are ready in the queue, or wait here for a worker."))
	b.seconds, errs[1] = meter.Float64ObservableGauge("ackq.backlog.time", metric.WithUnit("s"),
		metric.WithDescription("Time that this process would need for the backlog: messages times service time, over workers."))
	_, errs[2] = meter.RegisterCallback(b.observe, b.messages, b.seconds)
	if err := errors.Join(errs[:]...); err != nil {
		otel.Handle(err)
	}
	return b
}

func (b *backlogs) start(from observe.Source, measure func(context.Context) (health.Backlog, error)) func() {
	if from.Temporary { // its name may be new each time, and more processes would not help it
		return nil
	}
	q := &measuredQueue{from.Name, measure}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queues[q] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.queues, q)
	}
}

// observe leaves out what is not known. A zero in its place would scale a service down.
func (b *backlogs) observe(ctx context.Context, o metric.Observer) error {
	for name, backlog := range b.measure(ctx) {
		labels := metric.WithAttributes(semconv.MessagingDestinationName(validUTF8(name)))
		o.ObserveInt64(b.messages, int64(backlog.Messages), labels)
		if backlog.Messages == 0 || backlog.ServiceTime > 0 {
			o.ObserveFloat64(b.seconds, backlog.Seconds(), labels)
		}
	}
	return nil
}

// measure returns the backlog of each queue that answers in time. Consumers of one queue count as one.
func (b *backlogs) measure(ctx context.Context) map[string]health.Backlog {
	b.mu.Lock()
	queues := slices.Collect(maps.Keys(b.queues))
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, backlogTimeout)
	defer cancel()

	var mu sync.Mutex
	var queries errgroup.Group
	queries.SetLimit(maxBacklogQueries)
	found := map[string]health.Backlog{}
	for _, q := range queues {
		queries.Go(func() error {
			one, err := q.measure(ctx)
			mu.Lock()
			defer mu.Unlock()
			if other := found[q.name]; err == nil {
				found[q.name] = health.Backlog{
					Messages: max(one.Messages, other.Messages), ServiceTime: max(one.ServiceTime, other.ServiceTime), Workers: one.Workers + other.Workers,
				}
			}
			return err
		})
	}
	if err := queries.Wait(); err != nil {
		otel.Handle(err)
	}
	return found
}
