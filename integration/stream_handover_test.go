package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/stream"
)

// A oneKey is a super stream whose partition 0 has messages of one key. The
// first run of its handler lasts until release is closed.
type oneKey struct {
	*creek
	running atomic.Int32
	runs    journal[string]
	first   chan context.Context
	release chan struct{}
}

func newOneKey(t *testing.T, group string) *oneKey {
	k := &oneKey{creek: newCreek(t, stream.Options{Partitions: 2}), first: make(chan context.Context, 1), release: make(chan struct{})}
	k.append(k.partition(0), 3, 0)
	k.cfg.Group, k.cfg.Workers, k.cfg.Drain = group, 4, time.Hour
	k.cfg.Key = func(*envelope.Envelope) string { return "k" }
	return k
}

func (k *oneKey) runOn(partitions ...int) *stream.Reader {
	k.cfg.Assign = partitions
	r := k.reader()
	go func() {
		_ = r.Run(k.ctx, func(ctx context.Context, e *envelope.Envelope) error {
			if k.running.Add(1) > 1 {
				k.t.Error("two messages of one key ran at once")
			}
			defer k.running.Add(-1)
			if k.runs.add(e.ID); len(k.runs.all()) == 1 {
				k.first <- ctx
				select {
				case <-k.release:
				case <-k.ctx.Done():
				}
			}
			return e.Ack()
		})
	}()
	return r
}

func (k *oneKey) finish() {
	close(k.release)
	k.runs.wait(k.t, 4)
}

func TestStreamKeyOutlastsANewPassOfOneReader(t *testing.T) {
	for name, again := range map[string]func(*oneKey, *stream.Reader){
		"rewind":    func(k *oneKey, r *stream.Reader) { k.must(r.Rewind(k.ctx, stream.First())) },
		"reconnect": func(k *oneKey, _ *stream.Reader) { k.proxy.Cut() },
		"assign": func(k *oneKey, r *stream.Reader) {
			go func() { _ = r.Unassign(k.ctx, 0) }()
			rig.Eventually(k.t, "it is unassigned", func() bool { return len(r.Progress()) == 1 })
			k.must(r.Assign(k.ctx, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			k := newOneKey(t, "")
			r := k.runOn()
			handling := rig.Receive(t, "the first run", k.first)
			again(k, r)
			rig.Receive(t, "its context to end", handling.Done())
			rig.Eventually(t, "the messages are back", func() bool { return r.Status().Waiting == 3 || len(k.runs.all()) > 1 })
			k.finish()
		})
	}
}

func TestUnassignKeepsTheLockWhileAKeyRuns(t *testing.T) {
	for _, to := range []string{"another member", "another member after a rewind", "itself"} {
		t.Run(to, func(t *testing.T) {
			k := newOneKey(t, "g")
			r := k.runOn()
			rig.Receive(t, "the first run", k.first)
			if to == "another member after a rewind" {
				k.must(r.Rewind(k.ctx, stream.First(), 0))
			}
			k.must(r.Unassign(k.ctx, 0))
			if !mq.Exists(t, k.partition(0)+"@g.lock") {
				t.Error("the lock is free while the handler runs")
			}
			if to == "itself" {
				k.must(r.Assign(k.ctx, 0))
			} else {
				next := k.runOn(0)
				rig.Eventually(t, "the next has tried", func() bool { return next.Status().State == health.Standby || len(k.runs.all()) > 1 })
			}
			k.finish()
		})
	}
}

func TestUnassignWithNoGroupWaitsForAKeyThatRuns(t *testing.T) {
	k := newOneKey(t, "")
	r := k.runOn()
	handling := rig.Receive(t, "the first run", k.first)
	ctx, cancel := context.WithCancel(k.ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- r.Unassign(ctx, 0) }()
	rig.Receive(t, "the handler's context to end", handling.Done())
	rig.Eventually(t, "it is unassigned", func() bool { return len(r.Progress()) == 1 })
	cancel()
	if err := rig.Receive(t, "Unassign to return", result); !errors.Is(err, context.Canceled) {
		t.Errorf("while the handler ran, Unassign returned %v", err)
	}
	k.must(r.Assign(k.ctx, 0))
	k.finish()
	k.must(r.Unassign(k.ctx, 0))
	if k.running.Load() != 0 {
		t.Error("a handler outlasted Unassign")
	}
}

func TestLockKeptForAnEnvelopeIsFreed(t *testing.T) {
	for _, by := range []string{"its verdict", "Drain", "Close"} {
		t.Run(by, func(t *testing.T) {
			k := newOneKey(t, "g")
			if by == "Drain" {
				k.cfg.Drain = 200 * time.Millisecond
			}
			r, lock := k.reader(), k.partition(0)+"@g.lock"
			e := k.take(r, 1)[0]
			k.must(r.Unassign(k.ctx, 0))
			if by != "Drain" && !mq.Exists(t, lock) {
				t.Error("the lock is free while the Envelope is in hand")
			}
			switch by {
			case "its verdict":
				_ = e.Ack()
			case "Drain":
				k.logged("still in hand")
			default:
				k.must(r.Close(k.ctx))
			}
			rig.Eventually(t, "the lock is free", func() bool { return !mq.Exists(t, lock) })
		})
	}
}

func TestKeyedMemberLetsTheLastOneStopBeforeItStarts(t *testing.T) {
	k := newOneKey(t, "g")
	k.runOn(0)
	handling := rig.Receive(t, "the first run", k.first)
	k.conn = k.dial(mq.URL(t))
	next := k.reader()
	k.proxy.Refuse(true)
	lost := time.Now()
	k.proxy.Cut()
	rig.Eventually(t, "the lock is free", func() bool { return !mq.Exists(t, k.partition(0)+"@g.lock") })
	k.take(next, 1)
	if waited := time.Since(lost); waited < 500*time.Millisecond {
		t.Errorf("it started %v after the other lost its lock", waited)
	}
	rig.Receive(t, "the old handler's context to end", handling.Done())
	close(k.release)
}
