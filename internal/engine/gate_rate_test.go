package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

func TestTheRateLimitPacesBatchesByItsBurst(t *testing.T) {
	with(t, setup{BatchSize: 10, Limiter: rate.NewLimiter(2, 4)}, func(f *fixture) {
		for range 10 {
			f.push(&message{})
		}
		began := time.Now()
		var got []int
		for range 3 {
			batch, err := f.s.nextBatch(f.Context())
			f.wantErr(err, nil)
			got = append(got, len(batch), int(time.Since(began).Round(time.Second).Seconds()))
		}
		if !slices.Equal(got, []int{4, 0, 4, 2, 2, 3}) {
			f.Errorf("sizes and seconds were %v", got)
		}
	})
}

func TestAWaitForTokensFollowsTheLimit(t *testing.T) {
	for _, c := range []struct {
		from, to    rate.Limit
		least, most int // handled in the next 10 s
	}{
		{rate.Every(time.Hour), 10, 95, 100},
		{0, 10, 95, 100},
		{0, rate.Inf, 995, 995},
		{0, 0, 0, 0},
		{1, 0, 0, 0},
		{1, -1, 0, 0},
		{1, 0.1, 0, 0},
	} {
		t.Run(fmt.Sprint(c.from, c.to), func(t *testing.T) {
			sharing(t, c.from, 5, func(s *sharers) {
				w := s.join(5) // the burst goes at once, and the next batch waits
				time.Sleep(1100 * time.Millisecond)
				s.limiter.SetLimit(c.to)
				time.Sleep(10 * time.Second)
				if n := w.handled() - 5; n < c.least || n > c.most {
					s.Errorf("%d were handled, want %d to %d", n, c.least, c.most)
				}
			})
		})
	}
}

func TestARaisedLimitIsNoticedInHalfASecondAndKept(t *testing.T) {
	sharing(t, 0, 1, func(s *sharers) {
		for range 10 {
			s.join(1)
		}
		s.forget()
		s.limiter.SetLimit(20)
		time.Sleep(500 * time.Millisecond)
		if s.peak(time.Hour) == 0 {
			s.Error("nothing has started")
		}
		time.Sleep(2 * time.Second)
		// One turn is reserved while the bucket fills, as with Limiter.Wait.
		if n := s.peak(100 * time.Millisecond); n > 4 {
			s.Errorf("%d started in 100 ms", n)
		}
	})
}

func TestARaisedLimitCountsFromWhenItWasSet(t *testing.T) {
	with(t, setup{Limiter: rate.NewLimiter(0, 1)}, func(f *fixture) {
		f.pull(&message{})
		time.AfterFunc(400*time.Millisecond, func() { f.s.cfg.RateLimit.SetLimit(1) })
		began := time.Now()
		f.pull(&message{})
		if took := time.Since(began).Round(time.Millisecond); took != 1400*time.Millisecond {
			f.Errorf("the next came after %v, want 1.4s", took)
		}
	})
}

func TestALoweredBurstAppliesToWhatWaits(t *testing.T) {
	for burst, want := range []int{0, 60} {
		sharing(t, 1, 10, func(s *sharers) {
			for range 3 {
				s.join(10)
			}
			s.forget()
			s.limiter.SetBurst(burst)
			time.Sleep(time.Minute)
			if once, all := s.peak(0), s.peak(time.Hour); once != burst || all < want-1 || all > want+1 {
				s.Errorf("with a burst of %d, %d started at once and %d in a minute", burst, once, all)
			}
		})
	}
}

func TestABatchThatGrowsAsItWaitsIsPaidFor(t *testing.T) {
	with(t, setup{BatchSize: 10, Limiter: rate.NewLimiter(1, 10)}, func(f *fixture) {
		f.s.cfg.RateLimit.AllowN(time.Now(), 10)
		f.push(&message{})
		time.AfterFunc(time.Second/4, func() {
			for range 4 {
				f.push(&message{})
			}
		})
		began := time.Now()
		batch, err := f.s.nextBatch(f.Context())
		f.wantErr(err, nil)
		if took := time.Since(began).Round(time.Millisecond); len(batch) != 5 || took != 5*time.Second {
			f.Errorf("%d came after %v", len(batch), took)
		}
	})
}

func TestOtherUsersOfALimiterDoNotStarveAConsumer(t *testing.T) {
	sharing(t, rate.Every(time.Hour), 1, func(s *sharers) {
		w := s.join(1)
		s.limiter.SetLimit(1)
		for range 3 {
			go func() {
				for s.limiter.Wait(s.Context()) == nil {
					s.note(1)
				}
			}()
		}
		time.Sleep(100 * time.Second)
		if n, all := w.handled(), s.peak(time.Hour); n < 24 || all > 101 {
			s.Errorf("it handled %d of %d, want a quarter of 100", n, all)
		}
	})
}
