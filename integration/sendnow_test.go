package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/sendnow"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
)

const (
	// longWait begins in longLevel, even if it takes a while to send, and stays there until the test ends.
	longWait  = 250 * time.Second
	longLevel = "ackq.delay.retry.128s"
)

func (b *bed) sendNow(queues ...string) (int, error) {
	return sendnow.Queue(b.ctx, handle.Link(b.conn), queues, nil)
}

func (b *bed) sendsNow(want int, queues ...string) {
	b.t.Helper()
	if n, err := b.sendNow(queues...); n != want || err != nil {
		b.t.Fatalf("it sent %d with the error %v, want %d", n, err, want)
	}
}

// waitingRetries puts n retries in the levels as a consumer does, for each of queues in turn. Their IDs count from 0.
func (b *bed) waitingRetries(n int, wait time.Duration, body []byte, queues ...string) {
	b.t.Helper()
	conn := handle.Link(b.conn)
	out := pipe.New(conn, 1024)
	defer out.Abort()
	levels := delay.NewLevels(conn, &topology.Declarer{Log: conn.Log})
	b.must(levels.Declare(b.ctx, wait)) // first, so that it takes none of the wait
	sender := delay.NewSender(levels, out, delay.Config{Retries: true})
	for i := range n {
		queue, it := queues[i%len(queues)], new(pipe.Item)
		d := amqp.Delivery{MessageId: strconv.Itoa(i), Body: body, DeliveryMode: amqp.Persistent}
		p, _ := header.Copy(&d, header.History{Queue: queue, RoutingKey: queue, Attempts: 1}, 1<<16)
		header.WriteDue(p.Headers, wait)
		b.must(sender.Prepare(b.ctx, it, delay.NewMessage(delay.Target{Key: queue}, p, wait)))
		b.must(out.Send(b.ctx, it))
	}
	b.must(out.Flush(b.ctx))
}

func (b *policyBed) hasReady(queue string, n int) {
	b.t.Helper()
	rig.Eventually(b.t, fmt.Sprintf("%s holds %d", queue, n), func() bool { return b.mq.Ready(b.t, queue) == n })
}

func TestSendNowRunsRetriesAndLeavesScheduledMessages(t *testing.T) {
	b := newPolicyBed(t)
	b.must(b.conn.DeclareExchange(b.ctx, "events", broker.ExchangeOptions{Type: broker.Topic}))
	b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: "events", Key: "#"}}
	b.cfg.Retry = every(longWait, 5)
	c, pub := b.consumer(), b.publisherTo(publisher.Config{Exchange: "events"})
	sent := map[string]envelope.Message{
		"retried":   {ID: "retried", Body: []byte("body"), Type: "order", TTL: time.Hour, Headers: map[string]any{"tenant": "a"}},
		"high":      {ID: "high", Body: []byte("body"), Priority: 9},
		"postponed": {ID: "postponed", Body: []byte("body")},
	}
	for _, m := range sent {
		b.must(pub.Publish(b.ctx, "order.new", m))
		if e := b.next(c); e.ID == "postponed" {
			b.must(e.Postpone(longWait))
		} else {
			b.must(e.Retry(errBoom))
		}
	}
	b.scheduleAll(b.publisherTo(publisher.Config{}), b.queue, 1, longWait)
	b.retrying(3)
	b.hasReady(longLevel, 3)
	b.hasReady("ackq.delay.retry.high.128s", 1)

	var reported int
	n, err := sendnow.Queue(b.ctx, handle.Link(b.conn), []string{b.queue}, func(sent int) { reported = sent })
	if n != 3 || reported != 3 || err != nil {
		t.Fatalf("it sent %d and reported %d, with the error %v", n, reported, err)
	}
	for range 3 {
		e, attempt := b.next(c), 2
		if e.ID == "postponed" {
			attempt = 1
		}
		if !reflect.DeepEqual(e.Message, sent[e.ID]) || e.Attempt != attempt || e.Exchange != "events" || e.RoutingKey != "order.new" || e.Redelivered {
			t.Errorf("got %+v", e)
		}
		b.must(e.Ack())
	}
	if left := b.sharedDelays(b.queue); left.Ready != 0 || left.Scheduled != 1 {
		t.Errorf("the count is %+v, want only the scheduled message", left)
	}
	b.sendsNow(0, b.queue)
}

