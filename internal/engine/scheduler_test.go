package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
)

// await calls Next on another goroutine, and returns once that call waits.
func (f *fixture) await(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := f.s.next(ctx)
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestNextKeepsTheOrder(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		for range 2 { // the second time, from a queue that has run empty
			for i := range byte(3) {
				f.push(&message{body: []byte{i}})
			}
			for i := range byte(3) {
				if got := f.next().Body[0]; got != i {
					f.Errorf("message %d came in place %d", got, i)
				}
			}
		}
	})
}

func TestNextsContextBoundsOnlyTheWait(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		m := f.push(new(message))
		e, err := f.s.next(ctx)
		f.wantErr(err, nil)
		f.wantErr(<-f.await(ctx), context.DeadlineExceeded)
		f.wantErr(e.Ack(), nil)
		f.wantSettled(m, envelope.Acked)

		f.push(new(message))
		f.wantErr(<-f.await(ctx), context.DeadlineExceeded)
		f.wantLoad(0, 1)
	})
}

func TestACallerThatGivesUpLeavesItsMessageToAnother(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		for range 200 {
			ctx, cancel := context.WithCancel(f.Context())
			leaving, staying := f.await(ctx), f.await(f.Context())
			cancel()
			f.push(new(message))
			f.wantErr(<-leaving, context.Canceled)
			f.wantErr(<-staying, nil)
		}
	})
}

func TestEndMakesAnEpochStale(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		_, acked := f.pull(new(message))
		f.wantErr(acked.Ack(), nil)
		held, e := f.pull(new(message))
		f.push(new(message))
		old := f.epoch
		old.End()
		f.push(new(message)) // it was in transit
		f.wantLoad(0, 0)

		f.epoch = f.s.Begin(f.cfg.rules())
		again, current := f.pull(new(message))
		f.push(new(message))
		old.End()
		for _, give := range failures {
			f.wantErr(give(e), envelope.ErrStale)
		}
		f.wantErr(e.Ack(), envelope.ErrStale)
		f.wantErr(e.Commit(f.Context()), envelope.ErrStale)
		f.wantErr(acked.Ack(), envelope.ErrFinalized)
		f.wantSettled(held)
		f.wantLoad(1, 1)

		f.wantErr(current.Ack(), nil)
		f.wantSettled(again, envelope.Acked)
	})
}

func TestDrainFinishesWhatHasStartedAndNoMore(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		_, pulled := f.pull(new(message))
		running, waiting := f.push(new(message)), f.push(new(message))
		f.start(1, func(_ context.Context, e *envelope.Envelope) error {
			time.Sleep(time.Second)
			return e.Ack()
		})
		f.wantDrained(false)
		f.wantErr(<-f.await(f.Context()), errStopped)

		time.Sleep(time.Hour)
		f.wantSettled(running, envelope.Acked)
		f.wantSettled(waiting)
		f.wantDrained(false)
		f.wantErr(pulled.Ack(), nil)
		f.wantDrained(true)
	})
}

func TestDrainWakesWhoeverWaits(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		first, second := f.await(f.Context()), f.await(f.Context())
		f.wantDrained(true)
		f.wantErr(<-first, errStopped)
		f.wantErr(<-second, errStopped)
	})
}

func TestDrainSparesOnlyALastAttempt(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		early, e1 := f.pull(new(message))
		last, e2 := f.pull(&message{attempt: 5})
		condemned, e3 := f.pull(&message{attempt: 5})
		f.s.beginDrain()
		f.wantErr(e1.Retry(errBoom), nil)
		f.wantErr(e2.Retry(errBoom), nil)
		f.wantErr(e3.DeadLetter(errBoom), nil)
		f.wantSettled(early, envelope.Retried)
		f.wantSettled(last, envelope.Requeued)
		f.wantSettled(condemned, envelope.DeadLettered)
	})
}

func TestAfterHaltOnlyAckCounts(t *testing.T) {
	for _, give := range failures {
		with(t, setup{}, func(f *fixture) {
			done, e1 := f.pull(new(message))
			failed, e2 := f.pull(new(message))
			f.push(new(message))
			if unfinished, dropped := f.s.halt(errHalt); unfinished != 2 || dropped != 0 {
				f.Errorf("halt reports %d unfinished and %d dropped, want 2 and 0", unfinished, dropped)
			}
			f.wantLoad(2, 1)
			f.wantErr(e1.Ack(), nil)
			f.wantDrained(false)
			f.wantErr(give(e2), envelope.ErrStale)
			f.wantDrained(true)
			f.wantSettled(done, envelope.Acked)
			f.wantSettled(failed)
		})
	}
}

func TestAutoModeDrainsWhatIsWaiting(t *testing.T) {
	with(t, setup{Auto: true}, func(f *fixture) {
		f.push(new(message))
		f.push(new(message))
		for range 2 {
			f.wantDrained(false)
			f.next() // it needs no verdict
		}
		f.wantDrained(false) // more may be on their way
		f.epoch.Seal()
		f.wantDrained(true)
		f.wantErr(<-f.await(f.Context()), errStopped)
	})
}

func TestAutoModeStopsAtHalt(t *testing.T) {
	with(t, setup{Auto: true}, func(f *fixture) {
		f.push(new(message))
		if _, dropped := f.s.halt(errHalt); dropped != 1 {
			f.Errorf("Halt reports %d waiting, want 1", dropped)
		}
		f.wantErr(<-f.await(f.Context()), errStopped)
	})
}

func TestWaterMarks(t *testing.T) {
	for name, tc := range map[string]struct{ size, high, low int }{
		"by count": {1, 1000, 250},
		"by bytes": {1 << 20, 16, 4},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, setup{Auto: true}, func(f *fixture) {
				m, n := &message{body: make([]byte, tc.size), source: f.cfg}, 0
				for range 2 {
					for n < tc.high {
						n++
						if full := f.epoch.Push(new(Task), m); full != (n == tc.high) {
							f.Fatalf("rising to %d, full is %v", n, full)
						}
					}
					for n > tc.low {
						n--
						f.next()
						if full, room := f.s.Full(), chans.IsClosed(f.s.Room()); full != (n > tc.low) || room == full {
							f.Fatalf("falling to %d, full is %v and room is %v", n, full, room)
						}
					}
				}
			})
		})
	}
}
