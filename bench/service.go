package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

const (
	poolSize    = 16
	poolHandler = 10 * time.Millisecond
	poolBacklog = 100_000
	poolSpan    = 10 * time.Second
	manyQueues  = 200
)

func newService(cfg service.Config) *service.Service {
	cfg.URLs, cfg.Environ, cfg.NoSignals = []string{*brokerURL}, []string{}, true
	cfg.Dialer.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return must(service.New(ctx, cfg))
}

// startService returns once all of svc's queues are subscribed. stop drains it.
func startService(svc *service.Service) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() { check(svc.Run(running)); close(done) }()
	for slices.ContainsFunc(svc.Statuses(), func(s health.Status) bool { return !s.Ready() }) {
		time.Sleep(10 * time.Millisecond)
	}
	return func() { cancel(); <-done }
}

// A poolMeter counts the handlers of one service, as they see it.
type poolMeter struct {
	running, most, busy atomic.Int64
}

// handler sleeps, and counts its messages in handled.
func (m *poolMeter) handler(handled *atomic.Int64) envelope.Handler {
	return func(_ context.Context, e *envelope.Envelope) error {
		began, n := time.Now(), m.running.Add(1)
		for most := m.most.Load(); n > most && !m.most.CompareAndSwap(most, n); {
			most = m.most.Load()
		}
		time.Sleep(poolHandler)
		handled.Add(1)
		m.busy.Add(int64(time.Since(began)))
		m.running.Add(-1)
		return e.Ack()
	}
}

// busyDuring returns for what percentage of f's time the pool's workers were in a handler.
func (m *poolMeter) busyDuring(f func()) float64 {
	began, before := time.Now(), m.busy.Load()
	f()
	return 100 * float64(m.busy.Load()-before) / float64(poolSize*time.Since(began))
}

func pooled(q *queue, weight int) consumer.Config {
	cfg := q.config()
	cfg.Workers, cfg.Weight = 0, weight
	return cfg
}

// benchPool measures how a service shares its workers among queues.
func benchPool(kind string) {
	heavy, light, quiet := newQueue(kind), newQueue(kind), newQueue(kind)
	defer heavy.remove()
	defer light.remove()
	defer quiet.remove()
	var meter poolMeter
	var ratio, busy, heavyWindow, lightWindow, median, p99, quietBusy series
	for range *rounds {
		heavy.fill(poolBacklog, bodySize)
		light.fill(poolBacklog/5, bodySize)
		var heavyDone, lightDone atomic.Int64
		svc := newService(service.Config{Workers: poolSize})
		svc.Handle(pooled(heavy, 3), meter.handler(&heavyDone))
		svc.Handle(pooled(light, 1), meter.handler(&lightDone))
		stop := startService(svc)
		busy = append(busy, meter.busyDuring(func() { time.Sleep(poolSpan) }))
		ratio = append(ratio, float64(heavyDone.Load())/float64(lightDone.Load()))
		heavyWindow, lightWindow = append(heavyWindow, float64(svc.Statuses()[0].Window)), append(lightWindow, float64(svc.Statuses()[1].Window))
		stop()

		heavy.fill(poolBacklog+20_000, bodySize) // so that it stays above poolBacklog
		waits, busyBeside := quietWaits(heavy, quiet, &meter)
		median, p99, quietBusy = append(median, waits.median()), append(p99, waits[len(waits)*99/100]), append(quietBusy, busyBeside)
	}
	report("messages of weight 3 for each of weight 1", ratio, "2.7 to 3.3")
	report("percent of the pool busy", busy, "at least 90")
	fmt.Printf("  windows: %s and %s\n", heavyWindow.format("%.0f"), lightWindow.format("%.0f"))
	fmt.Printf("  quiet queue, ms from Publish to the handler, median: %s\n", median.format("%.2f"))
	report("the same, 99th percentile", p99, "at most 100")
	report("percent of the pool busy meanwhile", quietBusy, "at least 90")
	fmt.Printf("  most handlers at once: %d, target %d\n", meter.most.Load(), poolSize)

	inPool := func(cfg *consumer.Config) { cfg.Pool = pool.New(workers) }
	r := compare(heavy, []client{{"pooled", 1, timeConsume(viaAckq(inPool))}, {"own workers", 1, timeConsume(viaAckq(nil))}}, func(n int) { heavy.fill(n, bodySize) })
	report("rate with an empty handler, pooled over own workers", r["pooled"].rate.dividedBy(r["own workers"].rate), ">= 0.85")
}

