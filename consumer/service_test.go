package consumer_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
)

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestAJobNearTheAckTimeoutDrawsAWarning(t *testing.T) {
	for _, c := range []struct{ set, warnAt time.Duration }{{0, 24 * time.Minute}, {10 * time.Minute, 8 * time.Minute}} {
		bubble.Test(t, func(t *testing.T) {
			b, logs := ackqtest.NewInMemoryBroker(), new(logText)
			defer b.Close()
			conn, err := broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.NewTextHandler(logs, nil))}.Dial(t.Context(), b.URL)
			check(err)
			defer conn.Close()
			jobs, err := consumer.New(t.Context(), conn, consumer.Config{Queue: "q", QueueOptions: broker.QueueOptions{AckTimeout: c.set}})
			check(err)
			go func() {
				_ = jobs.Run(t.Context(), func(_ context.Context, e *envelope.Envelope) error { <-e.Draining(); return e.Requeue() })
			}()
			time.Sleep(time.Hour + time.Minute) // the time counts from the delivery
			pub, err := publisher.New(t.Context(), conn, publisher.Config{})
			check(err)
			check(pub.Publish(t.Context(), "q", envelope.Message{ID: "job-1"}))
			time.Sleep(c.warnAt - time.Second)
			early := logs.String()
			time.Sleep(2 * time.Second)
			if got := logs.String(); early != "" || !strings.Contains(got, "QueueOptions.AckTimeout") || !strings.Contains(got, "job-1") {
				t.Errorf("the log was %q, and is %q", early, got)
			}
			check(jobs.Close(t.Context()))
			if left, _ := b.Messages("q"); len(left) != 1 || left[0].Attempts != 0 {
				t.Errorf("the queue holds %+v", left)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestProgressAfterAHandlerHasReturnedHidesNoHang(t *testing.T) {
	onVirtualQueue(t, consumer.Config{}, func(t *testing.T, q *virtualQueue) {
		q.publish(2, 0)
		handled := make(chan *envelope.Envelope, 1)
		q.run(func(_ context.Context, e *envelope.Envelope) error {
			if q.Status().Acked == 0 {
				handled <- e
			} else {
				<-e.Draining()
			}
			return e.Ack()
		})
		first := <-handled
		time.Sleep(6 * time.Minute)
		if first.Progress(); q.Status().State != health.Stuck {
			t.Errorf("the status is %+v", q.Status())
		}
	})
}

func TestBacklog(t *testing.T) {
	onVirtualQueue(t, consumer.Config{Pool: pool.New(8), Workers: 4}, func(t *testing.T, q *virtualQueue) {
		want := func(messages int, serviceTime time.Duration, seconds float64) {
			t.Helper()
			b, err := q.Backlog(t.Context())
			if q.must(err); b.Messages != messages || b.ServiceTime.Round(time.Second) != serviceTime || b.Workers != 4 || b.Seconds() < seconds*0.99 || b.Seconds() > seconds*1.01 {
				t.Errorf("the backlog is %+v, or %v s", b, b.Seconds())
			}
		}
		q.publish(104, 0)
		want(104, 0, 0)
		q.run(func(_ context.Context, e *envelope.Envelope) error { time.Sleep(20 * time.Second); return e.Ack() })
		time.Sleep(12 * time.Second)
		want(100, 12*time.Second, 300) // none has finished yet
		time.Sleep(time.Minute)
		want(88, 20*time.Second, 440)
	})
}

func TestPoolMistakes(t *testing.T) {
	for says, cfg := range map[string]consumer.Config{
		"pool.New": {Pool: new(pool.Pool)}, "65536 workers": {Pool: pool.New(65536)}, "shared pool": {Weight: 2}, "Weight is -1": {Pool: pool.New(1), Weight: -1},
	} {
		if cfg.Queue = "q"; cfg.Validate() == nil || !strings.Contains(cfg.Validate().Error(), says) {
			t.Errorf("Validate returned %v, want it to say %q", cfg.Validate(), says)
		}
	}
	onVirtualQueue(t, consumer.Config{Pool: pool.New(1)}, func(t *testing.T, q *virtualQueue) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := q.Next(ctx); err == nil || errors.Is(err, ctx.Err()) || !strings.Contains(err.Error(), "Config.Pool") {
			t.Errorf("Next returned %v", err)
		}
	})
}

func TestTheWindowFollowsTheShareOfThePool(t *testing.T) {
	shared := pool.New(16)
	onVirtualQueue(t, consumer.Config{Pool: shared, Weight: 3}, func(t *testing.T, q *virtualQueue) {
		job := func(_ context.Context, e *envelope.Envelope) error { time.Sleep(2 * time.Minute); return e.Ack() }
		want := func(c *consumer.Consumer, window, active int) {
			t.Helper()
			if time.Sleep(5 * time.Minute); c.Status().Window != window || c.Status().Active < active-1 {
				t.Errorf("the status is %+v, want a window of %d", c.Status(), window)
			}
		}
		conn, err := broker.Dialer{NetDial: q.NetDial}.Dial(t.Context(), q.URL)
		q.must(err)
		defer conn.Close()
		light, err := consumer.New(t.Context(), conn, consumer.Config{Queue: "light", Pool: shared})
		q.must(err)
		go func() { _ = light.Run(t.Context(), job) }()
		q.publish(300, 0)
		q.run(job)
		want(q.Consumer, 16, 16)
		send(t.Context(), conn, "", "light", make([]string, 100)...)
		want(q.Consumer, 13, 12)
		want(light, 5, 4)
		_ = light.Close(t.Context())
		want(q.Consumer, 16, 16)
		q.Pause()
		time.Sleep(3 * time.Minute)
	})
}

func TestAFixedWindowIsSizedForTheShareOfThePool(t *testing.T) {
	byID := func(e *envelope.Envelope) string { return e.ID }
	for want, cfg := range map[int]consumer.Config{
		16 * 8: {Key: byID, Weight: 10}, 64: {Key: byID}, 500: {Key: byID, Prefetch: prefetch.Fixed(500)},
		100: {QueueOptions: broker.QueueOptions{SingleActiveConsumer: true}, Pool: pool.New(100)},
	} {
		cfg.Pool = cmp.Or(cfg.Pool, pool.New(32))
		onVirtualQueue(t, cfg, func(t *testing.T, q *virtualQueue) {
			conn, err := broker.Dialer{NetDial: q.NetDial}.Dial(t.Context(), q.URL)
			q.must(err)
			defer conn.Close()
			other, err := consumer.New(t.Context(), conn, consumer.Config{Queue: "other", Pool: cfg.Pool, Weight: 30})
			q.must(err)
			defer func() { q.must(other.Close(t.Context())) }()
			q.run(printAndAck)
			if time.Sleep(time.Second); q.Status().Window != want {
				t.Errorf("the window is %d, want %d", q.Status().Window, want)
			}
		})
	}
}

// A countingConn counts the packets that a client sends.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestIdleTrafficDoesNotGrowWithManyQueues(t *testing.T) {
	perMinute := func(queues int) (n int64) {
		bubble.Test(t, func(t *testing.T) {
			b, writes := ackqtest.NewInMemoryBroker(), new(atomic.Int64)
			defer time.Sleep(time.Minute)
			defer b.Close()
			conn, err := broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := b.NetDial(ctx, network, addr)
				return countingConn{conn, writes}, err
			}}.Dial(t.Context(), b.URL)
			check(err)
			defer conn.Close()
			var all []*consumer.Consumer
			for i := range queues {
				c, err := consumer.New(t.Context(), conn, consumer.Config{Queue: fmt.Sprint("q", i)})
				check(err)
				all = append(all, c)
			}
			for _, c := range all {
				go func() { _ = c.Run(t.Context(), printAndAck) }()
			}
			time.Sleep(5 * time.Second)
			writes.Store(0)
			time.Sleep(time.Minute)
			n = writes.Load()
		})
		return n
	}
	if some, many := perMinute(70), perMinute(200); many > some*5/4 {
		t.Errorf("70 queues sent %d packets, and 200 sent %d", some, many)
	}
}
