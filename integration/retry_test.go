package integration_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

func TestAlwaysFailingMessage(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, other := mq.Exchange(t), mq.Queue(t)
		bindings := []broker.Binding{{Exchange: exchange, Key: "order.*"}}
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Topic}))
		b.must(b.conn.DeclareQueue(b.ctx, other, broker.QueueOptions{Bindings: bindings}))
		b.cfg.QueueOptions.Bindings = bindings

		sent := envelope.Message{
			ID: "m1", Body: []byte("body"), ContentType: "text/plain", ContentEncoding: "identity", CorrelationID: "c", ReplyTo: "r",
			Type: "order", AppID: "shop", Timestamp: time.Unix(1700000000, 0), Priority: 3, Headers: map[string]any{"tenant": "a"},
		}
		var runs journal[time.Time]
		w := b.run(func(_ context.Context, e *envelope.Envelope) error {
			if !reflect.DeepEqual(e.Message, sent) || e.Exchange != exchange || e.RoutingKey != "order.paid" || e.Attempt != len(runs.all())+1 {
				t.Errorf("run %d got %+v", len(runs.all())+1, e)
			}
			runs.add(time.Now())
			e.Headers["tenant"], e.ID, e.Attempt = "changed", "changed", 0
			return errBoom
		})
		p, err := publisher.New(b.ctx, b.conn, publisher.Config{Exchange: exchange})
		b.must(err)
		b.must(p.Publish(b.ctx, "order.paid", sent))

		d := mq.Take(t, b.dlq, 1)[0]
		b.must(w.stop(t))
		times := runs.all()
		if len(times) != 5 {
			t.Fatalf("ran %d times", len(times))
		}
		for i := range 4 {
			if gap := times[i+1].Sub(times[i]); gap < time.Second<<i-2*time.Millisecond { // the broker counts whole milliseconds
				t.Errorf("attempt %d came after only %v", i+2, gap)
			}
		}
		at, err := time.Parse(time.RFC3339, fmt.Sprint(d.Headers["ackq-failed-at"]))
		if err != nil || at.Before(times[4].Truncate(time.Millisecond)) || at.After(time.Now()) {
			t.Errorf("failed at %v (%v)", at, err)
		}
		delete(d.Headers, "ackq-failed-at")
		delete(d.Headers, "x-delivery-count")
		want := amqp.Table{
			"tenant": "a", "ackq-attempt": int64(5), "ackq-error": "boom",
			"ackq-queue": b.queue, "ackq-exchange": exchange, "ackq-routing-key": "order.paid",
		}
		if !reflect.DeepEqual(d.Headers, want) || d.MessageId != "m1" || string(d.Body) != "body" || d.DeliveryMode != amqp.Persistent {
			t.Errorf("parked as %+v", d)
		}
		b.left(0, 0)
		b.holds(other, 1)
	})
}

func TestRetriesThroughOneTierAndPostponing(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry = every(60*time.Millisecond, 6)
		b.fill(1)
		c := b.consumer()
		for attempt := 1; attempt <= 5; attempt++ {
			b.must(b.next(c).Postpone(0))
			e := b.next(c)
			b.must(e.Retry(errBoom))
			if v := e.Verdict(); e.Attempt != attempt || v.Outcome != envelope.Retried || v.Delay != 60*time.Millisecond {
				t.Fatalf("attempt %d came as %d, and got %+v", attempt, e.Attempt, v)
			}
		}
		b.must(b.next(c).Ack())
		b.must(c.Close(b.ctx))
		b.holds(b.queue+".retry.125ms", 0)
		b.left(0, 0)
	})
}

func TestALongDelayHoldsNothingUp(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Prefetch = prefetch.Fixed(1)
		ids := b.fill(2)
		c := b.consumer()
		b.must(b.next(c).RetryAfter(10*time.Minute, errBoom))
		began := time.Now()
		b.must(b.next(c).RetryAfter(300*time.Millisecond, errBoom))
		e := b.next(c)
		if e.ID != ids[1] || e.Attempt != 2 || time.Since(began) < 298*time.Millisecond {
			t.Fatalf("got attempt %d of %s after %v", e.Attempt, e.ID, time.Since(began))
		}
		b.retrying(1)
	})
}

