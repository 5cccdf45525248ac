package soak_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/pool"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/rpc"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
	"github.com/ackq/ackq/telemetry"
)

// A world is what lasts for the whole test.
type world struct {
	t       *testing.T
	mq      *rig.Rig
	vhost   string // the test's own, or empty if the broker has no rabbitmqctl
	url     string // through a proxy
	dir     string // for stores
	proxies []*proxy.Proxy
	dialer  broker.Dialer
	metrics *sdkmetric.ManualReader

	conn      *broker.Conn
	pool      *pool.Pool
	publisher *publisher.Publisher
	rpcServer *rpc.Server
	console   *console.Console
	shown     shownQueue
	transport *native.Transport // nil without the stream plugin

	// The steady queue and stream have that name, and their messages go to steadyLedger.
	name         string
	steadyStream *stream.Publisher
	steadyLedger atomic.Pointer[rig.Ledger]

	noCut  sync.RWMutex // a cut waits for its readers
	rounds int
	totals totals
}

type totals struct{ cuts, conns, consumers, publishers, queues, messages, repeats atomic.Int64 }

func (n *totals) String() string {
	return fmt.Sprintf("%d cuts, %d Conns, %d consumers, %d publishers, %d queues and streams, %d messages, of which %d came twice after a cut",
		n.cuts.Load(), n.conns.Load(), n.consumers.Load(), n.publishers.Load(), n.queues.Load(), n.messages.Load(), n.repeats.Load())
}

func newWorld(t *testing.T, mq *rig.Rig) *world {
	w := &world{t: t, mq: mq, pool: pool.New(4), name: mq.Queue(t), dir: t.TempDir()}
	// The rig skips a test that asks for what the broker lacks, so subtests ask.
	var streamURL string
	t.Run("rabbitmqctl", func(t *testing.T) { mq.Ctl(t, "eval", "ok."); w.vhost = w.name })
	t.Run("stream plugin", func(t *testing.T) { streamURL = mq.StreamURL(t) })
	if t.Failed() {
		t.FailNow()
	}
	if w.vhost != "" {
		mq.AddVhost(t, w.vhost)
		w.mq = mq.InVhost(t, w.vhost)
	}
	p, through := w.mq.Proxy(t)
	w.proxies, w.url = append(w.proxies, p), through

	log := slog.New(slog.DiscardHandler)
	if *showLog {
		log = slog.New(slog.NewTextHandler(os.Stdout, nil))
	}
	w.dialer = broker.Dialer{Logger: log, Hooks: w.newHooks()}
	ctx := context.Background()
	var err error
	w.conn, err = w.dialer.Dial(ctx, w.url)
	must(t, err)
	t.Cleanup(func() { w.conn.Close() })
	w.publisher, err = publisher.New(ctx, w.conn, publisher.Config{})
	must(t, err)
	w.closeAtEnd(w.publisher)
	w.rpcServer, err = rpc.NewServer(ctx, w.conn, rpc.ServerConfig{})
	must(t, err)
	w.closeAtEnd(w.rpcServer)

	c, err := consumer.New(ctx, w.conn, consumer.Config{Queue: w.name, Pool: w.pool, RemoteControl: true})
	must(t, err)
	w.runSteady(c)
	must(t, retry.Declare(ctx, w.conn, w.name, time.Second)) // the shared delay queues stay, so they must not appear late
	if streamURL != "" {
		w.startNative(ctx, streamURL)
	}
	w.shown.name.Store(&w.name)
	w.console, err = console.New(w.conn, console.Config{Service: &w.shown, Logger: log})
	must(t, err)
	t.Cleanup(w.console.Close)
	return w
}

// newHooks returns telemetry whose labels are used up. The first 100 names of each kind keep
// a label for good, and the rounds would take many minutes to get there.
func (w *world) newHooks() observe.Hooks {
	w.metrics = sdkmetric.NewManualReader()
	hooks := telemetry.Hooks(telemetry.Config{
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(w.metrics)),
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample())),
	})
	for i := range 100 {
		name := fmt.Sprint("label-", i)
		for _, m := range []observe.Outgoing{{Exchange: name}, {RoutingKey: name}} {
			_, done := hooks.Send(context.Background(), m)
			done(nil)
		}
		hooks.Start(observe.Source{Name: name, Group: name}, func() health.Status { return health.Status{} })()
	}
	return hooks
}

func (w *world) startNative(ctx context.Context, streamURL string) {
	u, err := url.Parse(streamURL)
	must(w.t, err)
	p, err := proxy.New(u.Host)
	must(w.t, err)
	w.t.Cleanup(p.Close)
	w.proxies, u.Host = append(w.proxies, p), p.Addr()
	if w.vhost != "" {
		u.Path = "/" + w.vhost
	}
	w.transport, err = native.Dial(ctx, u.String())
	must(w.t, err)
	w.t.Cleanup(func() { must(w.t, w.transport.Close()) })

	name := w.mq.Queue(w.t)
	w.t.Cleanup(func() { must(w.t, w.conn.DeleteQueue(ctx, name+"@ungrouped", force)) })
	w.steadyStream, err = stream.NewPublisher(ctx, w.conn, stream.PublisherConfig{Stream: name, Transport: w.transport})
	must(w.t, err)
	w.closeAtEnd(w.steadyStream)
	r, err := stream.New(ctx, w.conn, stream.Config{Stream: name, Transport: w.transport, Pool: w.pool})
	must(w.t, err)
	w.runSteady(r)
}

type closer interface{ Close(context.Context) error }

// A worker is a consumer or a stream reader.
type worker interface {
	closer
	Run(context.Context, envelope.Handler) error
}

func (w *world) closeAtEnd(c closer) {
	w.t.Cleanup(func() { must(w.t, c.Close(context.Background())) })
}

func (w *world) runSteady(c worker) {
	ended := make(chan error, 1)
	go func() {
		ended <- c.Run(context.Background(), func(_ context.Context, e *envelope.Envelope) error {
			w.steadyLedger.Load().Handled(string(e.Body))
			return e.Ack()
		})
	}()
	w.t.Cleanup(func() { must(w.t, <-ended) })
	w.closeAtEnd(c)
}

// awaitConsole returns once the console has made a whole reading, and so has let go of the last round's queue.
func (w *world) awaitConsole() {
	before := w.shown.readings.Load()
	rig.Eventually(w.t, "the console has read again", func() bool { return w.shown.readings.Load() >= before+2 })
}

// shownQueue is a console.Service with one queue, which changes. One that stayed
// would add to the history for its chart for the first 15 minutes.
type shownQueue struct {
	name     atomic.Pointer[string]
	readings atomic.Int64 // that the console has begun
}

func (s *shownQueue) Queues() []string {
	s.readings.Add(1)
	return []string{*s.name.Load()}
}

func (*shownQueue) Statuses() []health.Status { return nil }
