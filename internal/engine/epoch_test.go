package engine

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/ackq/ackq/envelope"
)

func TestEndingOneEpochLeavesTheOthers(t *testing.T) {
	with(t, setup{Key: firstByte, Ordered: true}, func(f *fixture) {
		other := f.s.Begin(f.cfg.rules())
		f.push(&message{body: []byte("a1")})
		other.Push(new(Task), &message{body: []byte("a2")})
		f.push(&message{body: []byte("a3")})
		other.Push(new(Task), &message{body: []byte("b1")})
		f.epoch.End()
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
	with(t, setup{BatchSize: 2}, func(f *fixture) {
		other, contexts := f.s.Begin(f.cfg.rules()), make(chan context.Context, 1)
		f.push(new(message))
		other.Push(new(Task), new(message))
		f.startBatch(1, func(ctx context.Context, _ []*envelope.Envelope) error {
			contexts <- ctx
			<-ctx.Done()
			return nil
		})
		ctx := <-contexts
		f.epoch.End()
		synctest.Wait()
		f.wantErr(ctx.Err(), nil)
		other.End()
		synctest.Wait()
		f.wantErr(context.Cause(ctx), envelope.ErrStale)
	})
}

func TestAutoModeOnAStreamSettlesOnlyWhatItHandsOut(t *testing.T) {
	with(t, setup{Auto: true, Stream: true}, func(f *fixture) {
		first, second := f.push(new(message)), f.push(new(message))
		f.next()
		f.wantSettled(first, envelope.Acked)
		f.wantDrained(true)
		f.wantSettled(second)
	})
}