// quietWaits returns the sorted times, in ms, from Publish to the handler of a queue that gets 50 messages a second.
func quietWaits(heavy, quiet *queue, meter *poolMeter) (waits series, busy float64) {
	const every = 20 * time.Millisecond
	var handled atomic.Int64
	var mu sync.Mutex
	var arrivals sync.WaitGroup
	began, work := time.Now(), meter.handler(&handled)
	svc := newService(service.Config{Workers: poolSize})
	svc.Handle(pooled(heavy, 3), work)
	svc.Handle(pooled(quiet, 1), func(ctx context.Context, e *envelope.Envelope) error {
		defer arrivals.Done()
		sent, _ := e.HeaderInt("sent")
		mu.Lock()
		waits = append(waits, float64(time.Since(began)-time.Duration(sent))/float64(time.Millisecond))
		mu.Unlock()
		return work(ctx, e)
	})
	pub := must(svc.Publisher(ctx, publisher.Config{}))
	defer startService(svc)()
	busy = meter.busyDuring(func() {
		tick := time.NewTicker(every)
		defer tick.Stop()
		for range poolSpan / every {
			<-tick.C
			arrivals.Add(1)
			must(pub.Send(ctx, quiet.name, envelope.Message{Headers: map[string]any{"sent": int64(time.Since(began))}}))
		}
		arrivals.Wait()
	})
	slices.Sort(waits)
	return waits, busy
}

// benchQueues measures the start, the idle cost and the drain of a service with many queues.
func benchQueues(kind string) {
	conn, prefix := must(broker.Dial(ctx, *brokerURL)), "ackq-bench-"+uuid.NewString()[:8]
	defer conn.Close()
	names := make([]string, manyQueues)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "-", i)
	}
	defer func() {
		var deletes errgroup.Group
		deletes.SetLimit(8)
		for _, name := range names {
			deletes.Go(func() error { return conn.DeleteQueue(ctx, name, broker.DeleteQueueOptions{Force: true}) })
		}
		check(deletes.Wait())
	}()
	var meter poolMeter
	var handled atomic.Int64
	start := func() (*service.Service, func()) {
		svc := newService(service.Config{Workers: poolSize})
		for _, name := range names {
			svc.Handle(consumer.Config{Queue: name, QueueOptions: broker.QueueOptions{Type: broker.QueueType(kind)}}, meter.handler(&handled))
		}
		return svc, startService(svc)
	}
	seconds := func(f func()) float64 {
		began := time.Now()
		f()
		return time.Since(began).Seconds()
	}
	cpuOver := func(span time.Duration) float64 {
		from := currentUsage()
		time.Sleep(span)
		to := currentUsage()
		return 100 * float64(to.cpu-from.cpu) / float64(to.at.Sub(from.at))
	}

	var svc *service.Service
	var stop func()
	fmt.Printf("  seconds to declare and start %d new queues: %.1f\n", manyQueues, seconds(func() { _, stop = start() }))
	stop()
	var starts, firstCPU, laterCPU, goroutines, busy, drains series
	for range *rounds {
		starts = append(starts, seconds(func() { svc, stop = start() }))
		time.Sleep(time.Second)
		firstCPU, laterCPU = append(firstCPU, cpuOver(30*time.Second)), append(laterCPU, cpuOver(60*time.Second))
		goroutines = append(goroutines, float64(runtime.NumGoroutine()))

		pub := must(svc.Publisher(ctx, publisher.Config{}))
		for i := range 100 * manyQueues {
			must(pub.Send(ctx, names[i%manyQueues], envelope.Message{}))
		}
		check(pub.Flush(ctx))
		busy = append(busy, meter.busyDuring(func() { time.Sleep(2 * time.Second) }))
		drains = append(drains, seconds(stop))
		for _, name := range names {
			(&queue{name: name, kind: kind, conn: conn}).purge()
		}
	}
	report("seconds to start, once declared", starts, "under 10")
	report("percent of a core when idle, in the first 30 s", firstCPU, "under 1")
	report("the same, in the next 60 s", laterCPU, "under 1")
	fmt.Printf("  goroutines when idle: %s\n", goroutines.format("%.0f"))
	report("percent of the pool busy, with a backlog in every queue", busy, "at least 90")
	report("seconds to drain from there", drains, "under 25")
	fmt.Printf("  most handlers at once: %d, target %d\n", meter.most.Load(), poolSize)
}
