package service_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is a Service and its broker, on virtual time.
type world struct {
	*testing.T
	*service.Service
	mq     *ackqtest.Broker
	other  *broker.Conn // not the Service's
	stop   context.CancelFunc
	result chan error

	mu   sync.Mutex
	logs strings.Builder
}

func virtually(t *testing.T, cfg service.Config, test func(*world)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(24 * time.Hour) // for handlers that ignore their contexts
		w := &world{T: t, mq: ackqtest.NewInMemoryBroker(), result: make(chan error, 1)}
		defer w.mq.Close()
		w.other = must(broker.Dialer{NetDial: w.mq.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), w.mq.URL))
		defer w.other.Close()
		cfg.URLs, cfg.NoSignals, cfg.Environ = []string{w.mq.URL}, true, append([]string{}, cfg.Environ...)
		cfg.Dialer.NetDial, cfg.Dialer.Logger = w.mq.NetDial, slog.New(slog.NewTextHandler(w, nil))
		w.Service = must(service.New(t.Context(), cfg))
		defer func() { check(w.Close()) }()
		test(w)
	})
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logs.Write(p)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logs.String()
}

// start runs the Service, and returns once it has done all that takes no time.
func (w *world) start() {
	var ctx context.Context
	ctx, w.stop = context.WithCancel(w.Context())
	go func() { w.result <- w.Service.Run(ctx) }()
	synctest.Wait()
}

// drain returns what Run did, and how long that took.
func (w *world) drain() (time.Duration, error) {
	began := time.Now()
	w.stop()
	err := <-w.result
	return time.Since(began).Truncate(time.Second), err
}

func (w *world) send(queue string, n int) {
	pub := must(publisher.New(w.Context(), w.other, publisher.Config{}))
	for range n {
		must(pub.Send(w.Context(), queue, envelope.Message{}))
	}
	check(pub.Flush(w.Context()))
	check(pub.Close(w.Context()))
	synctest.Wait()
}

func (w *world) wantProbes(live, ready int) {
	w.Helper()
	synctest.Wait()
	for path, want := range map[string]int{"/livez": live, "/readyz": ready} {
		got := httptest.NewRecorder()
		if w.ServeMux().ServeHTTP(got, httptest.NewRequest(http.MethodGet, path, nil)); got.Code != want {
			w.Errorf("%s is %d, want %d: %s", path, got.Code, want, got.Body)
		}
	}
}

func (w *world) wantIn(queue string, n int) {
	w.Helper()
	if got := must(w.mq.Messages(queue)); len(got) != n {
		w.Errorf("%s holds %d, want %d", queue, len(got), n)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want it to say %q", err, part)
		}
	}
}

func ack(_ context.Context, e *envelope.Envelope) error { return e.Ack() }

// taking returns a handler that ignores its context.
func taking(d time.Duration) envelope.Handler {
	return func(_ context.Context, e *envelope.Envelope) error { time.Sleep(d); return e.Ack() }
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