func TestRetriesOutliveTheConsumerAndOtherQueues(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const n = 50 // more than it takes to jam a shared delay queue
		doomed := newBed(t, b.kind)
		for _, b := range []*bed{doomed, b} {
			b.cfg.Retry = every(2*time.Second, 2)
			b.fill(n)
			c := b.consumer()
			for range n {
				b.must(b.next(c).Retry(errBoom))
			}
			b.must(c.Close(b.ctx))
			b.must(b.conn.Close())
			mq.Delete(t, doomed.queue)
		}
		b.holds(b.queue, n)
	})
}

func TestCopyDropsWhatWouldMisrouteOrExpireIt(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		cc := mq.Queue(t)
		mq.Declare(t, cc, "classic", nil)
		b.cfg.Retry = every(1500*time.Millisecond, 2)
		c := b.consumer()
		first := make(chan *envelope.Envelope)
		go func() { e, _ := c.Next(b.ctx); first <- e }()
		b.await(c, health.Subscribed)
		mq.Publish(t, "", b.queue, amqp.Publishing{Expiration: "1000", Headers: amqp.Table{"CC": []any{cc}, "x-delivery-count": int64(7)}})

		e := rig.Receive(t, "the message", first)
		began := time.Now()
		b.must(e.Retry(errBoom))
		if e = b.next(c); time.Since(began) < 1498*time.Millisecond || e.TTL != time.Second || e.Headers != nil {
			t.Fatalf("came back after %v as %+v", time.Since(began), e)
		}
		b.must(e.Retry(errBoom))
		d := mq.Take(t, b.dlq, 1)[0]
		if d.Expiration != "" || d.Headers["CC"] != nil || d.Headers["x-death"] != nil ||
			d.Headers["ackq-original-expiration"] != "1000" || !reflect.DeepEqual(d.Headers["ackq-original-cc"], []any{cc}) {
			t.Fatalf("parked as %+v", d)
		}
		if n := mq.Ready(t, cc); n != 0 { // its own copy expired long ago
			t.Fatalf("the CC queue got %d more", n)
		}
	})
}

func TestRetryOfAnotherUsersMessage(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		uri, err := amqp.ParseURI(mq.URL(t))
		b.must(err)
		user := mq.AddUser(t, "pw")
		mq.SetPermissions(t, mq.Vhost(t), user, ".*", ".*", ".*")
		b.conn, b.cfg.Retry = b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t))), every(0, 2)
		c := b.consumer()
		mq.Publish(t, "", b.queue, amqp.Publishing{UserId: uri.Username})
		for _, verified := range []string{uri.Username, ""} {
			e := b.next(c)
			if e.UserID != verified || e.OriginalUserID != uri.Username {
				t.Fatalf("attempt %d has user %q, originally %q", e.Attempt, e.UserID, e.OriginalUserID)
			}
			b.must(e.Retry(errBoom))
		}
		if d := mq.Take(t, b.dlq, 1)[0]; d.Headers["ackq-original-user-id"] != uri.Username {
			t.Fatalf("parked with %v", d.Headers)
		}
	})
}

func TestHugeHeadersAndErrorsStillPark(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry = every(0, 2)
		var seen rig.Ledger
		b.run(func(_ context.Context, e *envelope.Envelope) error {
			seen.Handled(e.ID)
			return errors.New(strings.Repeat("é", 500_000))
		})
		for id, c := range map[string]struct{ size, runs int }{"small": {10, 2}, "large": {129_000, 2}, "brim": {130_500, 1}} {
			mq.Publish(t, "", b.queue, amqp.Publishing{MessageId: id, Headers: amqp.Table{"big": strings.Repeat("x", c.size)}})
			d := mq.Take(t, b.dlq, 1)[0]
			big, _ := d.Headers["big"].(string)
			cause, _ := d.Headers["ackq-error"].(string)
			if len(big) != c.size || cause == "" || len(cause) > 2048 || seen.Times(id) != c.runs {
				t.Errorf("%s ran %d times, and was parked with %d bytes of header and %d of error", id, seen.Times(id), len(big), len(cause))
			}
		}
		if n := b.conn.Status().Reconnects; n > 0 {
			t.Errorf("%d connections were lost", n)
		}
	})
}

