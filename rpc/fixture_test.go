package rpc_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// A fixture is a Client and a Server, each on its own Conn, and the queue "q", on virtual time.
// It closes only the Conns, so every test checks that this leaves no goroutine behind.
type fixture struct {
	t                      *testing.T
	ctx                    context.Context
	broker                 *server.Server
	clientConn, serverConn *broker.Conn
	client                 *rpc.Client
	server                 *rpc.Server
	runs                   atomic.Int32
}

func withFixture(t *testing.T, test func(*fixture)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		f := &fixture{t: t, ctx: ctx, broker: server.New()}
		defer f.broker.Close()
		f.clientConn, f.serverConn = f.dial(), f.dial()
		defer f.clientConn.Close()
		defer f.serverConn.Close()
		f.must(f.serverConn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
		var err error
		f.client, err = rpc.NewClient(ctx, f.clientConn, rpc.ClientConfig{})
		f.must(err)
		f.configure(rpc.ServerConfig{})
		test(f)
	})
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) dial() *broker.Conn {
	dial := func(context.Context, string, string) (net.Conn, error) { return f.broker.Connect() }
	conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}.Dial(f.ctx, "amqp://guest:guest@localhost")
	f.must(err)
	return conn
}

func (f *fixture) configure(cfg rpc.ServerConfig) {
	var err error
	f.server, err = rpc.NewServer(f.ctx, f.serverConn, cfg)
	f.must(err)
}

// plain returns a channel of amqp091-go, which has declared the queue "replies".
func (f *fixture) plain(args amqp.Table) *amqp.Channel {
	conn, err := amqp.DialConfig("amqp://guest:guest@localhost", amqp.Config{Dial: func(string, string) (net.Conn, error) { return f.broker.Connect() }})
	f.must(err)
	ch, err := conn.Channel()
	f.must(err)
	_, err = ch.QueueDeclare("replies", true, false, false, false, args)
	f.must(err)
	return ch
}

// serve runs h on "q", and counts its runs.
func (f *fixture) serve(cfg consumer.Config, h envelope.Handler) *consumer.Consumer {
	cfg.Queue = "q"
	c, err := consumer.New(f.ctx, f.serverConn, cfg)
	f.must(err)
	wrapped := f.server.Wrap(func(ctx context.Context, e *envelope.Envelope) error {
		f.runs.Add(1)
		return h(ctx, e)
	})
	go func() { _ = c.Run(f.ctx, wrapped) }()
	synctest.Wait()
	return c
}

func (f *fixture) call(timeout time.Duration, body string) (string, error) {
	ctx, cancel := context.WithTimeout(f.ctx, timeout)
	defer cancel()
	reply, err := f.client.Call(ctx, "q", envelope.Message{Body: []byte(body)})
	return string(reply.Body), err
}

// start begins a call, and returns once it waits.
func (f *fixture) start(timeout time.Duration) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := f.call(timeout, "")
		result <- err
	}()
	synctest.Wait()
	return result
}

func (f *fixture) wantEcho() {
	f.t.Helper()
	if got, err := f.call(time.Minute, "hello"); got != "hello" || err != nil {
		f.t.Errorf("the call returned %q, %v", got, err)
	}
}

func (f *fixture) wantError(err, want error, text string) {
	f.t.Helper()
	if err == nil || want != nil && !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		f.t.Errorf("the error is %v; want %v with %q", err, want, text)
	}
}

func (f *fixture) wantRemote(err error, text string) {
	f.t.Helper()
	var remote *rpc.RemoteError
	if !errors.As(err, &remote) || !strings.Contains(remote.Text, text) {
		f.t.Errorf("the error is %v; want a RemoteError with %q", err, text)
	}
}

// wantEnd lets every retry happen, and then checks the runs, the dead letters and the counters.
func (f *fixture) wantEnd(runs, dead int, stats rpc.ServerStats) {
	f.t.Helper()
	time.Sleep(5 * time.Minute)
	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	f.must(f.broker.WaitIdle(ctx, "q"))
	if gotRuns, gotDead, got := int(f.runs.Load()), len(f.messages("q.dlq")), f.server.Stats(); gotRuns != runs || gotDead != dead || got != stats {
		f.t.Errorf("%d runs, %d dead letters, %+v; want %d, %d, %+v", gotRuns, gotDead, got, runs, dead, stats)
	}
}

func (f *fixture) messages(queue string) []server.Message {
	all, _ := f.broker.Messages(queue)
	return all
}

func echo(ctx context.Context, e *envelope.Envelope) error { return rpc.Reply(ctx, e, e.Message) }

func fail(context.Context, *envelope.Envelope) error { return errBoom }

func untilDone(ctx context.Context, _ *envelope.Envelope) error {
	<-ctx.Done()
	return ctx.Err()
}

// after runs h after d, whatever its context says.
func after(d time.Duration, h envelope.Handler) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		time.Sleep(d)
		return h(ctx, e)
	}
}
