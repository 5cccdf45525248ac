package engine

import (
	"context"
	"strconv"
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/share"
)

// An instant is a Delivery that costs nothing.
type instant struct {
	ManualDelivery
	task Task
}

func (*instant) Open(e *envelope.Envelope)         { e.Attempt = 1 }
func (*instant) Settle(envelope.Verdict, int) bool { return false }
func (*instant) Commit(context.Context) error      { return nil }

// BenchmarkScheduler measures the engine's own cost for one acked message, on one goroutine.
func BenchmarkScheduler(b *testing.B) {
	for _, size := range []int{1, 50} {
		b.Run("batch="+strconv.Itoa(size), func(b *testing.B) {
			s := New(nil, Config{Options: Options{BatchSize: size}, Gates: []Gate{NewIsolation(new(share.Turn))}}).Scheduler
			epoch, w := s.Begin(Rules{}), &worker{s: s, handler: handler{size: size, do: func(_ context.Context, tasks []*Task) error {
				for _, t := range tasks {
					_ = t.current.envelope.Ack()
				}
				return nil
			}}}
			s.drain.run = b.Context()
			b.ReportAllocs()
			for range b.N / size {
				for range size {
					d := new(instant)
					epoch.Push(&d.task, d)
				}
				w.next()
				w.handler.finish(w.tasks, w.handler.call(w.tasks))
			}
		})
	}
}
