package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
)

// The job keeps the only worker until the drain, so only a requeue can take the other message to another consumer.
func TestAMessageThatWaitsLongForThePoolGoesBack(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		jobs, shared := newBed(t, "quorum"), pool.New(1)
		jobs.cfg.Pool, b.cfg.Pool, b.cfg.Prefetch, b.cfg.QueueOptions.AckTimeout = shared, shared, prefetch.Fixed(1), 15*time.Second
		started := make(chan struct{})
		job := jobs.run(func(_ context.Context, e *envelope.Envelope) error { close(started); <-e.Draining(); return e.Ack() })
		jobs.fill(1)
		rig.Receive(t, "the job", started)

		waiting := b.run(func(_ context.Context, e *envelope.Envelope) error { t.Error("it ran with no worker"); return e.Ack() })
		b.fill(1)
		b.waitsFor(waiting.Consumer, "pool")
		b.cfg.Pool = nil
		e := b.next(b.consumer())
		if s := waiting.Status(); !e.Redelivered || e.Attempt != 1 || s.LastErr != nil {
			t.Errorf("attempt %d came, redelivered %v, after %v", e.Attempt, e.Redelivered, s.LastErr)
		}
		b.must(e.Commit(b.ctx))
		b.must(waiting.stop(t))
		b.must(job.stop(t))
	})
}

func TestALongJobDrawsAWarningAndShowsInTheBacklog(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.QueueOptions.AckTimeout = 3 * time.Second
	w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
		select {
		case <-e.Draining():
		case <-ctx.Done(): // the timeout has run out
		}
		return e.Requeue()
	})
	b.fill(11)
	b.logged("raise QueueOptions.AckTimeout")
	rig.Eventually(t, "the other messages wait for over a second each", func() bool {
		backlog, err := w.Backlog(b.ctx)
		return err == nil && backlog.Messages > 5 && backlog.Seconds() > float64(backlog.Messages)
	})
	_ = w.stop(t) // the timeout may interrupt the drain
}