func TestDeletedDerivedQueuesComeBack(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Retry = every(0, 2)
		var seen rig.Ledger
		b.run(func(_ context.Context, e *envelope.Envelope) error {
			seen.Handled(e.ID)
			return errBoom
		})
		for _, remove := range []func(){
			func() {},
			func() { mq.Delete(t, b.dlq); mq.Delete(t, b.queue+".retry.125ms") },
			func() { b.must(mq.Channel(t).ExchangeDelete(b.queue+".dlx", false, false)) },
		} {
			remove()
			id := mq.Fill(t, b.queue, 1)[0]
			b.holds(b.dlq, 1)
			if d := mq.Take(t, b.dlq, 1)[0]; d.MessageId != id || seen.Times(id) != 2 {
				t.Fatalf("parked %q, and %q ran %d times", d.MessageId, id, seen.Times(id))
			}
		}
	})
}

func TestRefusedCopiesStallAndLoseNothing(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, parked := mq.Exchange(t), mq.Queue(t)
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
		b.must(b.conn.DeclareQueue(b.ctx, parked, broker.QueueOptions{
			Type: broker.Classic, MaxLength: 1, NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange, Key: "dead"}},
		}))
		mq.Fill(t, parked, 1)
		b.cfg.QueueOptions.DeadLetterExchange, b.cfg.QueueOptions.DeadLetterKey = exchange, "dead"
		b.cfg.Prefetch = prefetch.Fixed(3)
		var arrived rig.Ledger
		arrived.Sent(b.fill(4)...)
		park := func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) }

		w := b.run(park)
		rig.Eventually(t, "it is stalled by the refusal", func() bool {
			s := w.Status()
			return s.State == health.Stalled && errors.Is(s.Err, publisher.ErrRefused)
		})
		b.logged("stalled")
		if acks, sent := b.proxy.Sent(proxy.Basic, proxy.BasicAck), b.proxy.Sent(proxy.Basic, proxy.BasicPublish); acks > 0 || sent > 40 {
			t.Errorf("sent %d acks and %d copies", acks, sent)
		}
		b.must(w.stop(t)) // failing copies do not hold up a shutdown
		b.holds(b.queue, 4)

		w = b.run(park)
		mq.Take(t, parked, 1)
		for range 4 {
			arrived.Handled(mq.Take(t, parked, 1)[0].MessageId)
		}
		b.must(w.stop(t))
		if len(arrived.Lost()) > 0 || mq.Exists(t, b.dlq) {
			t.Error(arrived.String())
		}
		b.holds(b.queue, 0)
	})
}

func TestWithoutConfigurePermission(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		user := mq.AddUser(t, "pw")
		mq.SetPermissions(t, mq.Vhost(t), user, "^$", ".*", ".*")
		admin := b.conn
		b.must(admin.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		b.conn, b.cfg.Retry = b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t))), every(200*time.Millisecond, 2)
		if _, err := consumer.New(b.ctx, b.conn, b.cfg); err == nil || !strings.Contains(err.Error(), "NoDeclare") {
			t.Fatalf("New returned %v", err)
		}

		b.cfg.NoDeclare = true
		b.fill(1)
		w := b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
		rig.Eventually(t, "the missing delay queue is reported", func() bool { return errors.Is(w.Status().Err, publisher.ErrUnroutable) })
		b.must(retry.Declare(b.ctx, admin, b.queue, 200*time.Millisecond))
		if d := mq.Take(t, b.dlq, 1)[0]; d.Headers["ackq-attempt"] != int64(2) {
			t.Fatalf("parked with %v", d.Headers)
		}
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

