package main

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
)

// A workload is a handler time and a network round-trip time.
type workload struct{ handlerTime, roundTrip time.Duration }

// A stage is a time spent in one workload.
type stage struct {
	workload
	length time.Duration
}

const (
	// The adaptive window is measured in the second before this deadline.
	deadline = 3 * time.Second
	sample   = time.Second

	ceiling = 200_000 // messages a second that a backlog must be able to feed
)

var fixedWindows = []int{2000, 300, 64, 16}

func benchWindow(kind string) {
	q := newQueue(kind)
	defer q.remove()
	for text := range strings.SplitSeq(*handlers, ",") {
		handlerTime := must(time.ParseDuration(text))
		for _, roundTrip := range []time.Duration{0, 20 * time.Millisecond} {
			c, before := workload{handlerTime, roundTrip}, workload{50 * time.Millisecond, 0}
			if c == before {
				before = workload{time.Millisecond, 0} // so that it has to shrink
			}
			best := bestFixed(q, c)
			var fixed, started, changed series
			var window int
			for range max(*rounds/2, 1) {
				// Measure at the same point of the run, because a classic queue slows when it reaches the
				// messages on disk.
				rate, _ := rateAfter(q, prefetch.Fixed(best), stage{c, deadline - sample})
				fixed = append(fixed, rate)
				rate, _ = rateAfter(q, prefetch.Policy{}, stage{c, deadline - sample})
				started = append(started, rate)
				rate, window = rateAfter(q, prefetch.Policy{}, stage{before, sample + sample/4}, stage{c, deadline - sample})
				changed = append(changed, rate)
			}
			fmt.Printf("  handler %4v, trip %4v: best fixed %4d, %6.0f msg/s; adaptive %4d; after a start %s, after a change %s, target >= 0.9\n",
				handlerTime, roundTrip, best, fixed.median(), window, started.dividedBy(fixed).format("%.2f"), changed.dividedBy(fixed).format("%.2f"))
		}
	}
}

// bestFixed tries smaller windows for as long as they keep up. The winner is
// measured again afterwards, since the best of noisy figures is too high.
func bestFixed(q *queue, c workload) (best int) {
	top := 0.0
	for _, n := range fixedWindows {
		rate, _ := rateAfter(q, prefetch.Fixed(n), stage{c, sample / 3})
		if rate > top {
			best, top = n, rate
		} else if rate < 0.8*top {
			break
		}
	}
	return best
}

// rateAfter takes a consumer through the stages, and then measures it.
func rateAfter(q *queue, policy prefetch.Policy, stages ...stage) (rate float64, window int) {
	last := stages[len(stages)-1]
	q.fill(16_000+int(min(ceiling, workers/max(last.handlerTime.Seconds(), 1e-9))*(last.length+sample).Seconds()), bodySize)
	through := must(url.Parse(*brokerURL))
	p := must(proxy.New(through.Host))
	defer p.Close()
	through.Host = p.Addr()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var handlerTime, handled atomic.Int64
	enter := func(c workload) {
		handlerTime.Store(int64(c.handlerTime))
		p.SetDelay(c.roundTrip / 2)
	}
	enter(stages[0].workload)
	flowing := make(chan struct{})
	first := sync.OnceFunc(func() { close(flowing) })
	runAckq(ctx, through.String(), q, func(cfg *consumer.Config) { cfg.Prefetch = policy },
		func(c *consumer.Consumer) {
			go func() {
				defer stop()
				<-flowing // the clock starts with the first message
				for _, s := range stages {
					enter(s.workload)
					time.Sleep(s.length)
				}
				from, began := handled.Load(), time.Now()
				time.Sleep(sample)
				rate, window = float64(handled.Load()-from)/time.Since(began).Seconds(), c.Status().Window
			}()
		},
		func([]byte) {
			first()
			time.Sleep(time.Duration(handlerTime.Load()))
			handled.Add(1)
		})
	if q.len() == 0 {
		check(fmt.Errorf("the backlog ran out at %.0f msg/s; raise ceiling", rate))
	}
	return rate, window
}

// benchShare lets a fast and a slow consumer share a backlog. In the ideal time no worker is
// ever idle. A sleep takes longer than requested, so the ideal is computed twice: from the
// measured handler times, and from the requested ones.
func benchShare(kind string) {
	const n = 2000
	q := newQueue(kind)
	defer q.remove()
	var actual, nominal series
	for range *rounds {
		q.fill(n, bodySize)
		ctx, stop := context.WithCancel(ctx)
		var handled atomic.Int64
		var ready, running sync.WaitGroup
		var began, ended time.Time
		start := sync.OnceFunc(func() { began = time.Now() })
		var slept, runs [2]atomic.Int64
		handlerTimes := []time.Duration{10 * time.Millisecond, 200 * time.Millisecond}
		ready.Add(len(handlerTimes))
		for i, handlerTime := range handlerTimes {
			running.Go(func() {
				runAckq(ctx, *brokerURL, q, nil, func(*consumer.Consumer) { ready.Done(); ready.Wait(); start() }, func([]byte) {
					from := time.Now()
					time.Sleep(handlerTime)
					slept[i].Add(int64(time.Since(from)))
					if runs[i].Add(1); handled.Add(1) == n {
						ended = time.Now()
						stop()
					}
				})
			})
		}
		running.Wait()
		stop()
		var asTaken, asAsked float64 // messages a second
		for i, handlerTime := range handlerTimes {
			asTaken += workers * float64(runs[i].Load()) / time.Duration(slept[i].Load()).Seconds()
			asAsked += workers / handlerTime.Seconds()
		}
		took := ended.Sub(began).Seconds()
		actual, nominal = append(actual, took*asTaken/n), append(nominal, took*asAsked/n)
	}
	report("time over the ideal", actual, "<= 1.15")
	report("the same, were sleeps exact", nominal, "<= 1.15")
}
