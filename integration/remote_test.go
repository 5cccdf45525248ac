package integration_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// An onCall steers the workers of a bed, over a connection of its own.
type onCall struct {
	*remote.Observer
	b     *bed
	name  string
	admin *broker.Conn
	conn  *link.Conn
}

func newOnCall(b *bed, name string) *onCall {
	b.cfg.RemoteControl = true
	o := &onCall{b: b, name: name, admin: b.dial(mq.URL(b.t))}
	o.conn = handle.Link(o.admin)
	o.Observer = remote.NewObserver(o.conn)
	b.t.Cleanup(func() {
		o.Close()
		b.must(remote.Remove(b.ctx, o.conn, name))
	})
	return o
}

func (o *onCall) setPaused(want bool) {
	o.b.t.Helper()
	o.b.must(remote.SetPaused(o.b.ctx, o.conn, o.name, want))
	if paused, err := o.Paused(o.b.ctx, o.name); err != nil || paused != want {
		o.b.t.Fatalf("Paused is %v, %v", paused, err)
	}
}

// sees waits until n workers answer, all in that state and with that many partitions.
func (o *onCall) sees(n int, state string, partitions int) (reports []remote.Report) {
	o.b.t.Helper()
	defer func() {
		if o.b.t.Failed() {
			o.b.t.Logf("the last answers were %+v", reports)
		}
	}()
	rig.Eventually(o.b.t, fmt.Sprintf("%d workers are %s", n, state), func() bool {
		all, err := o.Workers(o.b.ctx, []string{o.name})
		o.b.must(err)
		reports = all[o.name]
		return len(reports) == n && !slices.ContainsFunc(reports, func(r remote.Report) bool { return r.State != state || len(r.Partitions) != partitions })
	})
	return reports
}

func TestRemotePauseReachesWorkersThatStartOrReconnect(t *testing.T) {
	t.Parallel()
	for _, mode := range []acking.Mode{acking.Manual, acking.Auto} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			o := newOnCall(b, b.queue)
			b.cfg.Acking = mode
			var seen rig.Ledger
			first := b.run(acker(&seen))
			b.await(first.Consumer, health.Subscribed)
			o.setPaused(true)
			b.await(first.Consumer, health.Paused)
			b.logged("paused by an operator")
			o.setPaused(false)
			b.await(first.Consumer, health.Subscribed)

			b.proxy.Refuse(true)
			b.proxy.Cut()
			o.setPaused(true)
			rig.Eventually(t, "the queue has no consumer", func() bool { return mq.Consumers(t, b.queue) == 0 })
			seen.Sent(mq.Fill(t, b.queue, 20)...)
			b.proxy.Refuse(false)
			b.run(acker(&seen))
			reports := o.sees(2, "paused", 0)
			if seen.Distinct() > 0 || mq.Ready(t, b.queue) != 20 || !strings.HasSuffix(reports[0].Reason, "ackq resume "+b.queue) {
				t.Errorf("while paused: %v, %+v", &seen, reports)
			}
			o.setPaused(false)
			seen.Wait(t)
			b.must(first.stop(t))
		})
	}
}

func TestRemotePauseOfPartitions(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.cfg.Queue, b.cfg.Partitions = mq.PartitionedQueue(t, 2), 2
	o := newOnCall(b, b.cfg.Queue)
	var seen rig.Ledger
	o.setPaused(true)
	workers := []*worker{b.run(acker(&seen)), b.run(acker(&seen))}
	pub, err := publisher.New(b.ctx, o.admin, publisher.Config{Exchange: o.name, Partitions: 2})
	b.must(err)
	for _, id := range strings.Split("abcdefgh", "") {
		seen.Sent(id)
		b.must(pub.Publish(b.ctx, id, envelope.Message{ID: id}))
	}
	b.must(pub.Close(b.ctx))
	if o.sees(2, "paused", 0); seen.Distinct() > 0 {
		t.Errorf("while paused: %v", &seen)
	}
	o.setPaused(false)
	seen.Wait(t)
	o.sees(2, "subscribed", 1)
	for _, w := range workers {
		b.must(w.stop(t))
	}
}