func TestExistingQueueIsUsedAsItIs(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		mq.Declare(t, b.queue, b.kind, nil)
		mq.Fill(t, b.queue, 2)
		b.cfg.QueueOptions = broker.QueueOptions{MaxLength: 5}
		if _, err := consumer.New(b.ctx, b.conn, b.cfg); err == nil || !strings.Contains(err.Error(), "x-max-length") {
			t.Fatalf("New returned %v", err)
		}

		b.cfg.QueueOptions = broker.QueueOptions{}
		for i, delay := range []time.Duration{60 * time.Millisecond, 100 * time.Millisecond} { // two deploys, one tier
			b.cfg.Retry = every(delay, 2)
			w := b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
			mq.Fill(t, b.queue, i)
			b.holds(b.dlq, 2+i)
			b.must(w.stop(t))
			if n := b.logs.Count("other arguments"); n != i+1 {
				t.Fatalf("%d warnings from %d consumers", n, i+1)
			}
		}
		b.left(0, 3)
	})
}

func TestTemporaryQueueRetriesInPlace(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	exchange := mq.Exchange(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
	b.cfg = consumer.Config{
		QueueOptions: broker.QueueOptions{Exclusive: true, Bindings: []broker.Binding{{Exchange: exchange}}},
		Retry:        every(0, 3),
	}
	var attempts journal[int]
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		attempts.add(e.Attempt)
		return errBoom
	})
	b.await(w.Consumer, health.Subscribed)
	b.proxy.Cut()
	b.logged("subscribed again")

	mq.Publish(t, exchange, "", amqp.Publishing{})
	b.logged("was dropped")
	if got := attempts.all(); !reflect.DeepEqual(got, []int{1, 2, 3}) || mq.Exists(t, w.Queue()+".dlq") || mq.Exists(t, w.Queue()+".retry.125ms") {
		t.Errorf("attempts were %v, or a derived queue exists", got)
	}
	b.must(w.stop(t))
	if mq.Exists(t, w.Queue()) {
		t.Error("the unnamed queue outlived its consumer")
	}
}

func TestUnsendableCopyIsLeftToTheBroker(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) { // serial: it lowers the broker's size limit
		b := newBed(t, kind)
		b.must(b.consumer().Close(b.ctx))
		body := make([]byte, 2000)
		mq.Publish(t, "", b.queue, amqp.Publishing{Body: body})
		limit := func(n string) {
			mq.Ctl(t, "eval", "application:set_env(rabbit, max_message_size, "+n+"), persistent_term:put(max_message_size, "+n+").")
		}
		defer limit(mq.Ctl(t, "eval", "element(2, application:get_env(rabbit, max_message_size))."))
		limit("1000")

		if kind == "classic" { // which would drop what its dead-letter queue does not take
			b.quorumServer("stop", b.dlq)
		}
		w := b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
		if kind == "classic" {
			rig.Eventually(t, "Status says why it waits", func() bool { return strings.Contains(fmt.Sprint(w.Status().Err), "does not answer") })
			b.quorumServer("restart", b.dlq)
		}
		if d := mq.Take(t, b.dlq, 1)[0]; len(d.Body) != len(body) || d.Headers["x-first-death-reason"] != "rejected" {
			t.Fatalf("parked %d bytes with %v", len(d.Body), d.Headers)
		}
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

func TestADelayOutlastsTheAckTimeout(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		tick := mq.ChannelTick(t)
		b.cfg.QueueOptions.AckTimeout = 2 * time.Second
		b.fill(1)
		c := b.consumer()
		// A busy broker can spend the whole timeout on creating the delay queue. The message then comes again.
		var retried *envelope.Envelope
		rig.Eventually(t, "a retry is committed", func() bool {
			retried = b.next(c)
			return retried.RetryAfter(2*time.Second+2*tick+100*time.Millisecond, errBoom) == nil && retried.Commit(b.ctx) == nil
		})
		timeouts := b.logs.Count("not subscribed")
		if e := b.next(c); e.Attempt < 2 || e.Attempt > retried.Attempt+1 || b.logs.Count("not subscribed") > timeouts {
			t.Errorf("got attempt %d after attempt %d, and the log is\n%s", e.Attempt, retried.Attempt, b.logs)
		}
	})
}

func TestARefusedRetryIsNotAcked(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		delay := b.queue + ".retry.1s"
		mq.Declare(t, delay, "classic", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
		b.fill(1)
		b.cfg.NoDeclare = true
		w := b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
		rig.Eventually(t, "the refusal is reported", func() bool { return errors.Is(w.Status().Err, publisher.ErrRefused) })
		b.must(w.stop(t))
		b.left(1, 0)
	})
}
