package integration_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

// longDrain outlasts every wait of a test.
const longDrain = 10 * rig.Timeout

// drainWith starts a replica on one long job, and returns once sig has begun its drain.
func (d *deployment) drainWith(sig syscall.Signal, kind string) *replica {
	d.t.Helper()
	d.send(d.queue, kind, "job")
	r := d.start().awaitReadiness(http.StatusOK)
	d.awaitEvent("start", "job")
	r.signal(sig)
	return r.awaitReadiness(http.StatusServiceUnavailable)
}

func TestServiceDrainsOnASignal(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGINT": syscall.SIGINT} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, 2, longDrain)
			r := d.drainWith(sig, jobHeeds)
			rig.Eventually(t, "the idle queue has closed", func() bool { return mq.Consumers(t, d.spec.Queues[1]) == 0 })
			d.send(d.queue, "", "late")
			if live, ready := r.probe("/livez"), r.probe("/readyz"); live != http.StatusOK || ready != http.StatusServiceUnavailable {
				t.Errorf("during the drain /livez is %d and /readyz is %d", live, ready)
			}
			d.finishJobs()
			r.exitsWith(0)
			if acked := d.events("acked"); len(acked) != 1 || acked[0].ID != "job" {
				t.Errorf("it has acked %+v", acked)
			}
			d.checkLeft(d.queue, 1, 0)
		})
	}
}

func TestServiceStopsAtASecondSignalAndLosesNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{jobHeeds, jobDeaf} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, 1, longDrain)
			r := d.drainWith(syscall.SIGTERM, kind)
			r.signal(syscall.SIGINT)
			if r.exitsWith(1); !strings.Contains(r.log(), "service: stopped at once by a second signal") {
				t.Error("Run's error does not name the second signal")
			}
			d.finishJobs()
			r = d.start()
			d.awaitEvent("acked", "job")
			r.signal(syscall.SIGTERM)
			r.exitsWith(0)
			d.checkNoAttemptSpent()
			d.checkLeft(d.queue, 0, 0)
		})
	}
}

func TestServiceAnswersProbesUntilTheBrokerComesUp(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, 1, longDrain)
	d.send(d.queue, "", "job")
	d.proxy.Refuse(true)
	r := d.start()
	rig.Eventually(t, "it has dialled twice", func() bool { return d.proxy.Refused() >= 2 })
	if live, ready := r.probe("/livez"), r.probe("/readyz"); live != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("with no broker /livez is %d and /readyz is %d", live, ready)
	}
	d.proxy.Refuse(false)
	r.awaitReadiness(http.StatusOK)
	d.awaitEvent("acked", "job")
	r.signal(syscall.SIGTERM)
	r.exitsWith(0)
}

func TestServiceDeliversWhatAHandlerSentLast(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, 1, longDrain)
	d.spec.Out = mq.Queue(t)
	mq.Declare(t, d.spec.Out, "quorum", nil)
	r := d.drainWith(syscall.SIGTERM, jobSends)
	cut := d.proxy.CutOn(60, 40) // basic.publish: the message arrives only if the service waits to send it again
	d.finishJobs()
	rig.Receive(t, "the publish to be cut", cut)
	r.exitsWith(0)
	if got := mq.Take(t, d.spec.Out, 1)[0]; got.MessageId != "job" {
		t.Errorf("got %q", got.MessageId)
	}
}

// service returns one in this process.
func (b *bed) service(workers int) *service.Service {
	b.t.Helper()
	svc, err := service.New(b.ctx, service.Config{
		URLs: []string{b.url}, Workers: workers, Drain: longDrain, NoSignals: true, Environ: []string{},
		Dialer: broker.Dialer{Logger: b.logs.Logger()},
	})
	b.must(err)
	b.t.Cleanup(func() { _ = svc.Close() })
	return svc
}

func runService(ctx context.Context, svc *service.Service) <-chan error {
	result := make(chan error, 1)
	go func() { result <- svc.Run(ctx) }()
	return result
}