func TestSendNowEmptiesTiersAndLetsTheQueueBeDeleted(t *testing.T) {
	b := newPolicyBed(t)
	queues := []string{"orders-0", "orders-1"}
	for _, queue := range queues {
		b.mq.Declare(t, queue, "classic", nil)
	}
	b.waitingRetries(2, longWait, nil, queues...)
	tier := topology.DelayQueue("orders-1", 256*time.Second)
	b.mq.Declare(t, tier.Name, "quorum", tier.Args)
	history := amqp.Table{
		"ackq-queue": "orders-1", "ackq-attempt": int64(3), "ackq-exchange": "orders", "ackq-routing-key": "alice", "ackq-key": "alice",
		"ackq-error": "boom", "ackq-failed-at": "2024-03-09T14:05:06.789Z", "ackq-original-expiration": "60000",
	}
	b.mq.Publish(t, "", tier.Name, amqp.Publishing{Headers: history, Expiration: "200000"})

	b.sendsNow(3, queues...)
	got := append(b.mq.Take(t, "orders-0", 1), b.mq.Take(t, "orders-1", 2)...)
	for _, d := range got {
		delete(d.Headers, "ackq-original-send-id")
		if d.Expiration != "" || len(d.Headers) != 4 && !reflect.DeepEqual(d.Headers, history) {
			t.Errorf("a copy has the expiration %q and the headers %v", d.Expiration, d.Headers)
		}
	}
	ctx, cancel := context.WithTimeout(b.ctx, rig.Timeout) // less than longWait
	defer cancel()
	b.must(b.conn.DeleteQueue(ctx, "orders-0", broker.DeleteQueueOptions{}))
}

func TestSendNowKeepsTheOrderOfOtherMessages(t *testing.T) {
	const n = 3000 // more than one batch of them is sent
	b := newPolicyBed(t)
	b.mq.Declare(t, b.queue, "classic", nil)
	b.mq.Declare(t, "third", "classic", nil)
	b.waitingRetries(n, longWait, nil, b.queue, "other", b.queue, b.queue, "third")
	through, url := rig.ProxyTo(t, b.url)
	conn := handle.Link(b.dial(url))

	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	total, err := sendnow.Queue(ctx, conn, []string{b.queue}, func(int) { cancel() })
	if !errors.Is(err, context.Canceled) || total == 0 || b.mq.Ready(t, b.queue) != total {
		t.Fatalf("a cancelled call sent %d, with the error %v", total, err)
	}
	b.retrying(n*3/5 - total)

	acked := through.CutOn(60, 80) // basic.ack
	repeated, err := sendnow.Queue(b.ctx, conn, []string{b.queue}, nil)
	if rig.Receive(t, "the cut", acked); err == nil || !strings.Contains(err.Error(), "run this again") {
		t.Fatalf("a call that was cut returned %v", err)
	}

	var calls sync.WaitGroup
	var sent atomic.Int64
	for _, queue := range []string{b.queue, b.queue, "third"} {
		calls.Go(func() {
			n, err := b.sendNow(queue)
			if sent.Add(int64(n)); err != nil {
				t.Error(err)
			}
		})
	}
	if calls.Wait(); total+int(sent.Load()) != n*4/5 {
		t.Errorf("%d were sent, want %d", total+int(sent.Load()), n*4/5)
	}
	b.hasReady(b.queue, n*3/5+repeated)
	b.retrying(0)

	b.hasReady(longLevel, n/5)
	for i, d := range b.mq.Take(t, longLevel, n/5) {
		if want := strconv.Itoa(5*i + 1); d.MessageId != want {
			t.Fatalf("message %d of the level is %s, want %s", i, d.MessageId, want)
		}
	}
}

