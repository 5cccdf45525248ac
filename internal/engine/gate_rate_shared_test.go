package engine

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ratelimit"
)

// sharers are Schedulers on one Limiter, and the times at which they started messages.
type sharers struct {
	*fixture
	limiter *rate.Limiter
	lines   ratelimit.Lines
	members []*member

	startsMu sync.Mutex
	starts   []time.Time
}

type member struct {
	*Scheduler
	epoch *Epoch
	pause pauseGate
}

func (m *member) setPaused(paused bool) {
	m.pause.update(func(s *pauseState) { s.byProgram = paused })
	m.Wake()
}

const queued = 1000

func sharing(t *testing.T, limit rate.Limit, burst int, test func(*sharers)) {
	with(t, setup{}, func(f *fixture) {
		s := &sharers{fixture: f, limiter: rate.NewLimiter(limit, burst)}
		defer func() {
			for _, m := range s.members {
				m.halt(errHalt)
			}
			if n := reflect.ValueOf(&s.lines).Elem().FieldByName("lines").Len(); n > 0 {
				f.Error("the line outlived those who stood in it")
			}
		}()
		test(s)
	})
}

// idle adds a Scheduler with a backlog and no worker.
func (s *sharers) idle(batch int) *member {
	m := new(member)
	m.pause.init()
	m.Scheduler = newScheduler(Config{Options: Options{BatchSize: batch, BatchWait: time.Hour, RateLimit: s.limiter}, RateLines: &s.lines, Log: s.s.cfg.Log}, &m.pause)
	m.fill()
	s.members = append(s.members, m)
	return m
}

// join adds one with a worker that acks.
func (s *sharers) join(batch int) *member {
	m := s.idle(batch)
	m.startWorkers(s.Context(), batched(batch, func(_ context.Context, batch []*envelope.Envelope) error {
		s.note(len(batch))
		for _, e := range batch {
			s.wantErr(e.Ack(), nil)
		}
		return nil
	}))
	time.Sleep(7 * time.Millisecond) // the next is out of step, as on a real clock
	return m
}

func (m *member) fill() {
	m.epoch = m.Begin(Rules{})
	for range queued {
		m.epoch.Push(new(Task), &message{})
	}
}

func (m *member) handled() int {
	synctest.Wait()
	_, waiting := m.Load()
	return queued - waiting
}

func (s *sharers) note(n int) {
	s.startsMu.Lock()
	defer s.startsMu.Unlock()
	for range n {
		s.starts = append(s.starts, time.Now())
	}
}

func (s *sharers) forget() {
	synctest.Wait()
	s.startsMu.Lock()
	defer s.startsMu.Unlock()
	s.starts = nil
}

// peak returns the most that started in any such span.
func (s *sharers) peak(span time.Duration) (most int) {
	synctest.Wait()
	s.startsMu.Lock()
	defer s.startsMu.Unlock()
	from := 0
	for i, at := range s.starts {
		for at.Sub(s.starts[from]) > span {
			from++
		}
		most = max(most, i-from+1)
	}
	return most
}

func TestThoseWhoShareALimiterTakeTurns(t *testing.T) {
	for _, limit := range []rate.Limit{0.1, 1, 50} {
		for _, sizes := range [][2]int{{1, 1}, {1, 5}, {5, 1}} {
			t.Run(fmt.Sprint(limit, sizes), func(t *testing.T) {
				const turns, burst = 20, 5
				sharing(t, limit, burst, func(s *sharers) {
					first, second := s.join(sizes[0]), s.join(sizes[1])
					tokens := turns * (sizes[0] + sizes[1])
					time.Sleep(time.Duration(float64(tokens) / float64(limit) * float64(time.Second)))
					a, b := first.handled(), second.handled()
					if a/sizes[0] < turns-1 || b/sizes[1] < turns-1 || a+b > tokens+burst {
						s.Errorf("they handled %d and %d, want %d turns each", a, b, turns)
					}
				})
			})
		}
	}
}

var interruptions = map[string]struct{ stop, resume func(*member) }{
	"pause":     {func(m *member) { m.setPaused(true) }, func(m *member) { m.setPaused(false) }},
	"reconnect": {func(m *member) { m.epoch.End() }, (*member).fill},
}

func TestNoMoreThanTheBurstStartsAfterAnInterruption(t *testing.T) {
	for name, how := range interruptions {
		for _, limit := range []rate.Limit{rate.Every(time.Hour), 1, 50} {
			t.Run(fmt.Sprint(name, limit), func(t *testing.T) {
				const burst = 5
				sharing(t, 1, burst, func(s *sharers) {
					for range 10 {
						s.join(burst)
					}
					for _, m := range s.members {
						how.stop(m)
					}
					time.Sleep(time.Minute)
					s.limiter.SetLimit(limit)
					s.forget()
					for _, m := range s.members {
						how.resume(m)
					}
					if n := s.peak(0); n != burst {
						s.Errorf("%d started at once, want %d", n, burst)
					}
				})
			})
		}
	}
}

func TestOneThatStopsDoesNotBlockTheLine(t *testing.T) {
	for name, how := range interruptions {
		t.Run(name, func(t *testing.T) {
			sharing(t, 10, 1, func(s *sharers) {
				first, second := s.join(1), s.join(1)
				how.stop(first)
				time.Sleep(time.Second)
				if n := second.handled(); n != 10 {
					s.Errorf("the other handled %d in a second, want 10", n)
				}
			})
		})
	}
}

func TestThoseWhoCloseLeaveNoDebt(t *testing.T) {
	sharing(t, rate.Every(time.Minute), 1, func(s *sharers) {
		for range 40 {
			m := s.join(1)
			time.Sleep(15 * time.Second)
			<-m.beginDrain()
		}
		if n := s.peak(time.Hour); n != 11 {
			s.Errorf("%d were handled in 10 minutes, want 11", n)
		}
	})
}

// poll calls Next with that much patience, and reports whether anything came.
func (m *member) poll(ctx context.Context, patience time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	e, err := m.next(ctx)
	return err == nil && e.Ack() == nil
}

func TestAnImpatientCallerOfNextGetsItsTurns(t *testing.T) {
	sharing(t, 1, 1, func(s *sharers) {
		busy, poller := s.join(1), s.idle(1)
		for began := time.Now(); time.Since(began) < 20*time.Second; {
			poller.poll(s.Context(), 110*time.Millisecond)
		}
		if a, b := busy.handled(), poller.handled(); a < 10 || b < 9 || a+b > 21 {
			s.Errorf("the worker handled %d and the caller %d, want 10 each", a, b)
		}
	})
}

func TestACallerOfNextWhoHasGoneIsPassed(t *testing.T) {
	sharing(t, 10, 1, func(s *sharers) {
		s.limiter.Allow()
		poller := s.idle(1)
		go poller.poll(s.Context(), 50*time.Millisecond)
		synctest.Wait()
		busy := s.join(1)
		time.Sleep(time.Second)
		if a, b := busy.handled(), poller.handled(); a != 10 || b != 0 {
			s.Errorf("the worker handled %d and the caller %d, want 10 and 0", a, b)
		}
	})
}

func TestACallerOfNextWhoComesBackLateHasSavedNothing(t *testing.T) {
	sharing(t, 1, 1, func(s *sharers) {
		poller := s.idle(1)
		for range 2 {
			got := 0
			for poller.poll(s.Context(), time.Millisecond) {
				got++
			}
			if got != 1 {
				s.Errorf("%d came at once, want 1", got)
			}
			time.Sleep(time.Minute)
		}
	})
}
