package consumer_test

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/prefetch"
)

// A virtualQueue is a consumer of the queue "q", and its broker, on virtual time.
type virtualQueue struct {
	*ackqtest.Broker
	*consumer.Consumer
	t     *testing.T
	plain *amqp.Channel
}

// slowConn takes a while over each read, so that a call to the broker takes time.
type slowConn struct{ net.Conn }

func (c slowConn) Read(p []byte) (int, error) {
	defer time.Sleep(time.Millisecond)
	return c.Conn.Read(p)
}

func onVirtualQueue(t *testing.T, cfg consumer.Config, f func(t *testing.T, q *virtualQueue)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		q := &virtualQueue{Broker: ackqtest.NewInMemoryBroker(), t: t}
		defer q.Broker.Close()
		dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := q.NetDial(ctx, network, addr)
			return slowConn{conn}, err
		}
		conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), q.URL)
		q.must(err)
		defer conn.Close()
		plain, err := amqp.DialConfig(q.URL, amqp.Config{Dial: func(n, a string) (net.Conn, error) { return q.NetDial(t.Context(), n, a) }})
		q.must(err)
		q.plain, err = plain.Channel()
		q.must(err)
		cfg.Queue = "q"
		q.Consumer, err = consumer.New(t.Context(), conn, cfg)
		q.must(err)
		f(t, q)
		_ = q.Consumer.Close(t.Context())
	})
}

func (q *virtualQueue) must(err error) {
	q.t.Helper()
	if err != nil {
		q.t.Fatal(err)
	}
}

// publish sends n messages, and hands them back that many times.
func (q *virtualQueue) publish(n, returns int) {
	for range n {
		q.must(q.plain.Publish("", "q", false, false, amqp.Publishing{}))
	}
	for range n * returns {
		d, _, err := q.plain.Get("q", false)
		if q.must(err); d.MessageCount == 0 {
			q.must(d.Nack(true, true))
		}
	}
	synctest.Wait()
}

func (q *virtualQueue) run(h envelope.Handler) {
	go func() { _ = q.Run(q.t.Context(), h) }()
}

func (q *virtualQueue) waitIdle() {
	ctx, cancel := context.WithTimeout(q.t.Context(), time.Hour)
	defer cancel()
	q.must(q.WaitIdle(ctx, "q"))
}

// If a worker waited for a sync.Mutex here, the clock would stop and this would hang.
func TestWatchedMessagesRunOnVirtualTime(t *testing.T) {
	onVirtualQueue(t, consumer.Config{Workers: 8}, func(t *testing.T, q *virtualQueue) {
		q.publish(20, 5)
		q.run(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
		q.waitIdle()
		if s := q.Status(); s.Acked != 20 {
			t.Errorf("%d were acked", s.Acked)
		}
	})
}

func TestStatusSaysThatAWorkerWaitsForTheVerdictOnAWatchedMessage(t *testing.T) {
	// The reason must be there in whatever state StuckAfter puts it.
	onVirtualQueue(t, consumer.Config{Prefetch: prefetch.Fixed(2), StuckAfter: 500 * time.Millisecond}, func(t *testing.T, q *virtualQueue) {
		q.publish(2, 5)
		blocked := make(chan struct{})
		q.run(func(_ context.Context, e *envelope.Envelope) error {
			if q.Status().HandedOut > 1 {
				return e.Ack()
			}
			q.BlockPublishers(true)
			close(blocked)
			return e.Postpone(0)
		})
		<-blocked
		time.Sleep(time.Second)
		if s := q.Status(); s.Waiting != 1 || s.WaitingFor != "copy" || s.Reason == "" {
			t.Errorf("while no handler runs, the status is %+v", s)
		}
		q.BlockPublishers(false)
		q.waitIdle()
	})
}

func TestAnIdleWorkerLooksAgainWhenAnotherTakesItsTurn(t *testing.T) {
	limiter := rate.NewLimiter(1, 1)
	onVirtualQueue(t, consumer.Config{Workers: 2, Prefetch: prefetch.Fixed(3), RateLimit: limiter}, func(t *testing.T, q *virtualQueue) {
		q.publish(3, 0)
		next := make(chan struct{})
		q.run(func(_ context.Context, e *envelope.Envelope) error {
			<-next
			return e.Ack()
		})
		time.Sleep(200 * time.Millisecond)
		limiter.SetLimit(rate.Inf)
		next <- struct{}{} // the busy worker comes back before the idle one's timer
		synctest.Wait()
		if s := q.Status(); s.Active < 2 && s.Reason == "" {
			t.Errorf("a worker is idle, and the status is %+v", s)
		}
		close(next)
		q.waitIdle()
	})
}

func TestReconnectsDoNotConvictAnOlderWorkersSuspect(t *testing.T) {
	limiter := rate.NewLimiter(rate.Every(time.Hour), 1)
	onVirtualQueue(t, consumer.Config{RateLimit: limiter}, func(t *testing.T, q *virtualQueue) {
		limiter.Allow() // so that the suspect is held, and never started
		q.run(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
		time.Sleep(time.Second)
		q.must(q.plain.Publish("", "q.suspects", false, false, amqp.Publishing{}))
		for range 4 {
			time.Sleep(time.Minute)
			q.DropConnections()
		}
		limiter.SetLimit(rate.Inf)
		q.waitIdle()
		if s := q.Status(); s.Acked != 1 || s.DeadLettered != 0 {
			t.Errorf("%d were acked, and %d dead-lettered", s.Acked, s.DeadLettered)
		}
	})
}

func TestALostConnectionDoesNotDoubleAHeldSuspect(t *testing.T) {
	limiter := rate.NewLimiter(rate.Every(24*time.Hour), 1)
	onVirtualQueue(t, consumer.Config{RateLimit: limiter}, func(t *testing.T, q *virtualQueue) {
		limiter.Allow() // so that the suspect is held, and never started
		q.run(func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
		time.Sleep(time.Second)
		q.must(q.plain.Publish("", "q.suspects", false, false, amqp.Publishing{}))
		time.Sleep(time.Minute)
		for range 300 { // only now and then is the loss seen before the channels have closed
			q.DropConnections()
			time.Sleep(15 * time.Second)
		}
		limiter.SetLimit(rate.Inf)
		q.waitIdle()
		if s := q.Status(); s.HandedOut != 1 {
			t.Errorf("one message ran %d times", s.HandedOut)
		}
	})
}

func TestAutoModeCountsWhatArrivesAfterTheDrainRanOut(t *testing.T) {
	onVirtualQueue(t, consumer.Config{Acking: acking.Auto}, func(t *testing.T, q *virtualQueue) {
		q.run(func(context.Context, *envelope.Envelope) error { return nil })
		time.Sleep(time.Second)
		q.publish(1, 0) // it has left the queue, and not yet arrived
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		err := q.Consumer.Close(ended)
		if s := q.Status(); s.Dropped != 1 || s.HandedOut != 0 {
			t.Errorf("Close returned %v, and the counters are %+v", err, s.Counters)
		}
	})
}