// The tests of package sendnow cut at every step. These are the ones at which a real broker could differ.
func TestSendNowLosesNothingWhereverItIsCut(t *testing.T) {
	const each = 40 // over the 32 acks that a quorum queue takes at once
	b := newPolicyBed(t)
	b.mq.Declare(t, b.queue, "classic", nil)
	through, url := rig.ProxyTo(t, b.url)
	conn := handle.Link(b.dial(url))
	for i, step := range [][2]uint16{{60, 80}, {60, 70}, {20, 40}} { // ack, get, and the close of a channel
		b.waitingRetries(2*each, longWait, nil, b.queue, "other")
		var cut <-chan struct{}
		if i == 0 {
			cut = through.CutOn(step[0], step[1])
		}
		n, err := sendnow.Queue(b.ctx, conn, []string{b.queue}, func(sent int) {
			if cut == nil && sent >= each { // more if the last cut has lost acks
				cut = through.CutOn(step[0], step[1])
			}
		})
		rig.Receive(t, fmt.Sprintf("the cut at %v, after it had sent %d with the error %v", step, n, err), cut)
		_, err = b.sendNow(b.queue)
		b.must(err)
		var seen rig.Ledger
		for _, d := range b.mq.Take(t, b.queue, b.mq.Ready(t, b.queue)) {
			seen.Handled(d.MessageId)
		}
		if seen.Distinct() != each {
			t.Fatalf("after a cut at %v: %v", step, &seen)
		}
		b.retrying(0)
	}
}

// A message that has been held must not wait for its time again.
func TestSendNowLeavesTheExpiryOfOtherMessages(t *testing.T) {
	const expiry = 2 * time.Second
	b := newPolicyBed(t)
	b.mq.Declare(t, b.queue, "classic", nil)
	b.waitingRetries(1, longWait, nil, b.queue)
	b.mq.Publish(t, "", longLevel, amqp.Publishing{
		MessageId: "scheduled", Expiration: strconv.FormatInt(expiry.Milliseconds(), 10), Headers: amqp.Table{"ackq-to": delay.QueueExit(b.queue).Name},
	})
	expired := time.After(expiry + 100*time.Millisecond)
	if n, err := sendnow.Queue(b.ctx, handle.Link(b.conn), []string{b.queue}, func(int) { <-expired }); n != 1 || err != nil {
		t.Fatalf("it sent %d with the error %v", n, err)
	}
	rig.Eventually(t, "the level has its messages back", func() bool { return b.mq.Consumers(t, longLevel) == 0 })
	if _, waits, err := b.mq.Channel(t).Get(longLevel, false); waits || err != nil {
		t.Fatalf("the level still has the message: %v, %v", waits, err)
	}
	if got := b.mq.Take(t, b.queue, 2); got[0].MessageId != "0" || got[1].MessageId != "scheduled" {
		t.Errorf("got %s and %s", got[0].MessageId, got[1].MessageId)
	}
}

// So the messages that a call has held can look redelivered.
func TestProtocolAnExpiredMessageKeepsItsDeliveryCount(t *testing.T) {
	r := newRaw(t, "quorum")
	mq.Declare(t, r.d, "quorum", nil)
	r.must(r.declare("x-dead-letter-exchange", "", "x-dead-letter-routing-key", r.d, "x-dead-letter-strategy", "at-least-once", "x-overflow", "reject-publish"))
	deliveries := r.consume("t", 1)
	r.must(r.Publish("", r.q, false, false, amqp.Publishing{MessageId: "a", Expiration: "200"}))
	r.expect(deliveries, "a")
	r.must(r.Close())
	d := r.holds(r.d, "a")[0]
	if kept := mq.AtLeast(t, 4, 0); d.Redelivered != kept || kept && d.Headers["x-delivery-count"] != int64(1) {
		t.Errorf("redelivered is %v, with the headers %v", d.Redelivered, d.Headers)
	}
}

