package integration_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/rpc"
	"github.com/ackq/ackq/transact"
)

const directReplyTo = "amq.rabbitmq.reply-to"

// rpcClient returns a Client on b's Conn, which goes through the proxy.
func (b *bed) rpcClient() *rpc.Client {
	b.t.Helper()
	c, err := rpc.NewClient(b.ctx, b.conn, rpc.ClientConfig{})
	b.must(err)
	return c
}

// serveRequests runs h with two attempts for each request.
func (b *bed) serveRequests(h envelope.Handler) (*rpc.Server, *worker) {
	b.t.Helper()
	s, err := rpc.NewServer(b.ctx, b.conn, rpc.ServerConfig{})
	b.must(err)
	b.cfg.Retry, b.cfg.Prefetch = every(10*time.Millisecond, 2), prefetch.Fixed(16)
	return s, b.run(s.Wrap(h))
}

func (b *bed) awaitServerStats(s *rpc.Server, want rpc.ServerStats) {
	b.t.Helper()
	rig.Eventually(b.t, "the server's counters are as expected", func() bool { return s.Stats() == want })
}

// echoOrFail fails each attempt at "fail", and the first at "retry".
func echoOrFail(ctx context.Context, e *envelope.Envelope) error {
	if body := string(e.Body); body == "fail" || body == "retry" && e.Attempt == 1 {
		return errBoom
	}
	return rpc.Reply(ctx, e, envelope.Message{Body: e.Body})
}

func TestRPCCalls(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	s, w := b.serveRequests(echoOrFail)
	c := b.rpcClient()
	var calls sync.WaitGroup
	for i := range 50 {
		calls.Go(func() {
			body := strconv.Itoa(i)
			if i%10 == 0 {
				body = "retry"
			}
			if reply, err := c.Call(b.ctx, b.queue, envelope.Message{Body: []byte(body)}); err != nil || string(reply.Body) != body {
				t.Errorf("%s: got %q, %v", body, reply.Body, err)
			}
		})
	}
	calls.Wait()
	var remote *rpc.RemoteError
	if _, err := c.Call(b.ctx, b.queue, envelope.Message{Body: []byte("fail")}); !errors.As(err, &remote) || remote.Text != "boom" {
		t.Errorf("the failure is %v", err)
	}
	if _, err := c.Call(b.ctx, b.queue+".missing", envelope.Message{}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("with no queue: %v", err)
	}
	mq.Publish(t, "", b.queue, amqp.Publishing{ReplyTo: b.queue + ".gone"})
	b.awaitServerStats(s, rpc.ServerStats{Replied: 50, Failed: 1, Gone: 1})
	b.must(errors.Join(c.Close(b.ctx), w.stop(t), s.Close(b.ctx)))
	b.left(0, 1)
}

func TestRPCExpiry(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	c := b.rpcClient()
	// expire makes a call that gets no reply in time. A slow broker may not have confirmed it by then.
	expire := func() (sent bool) {
		ctx, cancel := context.WithTimeout(b.ctx, 300*time.Millisecond)
		defer cancel()
		_, err := c.Call(ctx, b.queue, envelope.Message{})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the call returned %v", err)
		}
		return !errors.Is(err, publisher.ErrUnconfirmed)
	}
	rig.Eventually(t, "a request is in the queue", expire)
	rig.Eventually(t, "the broker has dead-lettered it", func() bool { return mq.Ready(t, b.dlq) > 0 })

	var runs atomic.Int32
	started, release := make(chan struct{}), make(chan struct{})
	s, _ := b.serveRequests(func(ctx context.Context, e *envelope.Envelope) error {
		if string(e.Body) == "slow" {
			close(started)
			<-release
		}
		runs.Add(1)
		return echoOrFail(ctx, e)
	})
	slow, giveUp := context.WithCancel(b.ctx)
	go func() { <-started; giveUp() }()
	if _, err := c.Call(slow, b.queue, envelope.Message{Body: []byte("slow")}); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled call returned %v", err)
	}
	rig.Eventually(t, "a request is in the window", expire)
	time.Sleep(time.Millisecond) // the header's deadline is rounded up
	close(release)
	rig.Eventually(t, "the request is skipped, and the reply is late", func() bool { return s.Stats().Expired > 0 && c.Stats().Late > 0 })
	if n := runs.Load(); n != 1 {
		t.Errorf("%d runs", n)
	}
}

