package integration_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
)

// If a client's node crashes, a quorum queue keeps what a channel held with no live subscription.

var nodeCrash = flag.Bool("node-crash", false, "start three nodes, and kill one during a resize")

// hoard takes a message, if one comes soon, and gives it no verdict. That makes the window grow.
func (b *bed) hoard(c *consumer.Consumer) {
	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Millisecond)
	defer cancel()
	_, _ = c.Next(ctx)
}

// newResizingBed has a backlog. Its delivery limit keeps a slow first subscription from being tried twice.
func newResizingBed(t *testing.T) *bed {
	b := newBed(t, "quorum")
	b.cfg.QueueOptions.Args = map[string]any{"x-delivery-limit": 100}
	b.fill(500)
	return b
}

func TestAResizeKeepsASubscription(t *testing.T) {
	t.Parallel()
	b := newResizingBed(t)
	c := b.consumer()
	cut := b.proxy.CutOn(proxy.Basic, proxy.BasicCancel)
	b.next(c)
	b.proxy.Refuse(true)
	rig.Eventually(t, "the connection is lost at a cancel", func() bool { b.hoard(c); return b.logs.Count("not subscribed") > 0 })
	rig.Receive(t, "the cancel", cut)
	if n, kept := b.proxy.Sent(proxy.Basic, proxy.BasicConsume), c.Status().LastKept; n < 2 || kept == nil {
		t.Errorf("it had subscribed %d times before the cancel, and LastKept is %v", n, kept)
	}
}

// A deafSocket does not pass on a cancel until resume is closed, as if the queue's leader were cut off.
type deafSocket struct {
	net.Conn
	resume <-chan struct{}
}

func (s deafSocket) Write(p []byte) (int, error) {
	if len(p) > 11 && bytes.Equal(p[7:11], []byte{0, proxy.Basic, 0, proxy.BasicCancel}) {
		frame := bytes.Clone(p)
		go func() { <-s.resume; _, _ = s.Conn.Write(frame) }()
		return len(p), nil
	}
	return s.Conn.Write(p)
}

func TestAResizeThatGetsNoAnswerIsAStall(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		seen.Sent(b.fill(500)...)
		held, resume := context.WithCancel(b.ctx)
		defer resume()
		b.conn, b.logs = dialConn(t, broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return deafSocket{conn, held.Done()}, err
		}}, b.url)
		w := b.run(acker(&seen))
		rig.Eventually(t, "Status says why it stands", func() bool {
			seen.Sent(mq.Fill(t, b.queue, 20)...)
			s := w.Status()
			return s.State == health.Stalled && s.WaitingFor == "broker" && strings.Contains(fmt.Sprint(s.Err), "the queue has not answered")
		})
		resume()
		seen.Wait(t)
		b.await(w.Consumer, health.Subscribed)
		b.must(w.stop(t))
	})
}

// An overfillingSocket asks the broker for a larger window than the client did.
type overfillingSocket struct{ net.Conn }

func (s overfillingSocket) Write(p []byte) (int, error) {
	qos := []byte{0, 0, 0, 11, 0, 60, 0, 10, 0, 0, 0, 0}
	if i := bytes.Index(p, qos); i >= 0 {
		p = bytes.Clone(p)
		binary.BigEndian.PutUint16(p[i+len(qos):], 3000)
	}
	return s.Conn.Write(p)
}

// Both subscriptions then get messages at once, as they can after a network partition.
func TestAResizeLosesNothingIfTheBrokerOverfillsTheWindow(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.conn, b.logs = dialConn(t, broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return overfillingSocket{conn}, err
	}}, b.url)
	b.cfg.Workers = 4
	var seen rig.Ledger
	for range 3 {
		seen.Sent(b.fill(6000)...)
		w := b.run(acker(&seen))
		b.window(w.Consumer, "has grown", func(n int) bool {
			seen.Sent(mq.Fill(t, b.queue, 100)...)
			return n > 4
		})
		seen.Wait(t)
		b.must(w.stop(t))
	}
	rejects, losses := b.proxy.Sent(proxy.Basic, proxy.BasicReject), b.logs.Count("not subscribed")
	if b.left(0, 0); len(seen.Duplicates())+rejects+losses > 0 {
		t.Errorf("%v; %d were rejected, and %d channels lost", &seen, rejects, losses)
	}
}

