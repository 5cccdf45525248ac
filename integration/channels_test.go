package integration_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
)

// limitChannels gives the bed a Conn whose URL sets channel_max.
func (b *bed) limitChannels(n int) {
	b.t.Helper()
	b.conn = b.dial(b.url + "?channel_max=" + strconv.Itoa(n))
}

// A retunedSocket makes the broker seem to offer another channel_max.
type retunedSocket struct {
	net.Conn
	limit uint16
}

func (s retunedSocket) Read(p []byte) (int, error) {
	tune := []byte{1, 0, 0, 0, 0, 0, 12, 0, 10, 0, 30}
	n, err := s.Conn.Read(p)
	if n >= len(tune)+2 && bytes.HasPrefix(p, tune) {
		binary.BigEndian.PutUint16(p[len(tune):], s.limit)
	}
	return n, err
}

// brokerLimitsChannels gives the bed a Conn to a broker that allows limit channels.
func (b *bed) brokerLimitsChannels(limit *atomic.Int32) {
	b.t.Helper()
	b.conn, b.logs = dialConn(b.t, broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return retunedSocket{conn, uint16(limit.Load())}, err
	}}, b.url)
}

// holdChannels makes n calls of WithChannel that last until release, and waits until running of them run.
func (b *bed) holdChannels(n, running int) (release func()) {
	b.t.Helper()
	var calls sync.WaitGroup
	var began atomic.Int32
	conn, over := b.conn, make(chan struct{})
	for range n {
		calls.Go(func() {
			if err := conn.WithChannel(b.ctx, func(*amqp.Channel) error { began.Add(1); <-over; return nil }); err != nil {
				b.t.Error(err)
			}
		})
	}
	release = sync.OnceFunc(func() { close(over); calls.Wait() })
	b.t.Cleanup(release)
	rig.Eventually(b.t, "the calls run", func() bool { return int(began.Load()) >= running })
	return release
}

// failTwice starts a consumer whose messages are retried once and then dead-lettered.
func (b *bed) failTwice() *worker {
	b.t.Helper()
	b.cfg.Retry = every(10*time.Millisecond, 2)
	return b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
}

func TestLongWithChannelCallsLeaveConsumersWorking(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, running int }{"default": {0, 40}, "few channels": {8, 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "classic")
			b.limitChannels(c.limit)
			release := b.holdChannels(40, c.running)
			b.ctx = dialCtx(t, rig.Timeout)
			b.failTwice()
			mq.Fill(t, b.queue, 3)
			b.holds(b.dlq, 3)
			release() // those that waited get their turn
		})
	}
}

func TestWithChannelEndsItsCallerAsItsFunctionEnded(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.limitChannels(2) // a channel that stayed open would stop the next call
	for want, f := range map[error]func(){errBoom: func() { panic(errBoom) }, nil: runtime.Goexit} {
		ended := make(chan any, 2)
		go func() {
			defer func() { ended <- recover() }()
			_ = b.conn.WithChannel(b.ctx, func(*amqp.Channel) error { f(); return nil })
			ended <- "it returned"
		}()
		if got := rig.Receive(t, "the caller to end", ended); got != any(want) {
			t.Errorf("the caller got %v, want %v", got, want)
		}
	}
	b.must(b.conn.WithChannel(b.ctx, func(*amqp.Channel) error { return nil }))
	b.logged("channels_test.go") // where it panicked
}

func TestWithChannelLogsAPanicAfterItHasReturned(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	ctx, cancel := context.WithCancel(b.ctx)
	returned := make(chan struct{})
	err := b.conn.WithChannel(ctx, func(*amqp.Channel) error { cancel(); <-returned; panic("too late") })
	if close(returned); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	b.logged("too late")
}

func TestWithChannelSaysWhyItWaited(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.limitChannels(2)
	b.holdChannels(1, 1)
	err := b.conn.WithChannel(dialCtx(t, 10*dialBrief), func(*amqp.Channel) error { return errBoom })
	if dialWantErr(t, err, "channel_max is 2"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestManyBriefCallsShareOneChannel(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.limitChannels(2)
	b.await(b.failTwice().Consumer, health.Subscribed)
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() {
			for range 10 { // each has the broker close the channel, whose number is used again at once
				if _, err := b.conn.Inspect(b.ctx, b.queue+".missing"); !errors.Is(err, broker.ErrNotFound) {
					t.Error(err)
				}
			}
		})
	}
	mq.Fill(t, b.queue, 1)
	calls.Wait()
	b.holds(b.dlq, 1)
	if n := b.conn.Status().Reconnects; n > 0 {
		t.Errorf("it reconnected %d times", n)
	}
}

type panickyBackOff struct{ backoff.ZeroBackOff }

func (panickyBackOff) NextBackOff() time.Duration { panic("in BackOff") }

func TestAPanicInADialerFunctionIsLoggedAndSurvived(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	uri := dialURI(t)
	var logins, dials atomic.Int32
	conn, logs := dialConn(t, broker.Dialer{
		Credentials: func(context.Context) (string, string, error) {
			if logins.Add(1) == 2 {
				panic("in Credentials")
			}
			return uri.Username, uri.Password, nil
		},
		NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dials.Add(1) == 2 {
				runtime.Goexit()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
		BackOff: func() backoff.BackOff { return new(panickyBackOff) },
		Hooks: observe.Hooks{
			Reconnect: func() { panic("in Reconnect") },
			Send: func(context.Context, observe.Outgoing) (map[string]string, func(error)) {
				return nil, func(error) { panic("in Send") }
			},
		},
	}, b.url)
	b.proxy.Cut()
	dialReconnected(t, conn, 1)
	pub, err := publisher.New(b.ctx, conn, publisher.Config{})
	b.must(err)
	_, err = pub.Send(b.ctx, b.queue, envelope.Message{})
	b.must(errors.Join(err, pub.Close(b.ctx)))
	b.logs = logs
	for _, text := range []string{"in Credentials", "Goexit", "in BackOff", "in Reconnect", "in Send"} {
		b.logged(text)
	}

	dialRefused(t, broker.Dialer{Credentials: func(context.Context) (string, string, error) { panic("at first") }}, b.url, "at first")
}
