package remote_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is a broker and an operator, on virtual time.
type world struct {
	*testing.T
	mq       *server.Server
	admin    *broker.Conn
	operator *link.Conn
	observer *remote.Observer
	cleanup  []func()

	handled  atomic.Int32
	notFound atomic.Int32 // errors that a real broker would log
	offline  atomic.Bool  // workers cannot connect
	slowLook atomic.Bool  // a question about a pause is overtaken by all that is sent in the next 2 s
}

// A slowConn takes a while over each read, so that a call to the broker takes time.
type slowConn struct {
	net.Conn
	w *world
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("NOT_FOUND")) {
		c.w.notFound.Add(1)
	}
	time.Sleep(time.Millisecond)
	return n, err
}

func (c slowConn) Write(p []byte) (int, error) {
	if !c.w.slowLook.Load() || !bytes.Contains(p, []byte(".ackq.paused")) {
		return c.Conn.Write(p)
	}
	late := bytes.Clone(p)
	time.AfterFunc(2*time.Second, func() { _, _ = c.Conn.Write(late) })
	return len(p), nil
}

func virtually(t *testing.T, test func(*world)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		w := &world{T: t, mq: server.New()}
		defer w.mq.Close()
		defer func() {
			for i := range w.cleanup {
				w.cleanup[len(w.cleanup)-1-i]()
			}
		}()
		w.admin = w.dial(new(atomic.Bool))
		w.operator = handle.Link(w.admin)
		w.observer = remote.NewObserver(w.operator)
		defer w.observer.Close()
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) dial(offline *atomic.Bool) *broker.Conn {
	dial := func(context.Context, string, string) (net.Conn, error) {
		if offline.Load() {
			return nil, errors.New("connection refused")
		}
		conn, err := w.mq.Connect()
		return slowConn{conn, w}, err
	}
	conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}.Dial(w.Context(), "amqp://"+server.User+":"+server.Password+"@localhost:1/")
	w.must(err)
	w.cleanup = append(w.cleanup, func() { _ = conn.Close() })
	return conn
}

type reader interface {
	Run(context.Context, envelope.Handler) error
	Status() health.Status
	Close(context.Context) error
}

func (w *world) consumer(cfg consumer.Config) *consumer.Consumer {
	cfg.Queue, cfg.RemoteControl = "q", true
	c, err := consumer.New(w.Context(), w.dial(&w.offline), cfg)
	w.must(err)
	return c
}

func (w *world) run(r reader) {
	w.cleanup = append(w.cleanup, func() { _ = r.Close(context.Background()) })
	go func() {
		_ = r.Run(context.Background(), func(_ context.Context, e *envelope.Envelope) error {
			w.handled.Add(1)
			_ = e.Ack()
			return nil
		})
	}()
	time.Sleep(5 * time.Second)
}

func (w *world) send(n int) {
	pub, err := publisher.New(w.Context(), w.admin, publisher.Config{})
	w.must(err)
	for range n {
		w.must(pub.Publish(w.Context(), "q", envelope.Message{}))
	}
	w.must(pub.Close(w.Context()))
}

func (w *world) setPaused(name string, paused bool) {
	w.Helper()
	w.must(remote.SetPaused(w.Context(), w.operator, name, paused))
}

func (w *world) wantHandled(n int32) {
	w.Helper()
	if time.Sleep(10 * time.Second); w.handled.Load() != n {
		w.Fatalf("%d are handled, want %d", w.handled.Load(), n)
	}
}

func (w *world) workers(name string) []remote.Report {
	w.Helper()
	reports, err := w.observer.Workers(w.Context(), []string{name})
	w.must(err)
	return reports[name]
}

func (w *world) wantPaused(name string, want bool) {
	w.Helper()
	if paused, err := w.observer.Paused(w.Context(), name); err != nil || paused != want {
		w.Fatalf("Paused is %v, %v", paused, err)
	}
}

func eachKind(t *testing.T, test func(w *world, name string, open func() reader)) {
	for kind, cfg := range map[string]consumer.Config{
		"manual": {}, "auto": {Acking: acking.Auto}, "expiring": {QueueOptions: broker.QueueOptions{Args: map[string]any{"x-expires": 3_600_000}}},
	} {
		t.Run(kind, func(t *testing.T) {
			virtually(t, func(w *world) { test(w, "q", func() reader { return w.consumer(cfg) }) })
		})
	}
	t.Run("stream", func(t *testing.T) {
		virtually(t, func(w *world) {
			test(w, "q@ungrouped", func() reader {
				r, err := stream.New(w.Context(), w.dial(&w.offline), stream.Config{Stream: "q", RemoteControl: true})
				w.must(err)
				return r
			})
		})
	})
}

func TestAPauseBetweenNewAndRunIsSeenFirst(t *testing.T) {
	eachKind(t, func(w *world, name string, open func() reader) {
		r := open()
		w.send(3)
		w.setPaused(name, true)
		w.slowLook.Store(true)
		w.run(r)
		w.must(r.Close(w.Context())) // which in Auto mode would handle what had arrived
		w.wantHandled(0)
		w.setPaused(name, false)
		w.run(open())
		w.wantHandled(3)
	})
}

func TestAPauseDuringAnOutageIsSeenFirst(t *testing.T) {
	eachKind(t, func(w *world, name string, open func() reader) {
		r := open()
		w.run(r)
		w.offline.Store(true)
		w.mq.DropConnections()
		w.setPaused(name, true)
		w.send(3)
		w.slowLook.Store(true)
		w.offline.Store(false)
		w.wantHandled(0)
		if s := r.Status(); s.State != health.Paused || s.WaitingFor != "pause" || !strings.HasSuffix(s.Reason, "ackq resume "+name) {
			w.Errorf("the status is %+v", s)
		}
		w.setPaused(name, false)
		w.wantHandled(3)
	})
}

