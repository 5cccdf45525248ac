package stream_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

// This is what "ackq offsets set" does, and any other tool that moves a group.
func TestARefusedMoveLeavesTheGroupAlone(t *testing.T) {
	for _, assign := range [][]int{nil, {1}} {
		onFleet(t, 2, func(t *testing.T, f *fleet) {
			f.publishToAll(1)
			var runs atomic.Int64
			worker := f.run(func(_ context.Context, e *envelope.Envelope) error {
				runs.Add(1)
				return e.RetryAfter(time.Hour, errors.New("not yet"))
			})
			time.Sleep(time.Second)
			f.cfg.Assign = assign
			tool := f.newMember()
			for range 2 {
				if err := tool.Rewind(t.Context(), stream.End()); !errors.Is(err, stream.ErrStandby) {
					t.Errorf("with Assign %v, Rewind returned %v", assign, err)
				}
				time.Sleep(5 * time.Second)
			}
			if len(worker.reading()) != 2 {
				t.Errorf("with Assign %v, the worker is left with %v", assign, worker.reading())
			}
			tool.stop()
			if time.Sleep(5 * time.Second); runs.Load() != 2 {
				t.Errorf("with Assign %v, 2 messages ran %d times", assign, runs.Load())
			}
		})
	}
}

func TestAReaderThatHasMovedTakesItsShareOnceItReads(t *testing.T) {
	for name, read := range map[string]func(context.Context, *member){
		"Run": func(ctx context.Context, m *member) {
			_ = m.Run(ctx, func(context.Context, *envelope.Envelope) error { return nil })
		},
		"RunBatch": func(ctx context.Context, m *member) {
			_ = m.RunBatch(ctx, func(context.Context, []*envelope.Envelope) error { return nil })
		},
		"Next":      func(ctx context.Context, m *member) { _, _ = m.Next(ctx) },
		"NextBatch": func(ctx context.Context, m *member) { _, _ = m.NextBatch(ctx) },
		"All": func(ctx context.Context, m *member) {
			for range m.All(ctx) {
			}
		},
	} {
		onFleet(t, 2, func(t *testing.T, f *fleet) {
			first := f.run(f.ack)
			f.wantEven("a start", first)
			second := f.newMember()
			_ = second.Rewind(t.Context(), stream.First())
			go read(t.Context(), second)
			f.wantEven(name, first, second)
		})
	}
}

func TestAMoveThatMeetsAHandoverMovesNothing(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.publish(0, "", "", "")
		first := f.run(f.ack)
		f.wantAllHandled(0)
		f.takeOver(f.ack) // while Rewind looks for the end of partition 1, which is empty
		first.Pause()
		if err := first.Seek(t.Context(), time.Now().Add(-time.Hour)); !errors.Is(err, stream.ErrStandby) {
			t.Fatalf("Seek returned %v", err)
		}
		first.Resume()
		f.wantAllHandled(0)
	})
}
