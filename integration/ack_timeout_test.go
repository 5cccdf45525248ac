package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/prefetch"
)

func TestAStandbyTakesOverInOrderAtAnAckTimeout(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		mq.ChannelTick(t)
		b.cfg.QueueOptions.AckTimeout, b.cfg.Prefetch, b.cfg.Retry.MaxAttempts = 4*time.Second, prefetch.Fixed(10), 1
		b.cfg.Key = func(*envelope.Envelope) string { return "k" }
		var handled journal[string]
		var hung atomic.Bool
		for range 2 {
			w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
				if !hung.Swap(true) {
					<-ctx.Done()
					return ctx.Err()
				}
				handled.add(e.ID)
				return e.Ack()
			})
			b.await(w.Consumer, health.Subscribed)
		}
		ids := mq.Fill(t, b.queue, 1)
		time.Sleep(2 * time.Second) // so that the rest are not overdue with it
		ids = append(ids, mq.Fill(t, b.queue, 19)...)
		if got := handled.wait(t, len(ids)); !slices.Equal(got, ids) {
			t.Errorf("handled %v, want %v", got, ids)
		}
	})
}

func TestAMessageThatAlwaysHangsIsParked(t *testing.T) {
	t.Parallel()
	for _, keyed := range []bool{false, true} {
		t.Run(fmt.Sprint("keyed ", keyed), func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				mq.ChannelTick(t)
				b.cfg.QueueOptions.AckTimeout, b.cfg.Prefetch, b.cfg.Retry.MaxAttempts = 2*time.Second, prefetch.Fixed(10), 1
				if keyed {
					b.cfg.Key = func(*envelope.Envelope) string { return "k" }
				}
				ids := b.fill(12)
				var handled journal[string]
				var hangs atomic.Int32
				b.run(func(ctx context.Context, e *envelope.Envelope) error {
					if e.ID == ids[0] {
						hangs.Add(1)
						<-ctx.Done()
						return ctx.Err()
					}
					if !slices.Contains(handled.all(), e.ID) {
						handled.add(e.ID)
					}
					return e.Ack()
				})
				if got := handled.wait(t, len(ids)-1); keyed && !slices.Equal(got, ids[1:]) {
					t.Errorf("the others were handled in the order %v", got)
				}
				b.holds(b.dlq, 1)
				letter := mq.Take(t, b.dlq, 1)[0]
				if cause := fmt.Sprint(letter.Headers["ackq-error"]); letter.MessageId != ids[0] || !strings.Contains(cause, "it hangs") || hangs.Load() < 3 {
					t.Errorf("%s was parked after %d hangs, with the cause %q", letter.MessageId, hangs.Load(), cause)
				}
			})
		})
	}
}