func TestWhatHasArrivedWaitsForTheNextCheck(t *testing.T) {
	virtually(t, func(w *world) {
		c := w.consumer(consumer.Config{Acking: acking.Auto, RateLimit: rate.NewLimiter(rate.Every(time.Minute), 1)})
		w.send(3)
		w.run(c)
		w.offline.Store(true)
		w.mq.DropConnections()
		time.Sleep(5 * time.Minute)
		if w.wantHandled(1); c.Status().WaitingFor != "broker" {
			w.Errorf("the status is %+v", c.Status())
		}
		w.offline.Store(false)
		time.Sleep(5 * time.Minute)
		w.wantHandled(3)
	})
}

func TestAReconnectIsNoPause(t *testing.T) {
	virtually(t, func(w *world) {
		c := w.consumer(consumer.Config{Partitions: 4})
		w.run(c)
		w.run(w.consumer(consumer.Config{Partitions: 4}))
		before := remote.NewReport(c.Status()).Partitions
		w.mq.DropConnections()
		for range 5000 {
			time.Sleep(time.Millisecond)
			if s := c.Status(); s.State == health.Paused || len(before) != 2 || len(remote.NewReport(s).Partitions) != 2 {
				w.Fatalf("it had partitions %v, and the status is %+v, %+v", before, s, s.Group)
			}
		}
	})
}

func TestTheTwoPausesAreIndependent(t *testing.T) {
	virtually(t, func(w *world) {
		c := w.consumer(consumer.Config{})
		w.run(c)
		c.Pause()
		w.setPaused("q", true)
		w.send(1)
		w.wantHandled(0)
		if reason := c.Status().Reason; !strings.Contains(reason, "operator") || !strings.Contains(reason, "Resume is called") {
			w.Errorf("the reason is %q", reason)
		}
		c.Resume()
		w.wantHandled(0)
		c.Pause()
		w.setPaused("q", false)
		w.wantHandled(0)
		c.Resume()
		w.wantHandled(1)
	})
}

func TestPollingIsNotLogged(t *testing.T) {
	virtually(t, func(w *world) {
		w.run(w.consumer(consumer.Config{}))
		for _, name := range []string{"q", "no workers"} {
			for _, paused := range []bool{false, true, false} {
				w.setPaused(name, paused)
				for i := range 20 {
					if time.Sleep(2 * time.Second); i == 2 {
						w.notFound.Store(0)
					}
					w.wantPaused(name, paused)
					w.workers(name)
				}
				if n := w.notFound.Load(); n > 0 {
					w.Errorf("%q, paused %v: the broker has logged %d errors", name, paused, n)
				}
			}
		}
	})
}

func TestNothingIsLeftBehind(t *testing.T) {
	virtually(t, func(w *world) {
		wantNone := func(name string) {
			w.Helper()
			for _, suffix := range []string{"paused", "running", "workers"} {
				if w.mq.HasExchange(name + ".ackq." + suffix) {
					w.Errorf("%s.ackq.%s is left", name, suffix)
				}
			}
		}
		c := w.consumer(consumer.Config{})
		w.run(c)
		for _, name := range []string{"asked once", "q"} {
			w.wantPaused(name, false)
			w.wantPaused(name, false)
			w.workers(name)
		}
		for range 12 {
			time.Sleep(time.Minute)
			w.wantPaused("q", false)
		}
		wantNone("asked once")

		w.must(c.Close(w.Context()))
		w.observer.Close()
		wantNone("q")
		for name := range w.mq.Counts() {
			if strings.Contains(name, ".ackq.") {
				w.Errorf("queue %s is left", name)
			}
		}
		if _, err := w.observer.Paused(w.Context(), "q"); err == nil {
			w.Error("a closed Observer answers")
		}
		w.setPaused("q", true)
		w.must(w.admin.DeleteQueue(w.Context(), "q", broker.DeleteQueueOptions{}))
		wantNone("q")
	})
}

func TestWorkersAreSeenAgainAfterRemoveAndAfterACut(t *testing.T) {
	virtually(t, func(w *world) {
		w.run(w.consumer(consumer.Config{}))
		remove := func() { w.must(remote.Remove(w.Context(), w.operator, "q")) }
		for _, harm := range []func(){remove, func() { w.setPaused("q", true); time.Sleep(time.Minute); remove() }, w.mq.DropConnections} {
			w.workers("q")
			harm()
			time.Sleep(5 * time.Second)
			w.workers("q") // finds that its own binding is gone
			if reports := w.workers("q"); len(reports) != 1 || reports[0].State != "subscribed" {
				w.Fatalf("the reports are %+v", reports)
			}
		}
	})
}

func TestAnObserverServesManyCallersAtOnce(t *testing.T) {
	virtually(t, func(w *world) {
		w.run(w.consumer(consumer.Config{}))
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				paused, pausedErr := w.observer.Paused(w.Context(), "q")
				reports, err := w.observer.Workers(w.Context(), []string{"q", "other", "q"})
				if paused || pausedErr != nil || err != nil || len(reports) != 1 || len(reports["q"]) != 1 {
					w.Errorf("got %v, %v, %+v, %v", paused, pausedErr, reports, err)
				}
			})
		}
		callers.Wait()
	})
}
