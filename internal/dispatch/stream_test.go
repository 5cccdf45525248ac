package dispatch

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/ackq/ackq/envelope"
)

func TestEndingOneEpochLeavesTheOthers(t *testing.T) {
	with(t, Config{Key: firstByte, Ordered: true}, func(f *fixture) {
		other := f.d.Begin()
		f.push(&message{body: []byte("a1")})
		f.d.Push(new(Task), other, &message{body: []byte("a2")})
		f.push(&message{body: []byte("a3")})
		f.d.Push(new(Task), other, &message{body: []byte("b1")})
		f.d.End(f.epoch)
		f.wantLoad(0, 2)
		for _, want := range []string{"b1", "a2"} {
			if e := f.next(); string(e.Body) != want || e.Ack() != nil {
				t.Errorf("got %s, want %s", e.Body, want)
			}
		}
		f.wantLoad(0, 0)
	})
}

func TestAMixedBatchEndsWithItsLastEpoch(t *testing.T) {
	with(t, Config{BatchSize: 2}, func(f *fixture) {
		other, contexts := f.d.Begin(), make(chan context.Context, 1)
		f.push(new(message))
		f.d.Push(new(Task), other, new(message))
		f.d.StartBatch(t.Context(), 1, func(ctx context.Context, _ []*envelope.Envelope) error {
			contexts <- ctx
			<-ctx.Done()
			return nil
		})
		ctx := <-contexts
		f.d.End(f.epoch)
		synctest.Wait()
		f.wantErr(ctx.Err(), nil)
		f.d.End(other)
		synctest.Wait()
		f.wantErr(context.Cause(ctx), envelope.ErrStale)
	})
}

func TestAutoModeOnAStreamSettlesOnlyWhatItHandsOut(t *testing.T) {
	with(t, Config{Auto: true, Stream: true}, func(f *fixture) {
		first, second := f.push(new(message)), f.push(new(message))
		f.next()
		f.wantSettled(first, envelope.Acked)
		f.wantDrained(true)
		f.wantSettled(second)
	})
}
