package integration_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

func (b *bed) wantRefusal(err, want error, names string) {
	b.t.Helper()
	if dialWantErr(b.t, err, names); !errors.Is(err, want) {
		b.t.Fatalf("got %v, want %v", err, want)
	}
}

func TestADeletedQueueStaysDeleted(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		b.must(retry.Declare(b.ctx, b.conn, b.queue, 0))
		mq.Declare(t, b.queue+".suspects", "quorum", nil)
		for range 2 {
			b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}))
		}
		b.reconnect()
		pubNew(t, b.conn, publisher.Config{}) // its socket declares too
		b.wantTopology(false, false, false)
		if mq.Exists(t, b.queue+".retry.125ms") || mq.Exists(t, b.queue+".suspects") {
			t.Error("a queue named after it is left")
		}
	})
}

func TestDeleteQueueLosesNoMessageUnlessForced(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		delay := b.queue + ".retry.4096s"
		b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		mq.Declare(t, delay, "quorum", nil)
		for _, queue := range []string{b.dlq, b.queue, delay} {
			mq.Fill(t, queue, 1)
			b.holds(queue, 1)
			b.wantRefusal(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}), broker.ErrNotEmpty, fmt.Sprintf("%q holds", queue))
			b.wantTopology(true, true, true)
			b.holds(queue, 1)
		}
		mq.Delete(t, b.queue)
		b.reconnect()
		b.wantTopology(true, true, true) // a refusal forgets nothing

		b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true, KeepDeadLetters: true}))
		b.wantTopology(false, true, true)
		b.holds(b.dlq, 1)
		b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
		if b.wantTopology(false, false, false); mq.Exists(t, delay) {
			t.Error("the delay queue is left")
		}
	})
}

func TestDeleteQueueRefusesOneInUse(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(1)
		c := b.consumer()
		e := b.next(c)
		b.wantRefusal(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}), broker.ErrInUse, "has consumers")
		b.must(e.Ack())
		b.must(c.Close(b.ctx))

		other := mq.Queue(t)
		b.must(b.conn.DeclareQueue(b.ctx, other, plainQueue(broker.Binding{Exchange: b.queue + ".dlx"})))
		b.left(0, 0)
		b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
		b.wantTopology(false, false, true)
	})
}

func TestDeleteQueueWithOtherNamesAndTypes(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	accented := b.queue[len(b.queue)-10:] + "-очередь"
	t.Cleanup(func() { mq.Delete(t, accented) })
	mq.Declare(t, accented, "classic", nil)
	dialWantErr(t, b.conn.DeleteQueue(b.ctx, accented+"\n", broker.DeleteQueueOptions{}), "line break")
	dialWantErr(t, b.conn.DeleteQueue(b.ctx, "", broker.DeleteQueueOptions{}), "needs the name")
	dialWantErr(t, b.conn.DeleteExchange(b.ctx, "", broker.DeleteExchangeOptions{}), "needs the name")
	if err := b.conn.DeleteQueue(b.ctx, accented, broker.DeleteQueueOptions{}); mq.AtLeast(t, 4, 0) {
		b.must(err)
	} else {
		dialWantErr(t, err, "not Latin-1")
	}
	b.must(b.conn.DeleteQueue(b.ctx, accented, broker.DeleteQueueOptions{Force: true}))
	mq.Declare(t, accented, "quorum", nil) // which shows that the classic one is gone

	long := topoExisting{}.declare(t, 251)
	b.must(b.conn.DeleteQueue(b.ctx, long, broker.DeleteQueueOptions{}))

	private := mq.Queue(t)
	b.must(b.conn.DeclareQueue(b.ctx, private, broker.QueueOptions{Exclusive: true}))
	b.must(b.conn.DeleteQueue(b.ctx, private, broker.DeleteQueueOptions{}))

	mq.Declare(t, b.queue, "stream", nil)
	b.wantRefusal(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}), broker.ErrNotEmpty, "is a stream")
	b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))

	if n := b.conn.Status().Reconnects; n > 0 || mq.Exists(t, long) || mq.Exists(t, private) || mq.Exists(t, b.queue) {
		t.Errorf("a queue is left, or it cost %d connections", n)
	}
}

