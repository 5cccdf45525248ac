package dispatch

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
)

func TestTheRateLimitPacesBatchesByItsBurst(t *testing.T) {
	with(t, Config{BatchSize: 10, Limiter: rate.NewLimiter(2, 4)}, func(f *fixture) {
		for range 10 {
			f.push(&message{})
		}
		began := time.Now()
		var got []int
		for range 3 {
			batch, err := f.d.NextBatch(f.Context())
			f.wantErr(err, nil)
			got = append(got, len(batch), int(time.Since(began).Round(time.Second).Seconds()))
		}
		if !slices.Equal(got, []int{4, 0, 4, 2, 2, 3}) {
			f.Errorf("sizes and seconds were %v", got)
		}
	})
}

// work gives d a backlog of 1,000 and one worker, which acks.
func (f *fixture) work(d *Dispatcher, epoch *Epoch) {
	for range 1000 {
		d.Push(new(Task), epoch, &message{})
	}
	d.StartBatch(f.Context(), 1, func(_ context.Context, batch []*envelope.Envelope) error {
		for _, e := range batch {
			f.wantErr(e.Ack(), nil)
		}
		return nil
	})
	synctest.Wait()
}

func handled(d *Dispatcher) int {
	synctest.Wait()
	_, waiting := d.Load()
	return 1000 - waiting
}

func TestThoseWhoShareALimiterTakeTurns(t *testing.T) {
	for _, limit := range []rate.Limit{0.1, 1, 50} {
		for _, sizes := range [][2]int{{1, 1}, {1, 5}, {5, 1}} {
			t.Run(fmt.Sprint(limit, sizes), func(t *testing.T) {
				const turns, burst = 20, 5
				limiter := rate.NewLimiter(limit, burst)
				with(t, Config{BatchSize: sizes[0], Limiter: limiter}, func(f *fixture) {
					second := New(Config{BatchSize: sizes[1], Limiter: limiter, Log: f.d.cfg.Log})
					defer second.Halt(errHalt)
					f.work(f.d, f.epoch)
					time.Sleep(7 * time.Millisecond) // out of step, as on a real clock
					f.work(second, second.Begin())
					tokens := turns * (sizes[0] + sizes[1])
					time.Sleep(time.Duration(float64(tokens) / float64(limit) * float64(time.Second)))
					a, b := handled(f.d), handled(second)
					if a/sizes[0] < turns-1 || b/sizes[1] < turns-1 || a+b > tokens+burst {
						f.Errorf("they handled %d and %d, want %d turns each", a, b, turns)
					}
				})
			})
		}
	}
}

func TestAWaitForTokensFollowsTheLimit(t *testing.T) {
	for _, c := range []struct {
		from, to    rate.Limit
		least, most int // handled in the next 10 s
	}{
		{rate.Every(time.Hour), 10, 90, 100},
		{0, 10, 90, 100},
		{0, rate.Inf, 995, 995},
		{0, 0, 0, 0},
		{1, 0, 0, 0},
		{1, 0.1, 0, 0},
	} {
		t.Run(fmt.Sprint(c.from, c.to), func(t *testing.T) {
			limiter := rate.NewLimiter(c.from, 5)
			with(t, Config{BatchSize: 5, Limiter: limiter}, func(f *fixture) {
				f.work(f.d, f.epoch) // the burst goes at once, and the next batch waits
				time.Sleep(1100 * time.Millisecond)
				limiter.SetLimit(c.to)
				time.Sleep(10 * time.Second)
				if n := handled(f.d) - 5; n < c.least || n > c.most {
					f.Errorf("%d were handled, want %d to %d", n, c.least, c.most)
				}
			})
		})
	}
}