// The stream's handler writes to the outbox, whose relay feeds the queue.
func TestServiceRunsQueuesAStreamAndARelayOnOnePool(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		const n, workers = 40, 2
		c, batches := newCreekOn(newBed(t, "stream"), stream.Options{}), newBed(t, "quorum")
		c.fill(n)
		var relayed, batched rig.Ledger
		batched.Sent(batches.fill(n)...)
		var running atomic.Int32
		work := func() (done func()) {
			if now := running.Add(1); now > workers {
				t.Errorf("%d handlers run on %d workers", now, workers)
			}
			time.Sleep(3 * time.Millisecond)
			return func() { running.Add(-1) }
		}

		svc := v.service(workers)
		svc.Handle(v.cfg, func(ctx context.Context, e *envelope.Envelope) error {
			defer work()()
			return acker(&relayed)(ctx, e)
		})
		svc.HandleBatch(consumer.Config{Queue: batches.queue, BatchSize: 4, Weight: 3}, func(ctx context.Context, batch []*envelope.Envelope) (err error) {
			defer work()()
			for _, e := range batch {
				err = errors.Join(err, acker(&batched)(ctx, e))
			}
			return err
		})
		enqueue := v.store.Wrap(transact.Inbox{Name: "stream"}, v.effect(ackInTx))
		svc.HandleStream(c.cfg, func(ctx context.Context, e *envelope.Envelope) error {
			defer work()()
			return enqueue(ctx, e)
		})
		svc.Go("relay", func(ctx context.Context) error { return v.store.Relay(ctx, svc.Conn(), transact.RelayConfig{}) })

		ctx, stop := context.WithCancel(v.ctx)
		defer stop()
		result := runService(ctx, svc)
		batched.Wait(t)
		rig.Eventually(t, "all of the stream has reached the queue's handler", func() bool { return relayed.Distinct() == n })
		stop()
		v.must(rig.Receive(t, "Run to return", result))
		c.storedIs(n - 1)
		if left := v.rows("ackq_outbox"); left > 0 {
			t.Errorf("%d rows are left in the outbox", left)
		}
		v.left(0, 0)
		batches.left(0, 0)
	})
}

func TestServiceDrainsTheOthersWhenAPartFails(t *testing.T) {
	t.Parallel()
	// Each adds a part that fails with errBoom once begun is closed, and returns its name in Run's error.
	for name, add := range map[string]func(*testing.T, *service.Service, <-chan struct{}) string{
		"job": func(_ *testing.T, svc *service.Service, begun <-chan struct{}) string {
			svc.Go("report", func(context.Context) error { <-begun; return errBoom })
			return `job "report"`
		},
		"gap": func(t *testing.T, svc *service.Service, begun <-chan struct{}) string {
			c := newCreekOn(newBed(t, "stream"), shortLived)
			c.fill(3)
			r := c.reader()
			c.expect(r, 0, 1)
			c.must(r.Close(c.ctx))
			c.overflow(10)
			c.cfg.OnGap = func(*stream.GapError) error { <-begun; return errBoom }
			svc.HandleStream(c.cfg, func(_ context.Context, e *envelope.Envelope) error {
				t.Errorf("offset %d was handled after the gap", e.Offset)
				return e.Ack()
			})
			return `stream "` + c.queue + `"`
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			b.fill(2)
			svc, begun := b.service(2), make(chan struct{})
			b.cfg.Workers = 1
			svc.Handle(b.cfg, func(ctx context.Context, e *envelope.Envelope) error {
				close(begun)
				<-e.Draining()
				return e.Commit(ctx)
			})
			var jobStopped atomic.Bool
			svc.Go("healthy", func(ctx context.Context) error {
				<-ctx.Done()
				jobStopped.Store(true)
				return ctx.Err()
			})
			part := add(t, svc, begun)
			err := rig.Receive(t, "Run to return", runService(b.ctx, svc))
			if !errors.Is(err, errBoom) || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") || !jobStopped.Load() {
				t.Errorf("Run returned %v; the other job has stopped: %v", err, jobStopped.Load())
			}
			b.left(1, 0)
		})
	}
}