func TestDeleteQueueWaitsForARestoreOfIt(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	s := snagged(b)
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
	s.hold(queueBind, 1, 0) // of Q.dlq, which comes before Q
	restored := dialAsync(func() error {
		pub, err := publisher.New(b.ctx, b.conn, publisher.Config{})
		if err == nil {
			err = pub.Close(b.ctx)
		}
		return err
	})
	rig.Eventually(t, "the publishing socket is restoring", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.held) > 0
	})
	if err := b.conn.DeleteQueue(dialCtx(t, time.Second), b.queue, broker.DeleteQueueOptions{}); err == nil {
		t.Error("it was deleted while a declaration of it was under way")
	}
	deleted := dialAsync(func() error { return b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}) })
	s.release()
	b.must(errors.Join(<-restored, <-deleted))
	b.wantTopology(false, false, false)
}

func TestADeletedExchangeStaysDeleted(t *testing.T) {
	t.Parallel()
	b, exchange := newBed(t, "classic"), mq.Exchange(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, plainQueue(broker.Binding{Exchange: exchange})))
	b.wantRefusal(b.conn.DeleteExchange(b.ctx, exchange, broker.DeleteExchangeOptions{}), broker.ErrInUse, "bound to it")
	b.must(b.conn.DeleteExchange(b.ctx, exchange, broker.DeleteExchangeOptions{Force: true}))
	b.must(b.conn.DeleteExchange(b.ctx, exchange, broker.DeleteExchangeOptions{}))
	mq.Delete(t, b.queue)
	b.reconnect()
	if b.hasExchange(exchange) || !mq.Exists(t, b.queue) || b.logs.Count("cannot restore") > 0 {
		t.Error("the exchange or its binding was restored, or the queue was not")
	}
}

func TestForgottenTopologyIsLeftAlone(t *testing.T) {
	t.Parallel()
	b, exchange := newBed(t, "classic"), mq.Exchange(t)
	mq.Declare(t, b.queue, "classic", nil)
	for i := 1; i <= 2; i++ {
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
		b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange}}}))
		b.conn.ForgetQueue(b.queue)
		b.conn.ForgetExchange(exchange)
		if n := b.logs.Count("other arguments"); n != i {
			t.Errorf("%d warnings after %d declarations", n, i)
		}
	}
	mq.Publish(t, exchange, "", amqp.Publishing{})

	mq.Delete(t, b.queue)
	b.dropExchange(exchange)
	b.reconnect()
	if mq.Exists(t, b.queue) || b.hasExchange(exchange) {
		t.Error("it came back")
	}
}

func TestANameIsRememberedOnceWithAllItsBindings(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	key := func(i int) broker.Binding {
		return broker.Binding{Exchange: "amq.direct", Key: fmt.Sprint(b.queue, i%3)}
	}
	for i := range 9 {
		b.must(b.conn.DeclareQueue(b.ctx, b.queue, plainQueue(key(i), key(i/3))))
	}
	mq.Delete(t, b.queue)
	declares, binds := b.proxy.Sent(proxy.Queue, proxy.QueueDeclare), b.proxy.Sent(proxy.Queue, proxy.QueueBind)
	b.reconnect()
	declares, binds = b.proxy.Sent(proxy.Queue, proxy.QueueDeclare)-declares, b.proxy.Sent(proxy.Queue, proxy.QueueBind)-binds
	if b.logs.Count("slow to answer") == 0 && (declares != 1 || binds != 3) {
		t.Errorf("the reconnect took %d declarations and %d bindings", declares, binds)
	}
	for i := range 3 {
		mq.Publish(t, "amq.direct", key(i).Key, amqp.Publishing{})
	}
}