func TestRPCPlainServerAndReconnect(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	c, ch := b.rpcClient(), mq.Channel(t)
	requests, err := ch.Consume(b.queue, "", true, false, false, false, nil)
	b.must(err)
	result := make(chan error)
	call := func(body string) amqp.Delivery {
		go func() {
			_, err := c.Call(b.ctx, b.queue, envelope.Message{Body: []byte(body)})
			result <- err
		}()
		for { // an earlier request may come twice
			if d := rig.Receive(t, "the request", requests); string(d.Body) == body {
				return d
			}
		}
	}

	call("first")
	b.proxy.CutClientSide() // the broker still has the old reply queue
	if err = rig.Receive(t, "the first call", result); !errors.Is(err, rpc.ErrInterrupted) {
		t.Errorf("the first call returned %v", err)
	}
	d := call("second")
	for range 2 {
		b.must(ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId}))
	}
	b.must(rig.Receive(t, "the second call", result))
	rig.Eventually(t, "the duplicate is counted", func() bool { return c.Stats().Late == 1 })
	b.must(c.Close(b.ctx))
	rig.Eventually(t, "the reply queue is deleted", func() bool { return !mq.Exists(t, d.ReplyTo) })
}

func TestRPCReplyQueueIsRefused(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.proxy.Deny(func(proxy.Request) *proxy.Denial {
		return &proxy.Denial{Code: amqp.AccessRefused, Text: "ACCESS_REFUSED"}
	})
	if _, err := rpc.NewClient(b.ctx, b.dial(b.url), rpc.ClientConfig{}); err == nil || !strings.Contains(err.Error(), `start with "ackq.reply."`) {
		t.Errorf("NewClient returned %v", err)
	}
}

func TestRPCDirectReplyTo(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	started, callerGone := make(chan struct{}), make(chan struct{})
	s, w := b.serveRequests(func(ctx context.Context, e *envelope.Envelope) error {
		if string(e.Body) == "gone" {
			close(started)
			<-callerGone
		}
		return echoOrFail(ctx, e)
	})
	ch := mq.Channel(t)
	replies, err := ch.Consume(directReplyTo, "", true, false, false, false, nil)
	b.must(err)
	send := func(id, body string) {
		b.must(ch.Publish("", b.queue, false, false, amqp.Publishing{ReplyTo: directReplyTo, CorrelationId: id, Body: []byte(body), Expiration: "60000"}))
	}
	for id, body := range map[string]string{"": "no ID", "1": "retry"} {
		send(id, body)
		if d := rig.Receive(t, "the reply", replies); d.CorrelationId != id || string(d.Body) != body {
			t.Errorf("the reply to %q is %+v", body, d)
		}
	}
	send("2", "fail")
	if d := rig.Receive(t, "the failure", replies); d.CorrelationId != "2" || d.Headers["x-ackq-error"] != "boom" {
		t.Errorf("the failure is %+v", d)
	}
	send("3", "gone")
	rig.Receive(t, "the handler", started)
	b.must(ch.Close())
	close(callerGone)
	b.awaitServerStats(s, rpc.ServerStats{Replied: 3, Failed: 1})
	b.must(w.stop(t))
	b.left(0, 1)
}

func TestRPCRepliesOnlyAfterTheCommit(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.serveRequests(v.store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			if err := rpc.Reply(ctx, e, envelope.Message{Body: []byte(strconv.Itoa(e.Attempt))}); err != nil || e.Attempt > 1 {
				return err
			}
			return tx.Rollback()
		}))
		if reply, err := v.rpcClient().Call(v.ctx, v.queue, envelope.Message{}); err != nil || string(reply.Body) != "2" {
			t.Errorf("got the reply of attempt %q, %v", reply.Body, err)
		}
	})
}

func TestProtocolDirectReplyTo(t *testing.T) {
	t.Parallel()
	conn := mq.Dial(t)
	consume := func(ch *amqp.Channel, autoAck bool) error {
		_, err := ch.Consume(directReplyTo, "", autoAck, false, false, false, nil)
		return err
	}
	for want, f := range map[string]func(*amqp.Channel) error{
		"reply consumer cannot acknowledge": func(ch *amqp.Channel) error { return consume(ch, false) },
		"reply consumer already set":        func(ch *amqp.Channel) error { return errors.Join(consume(ch, true), consume(ch, true)) },
		"fast reply consumer does not exist": func(ch *amqp.Channel) error {
			return ch.Publish("", "", false, false, amqp.Publishing{ReplyTo: directReplyTo})
		},
	} {
		ch, err := conn.Channel()
		if err != nil {
			t.Fatal(err)
		}
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		_ = f(ch)
		if reason := rig.Receive(t, want, closed); reason.Code != amqp.PreconditionFailed || !strings.HasSuffix(reason.Reason, want) {
			t.Errorf("got %v, want %s", reason, want)
		}
	}
}