func TestRemoteControlOfAStreamGroup(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	o := newOnCall(c.bed, c.queue+"@g")
	c.cfg.Group, c.cfg.RemoteControl, c.cfg.Retry = "g", true, every(time.Hour, 2)
	c.append(c.partition(1), 3, 0)
	o.setPaused(true)
	r := c.reader()
	go func() {
		_ = r.Run(c.ctx, func(_ context.Context, e *envelope.Envelope) error {
			if e.Attempt == 1 {
				return errBoom
			}
			return e.Ack()
		})
	}()
	rig.Eventually(t, "the messages have arrived", func() bool { return r.Status().Waiting == 3 })
	if o.sees(1, "paused", 2); r.Status().HandedOut > 0 {
		t.Errorf("while paused: %+v", r.Status())
	}
	o.setPaused(false)
	rig.Eventually(t, "all wait for a retry", func() bool { s := r.Status(); return s.Retried == 3 && s.Active == 0 })
	if n, err := remote.RetryNow(c.ctx, o.conn, o.name); err != nil || n > 3 { // a slow answer is not counted
		t.Errorf("RetryNow returned %d, %v", n, err)
	}
	rig.Eventually(t, "all are acked", func() bool { return r.Status().Acked == 3 })
	c.must(r.Close(c.ctx))
}

func TestRemoteRetryOnATemporaryQueueWithAnAwkwardName(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.cfg.Queue = b.queue + strings.Repeat("語", 50)
	b.cfg.QueueOptions.Exclusive, b.cfg.QueueOptions.NoDeadLetter, b.cfg.Retry = true, true, every(10*time.Minute, 2)
	o := newOnCall(b, b.cfg.Queue)
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if e.Attempt == 1 {
			return errBoom
		}
		return e.Ack()
	})
	mq.Fill(t, b.cfg.Queue, 2)
	rig.Eventually(t, "both wait for a retry", func() bool { s := w.Status(); return s.Retried == 2 && s.Active == 0 })
	if r := o.sees(1, "subscribed", 0)[0]; r.WaitingFor != "retry" || r.Retried != 2 || r.Window == 0 {
		t.Errorf("the report is %+v", r)
	}
	_, err := remote.RetryNow(b.ctx, o.conn, o.name)
	b.must(err)
	rig.Eventually(t, "both are acked", func() bool { return w.Status().Acked == 2 })
	o.setPaused(true)
	b.await(w.Consumer, health.Paused)
	if b.conn.Status().Reconnects+o.admin.Status().Reconnects > 0 {
		t.Error("the broker has closed a connection")
	}
}

// Each of these binds and unbinds an exchange that the broker deletes with its last binding.
func TestManyRemoteWorkersStartAtOnce(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	o := newOnCall(b, b.queue)
	const n = 12
	var starts, runs sync.WaitGroup
	defer runs.Wait()
	ctx, stop := context.WithCancel(b.ctx)
	defer stop()
	for range n {
		starts.Go(func() {
			c, err := consumer.New(b.ctx, b.conn, b.cfg)
			if err != nil {
				t.Error(err)
				return
			}
			runs.Go(func() { _ = c.Run(ctx, acker(new(rig.Ledger))) })
		})
	}
	starts.Wait()
	o.sees(n, "subscribed", 0)
}

func TestDeleteQueueEndsARemotePause(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	o := newOnCall(b, b.queue)
	b.fill(0)
	own := b.queue + ".paused" // the program's own exchange
	ch := mq.Channel(t)
	b.must(ch.ExchangeDeclare(own, "fanout", false, false, false, false, nil))
	o.setPaused(true)
	b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
	if paused, err := o.Paused(b.ctx, b.queue); paused || err != nil {
		t.Errorf("Paused is %v, %v", paused, err)
	}
	b.must(ch.ExchangeDeclarePassive(own, "fanout", false, false, false, false, nil))
	b.must(ch.ExchangeDelete(own, false, false))
}