func TestAResizeCancelsFirstIfAChannelMayHaveOneConsumer(t *testing.T) {
	t.Parallel()
	b := newResizingBed(t)
	var refused atomic.Int32
	b.proxy.Deny(func(r proxy.Request) *proxy.Denial {
		// The proxy has counted this request already.
		if live := b.proxy.Sent(proxy.Basic, proxy.BasicConsume) - b.proxy.Sent(proxy.Basic, proxy.BasicCancel); !r.Consume || live-2*int(refused.Load()) < 2 {
			return nil
		}
		refused.Add(1)
		return &proxy.Denial{Code: 530, Text: "NOT_ALLOWED - reached maximum (1) of consumers per channel"}
	})
	b.conn = b.dial(b.url)
	c := b.consumer()
	for range 400 { // which takes several resizes
		b.next(c)
	}
	if refused.Load() != 1 {
		t.Errorf("it was refused %d times", refused.Load())
	}
}

func TestALossAtTheLastCancelIsReported(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Prefetch = prefetch.Fixed(10)
	b.fill(20)
	c := b.consumer()
	first := b.next(c)
	rig.Eventually(t, "the window is full", func() bool { return c.Status().Waiting == 9 })
	b.must(first.Ack())
	b.proxy.CutOn(proxy.Basic, proxy.BasicCancel)
	_ = c.Close(b.ctx)
	if b.logged("lost during a change of the subscription"); c.Status().LastKept == nil {
		t.Error("LastKept is nil")
	}
}

func TestStatusSaysWhatTheBrokerMayHaveKept(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(0)
	b.cfg.Acking, b.cfg.Key = acking.Auto, func(*envelope.Envelope) string { return "" } // so it cannot hand messages back
	mq.Fill(t, b.queue, 3000)
	cut := b.proxy.CutOn(proxy.Basic, proxy.BasicCancel)
	w := b.run(func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return nil })
	rig.Receive(t, "the cancel", cut)
	b.logged("lost during a change of the subscription")
	b.logged("subscribed again")
	probe := httptest.NewRecorder()
	health.Handler(w).ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/livez", nil))
	if kept := fmt.Sprint(w.Status().LastKept); !strings.Contains(kept, b.queue) || !strings.Contains(kept, "runbook") ||
		!strings.Contains(probe.Body.String(), `"last_kept":"the broker may have kept`) {
		t.Errorf("LastKept is %s, and the probe says %s", kept, probe.Body)
	}
}

func TestACrashDuringAResizeKeepsNoMessage(t *testing.T) {
	if mq.SkipIfEmbedded(t, "it needs a cluster"); !*nodeCrash {
		t.Skip("it starts three nodes; pass -node-crash")
	}
	cluster, err := rig.StartCluster(3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Stop() })
	url := func(node int) string { return "amqp://guest:guest@" + cluster.Nodes[node].Addr() + "/" }
	b := &bed{t: t, ctx: t.Context(), logs: rig.NewLogs(t), cfg: consumer.Config{Queue: "payments"}}
	atLeader := b.dial(url(0))
	b.conn = atLeader
	b.must(b.consumer().Close(b.ctx))
	pub, err := publisher.New(b.ctx, atLeader, publisher.Config{})
	b.must(err)
	var seen rig.Ledger
	for i := range 200 {
		seen.Sent(fmt.Sprint(i))
		b.must(pub.Publish(b.ctx, "payments", envelope.Message{ID: fmt.Sprint(i)}))
	}
	b.must(pub.Close(b.ctx))

	// The broker gets the cancel, and the client never gets its reply.
	link, through := rig.ProxyTo(t, url(1))
	link.SetDelay(100 * time.Millisecond)
	b.conn = b.dial(through)
	c := b.consumer()
	rig.Eventually(t, "it cancels", func() bool { b.hoard(c); return link.Sent(proxy.Basic, proxy.BasicCancel) > 0 })
	link.Stall(proxy.ToClient)
	link.Refuse(true)
	rig.Eventually(t, "the first subscription is gone", func() bool {
		list, err := cluster.Nodes[0].Ctl("-q", "list_consumers")
		return err == nil && !strings.Contains(list, "ackq-00000001")
	})
	b.must(cluster.Nodes[1].Kill())
	b.must(cluster.Nodes[1].Start())

	b.conn = atLeader
	b.run(acker(&seen))
	seen.Wait(t)
}