// So a call that is cut returns a whole level, and not only the part that it has read.
func TestProtocolAQuorumQueueFillsAWindowThatIsNotRead(t *testing.T) {
	const n = 200
	r := newRaw(t, "quorum")
	r.must(r.declare())
	mq.Publish(t, "", r.q, slices.Repeat([]amqp.Publishing{{Body: make([]byte, 64<<10)}}, n)...)
	through, url := mq.Proxy(t)
	conn, err := amqp.Dial(url)
	r.must(err)
	ch, err := conn.Channel()
	r.must(err)
	r.must(ch.Qos(n, 0, false))
	through.Stall(proxy.ToClient)
	const noWait = true
	r.must(second(ch.Consume(r.q, "t", false, false, false, noWait, nil)))
	rig.Eventually(t, "it has subscribed", func() bool { return mq.Consumers(t, r.q) == 1 })
	through.Cut()
	rig.Eventually(t, "all are back", func() bool { return mq.Consumers(t, r.q) == 0 && mq.Ready(t, r.q) == n })
	if i := slices.IndexFunc(mq.Take(t, r.q, n), func(d amqp.Delivery) bool { return !d.Redelivered }); i >= 0 {
		t.Errorf("message %d had not been delivered", i)
	}
}

func TestSendNowSendsEachOnceWhileTheyFailAgain(t *testing.T) {
	const n = 20
	b := newPolicyBed(t)
	var runs rig.Ledger
	c := b.consumer()
	b.waitingRetries(n, longWait, nil, b.queue)
	got, err := sendnow.Queue(b.ctx, handle.Link(b.conn), []string{b.queue}, func(sent int) {
		for runs.Distinct() < min(sent, n) { // they fail again, into a level that is yet to be read
			e := b.next(c)
			runs.Handled(e.ID)
			b.must(e.RetryAfter(longWait/2, errBoom))
		}
		if sent <= n {
			b.hasReady("ackq.delay.retry.64s", sent)
		}
	})
	if got != n || err != nil {
		t.Errorf("it sent %d with the error %v, want %d", got, err, n)
	}
	b.retrying(n)
	b.sendsNow(n, b.queue)
}

func TestSendNowSaysWhyItCannot(t *testing.T) {
	b := newPolicyBed(t)
	b.waitingRetries(3, longWait, nil, b.queue)
	left := 3
	fails := func(conn *broker.Conn, want int, text string) {
		t.Helper()
		if n, err := sendnow.Queue(b.ctx, handle.Link(conn), []string{b.queue}, nil); n != want || !strings.Contains(fmt.Sprint(err), text) {
			t.Errorf("it sent %d with the error %v, want %d and %q", n, err, want, text)
		}
		left -= want
		b.hasReady(longLevel, left)
	}
	fails(b.conn, 0, `"payments" does not exist; declare it`)

	b.mq.Declare(t, b.queue, "classic", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	fails(b.conn, 1, `"payments" is full or unavailable; make room`)
	b.retrying(2)

	user := mq.AddUser(t, "secret")
	url := mq.URLFor(t, user, "secret", b.vhost)
	mq.SetPermissions(t, b.vhost, user, ".*", "^$", ".*")
	fails(b.dial(url), 0, `write permission on "amq.default"`)
	mq.SetPermissions(t, b.vhost, user, ".*", ".*", `^(payments|ackq\.delay\.(count|send|to))`)
	fails(b.dial(url), 0, fmt.Sprintf("%q; grant the user configure and read permission", longLevel))
}

var sendNowAmong = flag.Int("send-now-among", 0, "measure sending 10,000 retries now, among this many in all")

func TestSendNowSpeed(t *testing.T) {
	const mine = 10_000
	if *sendNowAmong < mine {
		t.Skip("set -send-now-among to 10000 or more")
	}
	b := newPolicyBed(t)
	b.mq.Declare(t, b.queue, "quorum", nil)
	queues := append([]string{b.queue}, slices.Repeat([]string{"other"}, *sendNowAmong/mine-1)...)
	b.waitingRetries(mine*len(queues), 1000*time.Second, make([]byte, 256), queues...)
	began := time.Now()
	b.sendsNow(mine, b.queue)
	t.Logf("sent %d among %d in %v", mine, mine*len(queues), time.Since(began))
	b.hasReady(b.queue, mine)
	b.hasReady("ackq.delay.retry.512s", mine*(len(queues)-1))
	t.Logf("the others were back after %v", time.Since(began))
	b.retrying(0)
}