func TestRemoteControlThatIsRefusedLaterShowsInStatus(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	newOnCall(b, b.queue)
	var refuse atomic.Bool
	b.proxy.Deny(func(r proxy.Request) *proxy.Denial {
		if !refuse.Load() || !strings.HasPrefix(r.Name, topology.ControlOf(b.queue).Prefix) {
			return nil
		}
		return &proxy.Denial{Code: 403, Text: "ACCESS_REFUSED - configure access refused"}
	})
	var seen rig.Ledger
	w := b.run(acker(&seen))
	b.await(w.Consumer, health.Subscribed)
	refuse.Store(true)
	b.proxy.Cut()
	rig.Eventually(t, "Status names the permission", func() bool { return strings.Contains(fmt.Sprint(w.Status().Err), "permission on the names") })
	seen.Sent(mq.Fill(t, b.queue, 3)...)
	seen.Wait(t)
	if _, err := consumer.New(b.ctx, b.conn, b.cfg); err == nil || !strings.Contains(err.Error(), "Config.RemoteControl: remote control needs") {
		t.Errorf("New returned %v", err)
	}
}

func TestRemoteControlPermissions(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	user := mq.AddUser(t, "pw")
	o := newOnCall(b, b.queue)
	b.fill(0)
	b.cfg.NoDeclare = true
	own := "^" + regexp.QuoteMeta(b.queue)
	plain, control := own+`(\.dl[qx].*|\.retry\..*|\.suspects)?$`, own+`(\.ackq\..*)?$`

	mq.SetPermissions(t, mq.Vhost(t), user, control, control, control)
	b.conn = b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t)))
	w := b.run(acker(new(rig.Ledger)))
	o.sees(1, "subscribed", 0)

	mq.SetPermissions(t, mq.Vhost(t), user, plain, plain, ".*")
	limited := b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t)))
	onlooker := remote.NewObserver(handle.Link(limited))
	defer onlooker.Close()
	_, newErr := consumer.New(b.ctx, limited, b.cfg)
	_, askErr := onlooker.Workers(b.ctx, []string{b.queue})
	for _, err := range []error{newErr, askErr, remote.SetPaused(b.ctx, handle.Link(limited), b.queue, true)} {
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("names that begin with %q", b.queue+".ackq.")) {
			t.Errorf("the error is %v", err)
		}
	}
	for _, want := range []bool{false, false, false, true} {
		if want {
			o.setPaused(true)
		}
		if paused, err := onlooker.Paused(b.ctx, b.queue); err != nil || paused != want {
			t.Errorf("to a user who may only look, Paused is %v, %v", paused, err)
		}
	}
	b.must(w.stop(t))
	b.must(limited.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
	if err := remote.Remove(b.ctx, handle.Link(limited), b.queue); err == nil {
		t.Error("Remove has left a pause behind, and returned nil")
	}
}

// It also covers sendnow, since no other test can run during an alarm.
func TestRemotePauseWorksAndSendNowRefusesDuringAnAlarm(t *testing.T) {
	b := newBed(t, "classic")
	o := newOnCall(b, b.queue)
	var seen rig.Ledger
	w := b.run(acker(&seen))
	tier := topology.DelayQueue(b.queue, 256*time.Second)
	mq.Declare(t, tier.Name, "quorum", tier.Args)
	mq.Publish(t, "", tier.Name, amqp.Publishing{MessageId: "retry", Headers: amqp.Table{"ackq-queue": b.queue}})
	seen.Sent("retry")
	o.sees(1, "subscribed", 0)

	clearAlarm := mq.Alarm(t)
	subscriptions := b.proxy.Sent(60, 20) // basic.consume
	if n, err := b.sendNow(b.queue); n != 0 || !strings.Contains(fmt.Sprint(err), "blocked publishing") {
		t.Errorf("it sent %d with the error %v", n, err)
	} else if n := b.proxy.Sent(60, 20) - subscriptions; n > 0 {
		t.Errorf("it has subscribed %d times", n)
	}
	for range 2 {
		if _, err := o.Workers(b.ctx, []string{b.queue}); err == nil || !strings.Contains(err.Error(), "blocked publishing") {
			t.Errorf("Workers returned %v", err)
		}
	}
	o.setPaused(true)
	b.await(w.Consumer, health.Paused)

	clearAlarm()
	rig.Eventually(t, "both may publish", func() bool { return o.conn.PublishErr() == nil && handle.Link(b.conn).PublishErr() == nil })
	o.sees(1, "paused", 0)
	b.sendsNow(1, b.queue)
	o.setPaused(false)
	seen.Wait(t)
}
