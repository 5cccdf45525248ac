package ackqtest_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

// A world is a broker, a connection and a publisher on virtual time.
type world struct {
	*ackqtest.Broker
	ctx  context.Context
	conn *broker.Conn
	pub  *publisher.Publisher
}

func virtually(t *testing.T, f func(t *testing.T, w *world)) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		defer cancel()
		w := &world{Broker: ackqtest.NewInMemoryBroker(), ctx: ctx}
		defer w.Close()
		w.conn = must(broker.Dialer{NetDial: w.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, w.URL))
		defer w.conn.Close()
		w.pub = must(publisher.New(ctx, w.conn, publisher.Config{}))
		check(t, w.conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
		f(t, w)
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnHourOfRetries(t *testing.T) {
	virtually(t, func(t *testing.T, w *world) {
		policy := retry.Policy{MaxAttempts: 13, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(5 * time.Minute) }}
		c := must(consumer.New(w.ctx, w.conn, consumer.Config{Queue: "q", Retry: policy}))
		go func() { _ = c.Run(w.ctx, charge) }()
		began := time.Now()
		check(t, w.pub.Publish(w.ctx, "q", envelope.Message{Body: []byte("bank is down")}))
		check(t, w.WaitIdle(w.ctx, "q"))
		took, dead := time.Since(began), must(w.Messages("q.dlq"))
		if took.Truncate(time.Second) != time.Hour || len(dead) != 1 || dead[0].Attempts != 13 || dead[0].Error != "timeout" || dead[0].RoutingKey != "q" {
			t.Errorf("after %v the dead letters are %+v", took, dead)
		}
		if n := w.conn.Status().Reconnects; n > 0 {
			t.Errorf("heartbeats did not keep it connected: %d reconnects", n)
		}
		check(t, c.Close(w.ctx))
	})
}

func TestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		set  func(w *world, on bool)
		want error
		says string
	}{
		"outage": {func(w *world, on bool) { w.RefuseConnections(on); w.DropConnections() }, publisher.ErrUnconfirmed, "refused"},
		"alarm":  {(*world).BlockPublishers, publisher.ErrUnconfirmed, "low on memory"},
		"nacks":  {(*world).NackPublishes, publisher.ErrRefused, "full"},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, func(t *testing.T, w *world) {
				c.set(w, true)
				ctx, cancel := context.WithTimeout(w.ctx, 10*time.Minute)
				defer cancel()
				err := w.pub.Publish(ctx, "q", envelope.Message{Body: make([]byte, 1<<20)})
				if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) || len(must(w.Messages("q"))) > 0 {
					t.Errorf("during the fault Publish returned %v", err)
				}
				c.set(w, false)
				check(t, w.pub.Publish(w.ctx, "q", envelope.Message{}))
			})
		})
	}
}

func TestTheBrokersOwnTimers(t *testing.T) {
	virtually(t, func(t *testing.T, w *world) {
		c := must(consumer.New(w.ctx, w.conn, consumer.Config{Queue: "q"}))
		check(t, w.pub.Publish(w.ctx, "q", envelope.Message{}))
		began, first := time.Now(), must(c.Next(w.ctx))
		e := must(c.Next(w.ctx))
		if took := time.Since(began).Truncate(time.Second); took != 30*time.Minute || !e.Redelivered || !errors.Is(first.Ack(), envelope.ErrStale) {
			t.Errorf("the ack timeout fired after %v", took)
		}

		// A retry whose queue has gone is kept, and tried again on the broker's timer.
		check(t, errors.Join(e.Retry(errDeclined), c.Close(w.ctx)))
		check(t, w.conn.WithChannel(w.ctx, func(ch *amqp.Channel) error { _, err := ch.QueueDelete("q", false, false, false); return err }))
		time.Sleep(time.Minute)
		check(t, w.conn.DeclareQueue(w.ctx, "q", broker.QueueOptions{}))
		time.Sleep(2 * time.Minute)
		early := len(must(w.Messages("q")))
		if time.Sleep(2 * time.Second); early != 0 || len(must(w.Messages("q"))) != 1 {
			t.Errorf("it held %d before the timer and %d after", early, len(must(w.Messages("q"))))
		}
	})
}

func TestLookingAtQueues(t *testing.T) {
	virtually(t, func(t *testing.T, w *world) {
		m := envelope.Message{ID: "1", Body: []byte("b"), Type: "t", Timestamp: time.Unix(5, 0), Headers: map[string]any{
			"t": true, "b": int8(-1), "B": uint8(255), "s": int16(-2), "u": uint16(65535), "I": int32(-3), "i": uint32(1 << 31), "l": int64(-4),
			"f": float32(1.5), "d": 2.5, "D": amqp.Decimal{Scale: 1, Value: 5}, "T": time.Unix(6, 0), "x": []byte{1}, "V": nil,
			"A": []any{"a", map[string]any{"k": "v"}},
		}}
		check(t, errors.Join(w.pub.Publish(w.ctx, "q", m), w.pub.Publish(w.ctx, "q", envelope.Message{ID: "2"})))
		for range 2 {
			if got := must(w.Messages("q")); len(got) != 2 || !reflect.DeepEqual(got[0].Message, m) || got[1].ID != "2" {
				t.Fatalf("the queue holds %+v", got)
			}
		}
		brief, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		if err := w.WaitIdle(brief, "q"); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "2 waiting") {
			t.Errorf("WaitIdle returned %v", err)
		}
		if _, err := w.Messages("typo"); err == nil || w.WaitIdle(w.ctx, "typo") == nil {
			t.Error("a queue that does not exist passed for an empty one")
		}
	})
}

func TestWhatIsNotImplementedSaysSo(t *testing.T) {
	for name, f := range map[string]func(ch *amqp.Channel) error{
		"transactions": (*amqp.Channel).Tx,
		"global qos":   func(ch *amqp.Channel) error { return ch.Qos(1, 0, true) },
		"x-consistent-hash": func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare("x", "x-consistent-hash", true, false, false, false, nil)
		},
		"stream filtering": func(ch *amqp.Channel) error {
			must(ch.QueueDeclare("s", true, false, false, false, amqp.Table{"x-queue-type": "stream"}))
			check(t, ch.Qos(1, 0, false))
			_, err := ch.Consume("s", "", false, false, false, false, amqp.Table{"x-stream-filter": "a"})
			return err
		},
	} {
		virtually(t, func(t *testing.T, w *world) {
			var reply *amqp.Error
			if err := w.conn.WithChannel(w.ctx, f); !errors.As(err, &reply) || reply.Code != 540 || !strings.Contains(reply.Reason, name) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestADyingConnectionIsSentNothing(t *testing.T) {
	virtually(t, func(t *testing.T, w *world) {
		opts := broker.QueueOptions{Args: map[string]any{"x-delivery-limit": 0}}
		c := must(consumer.New(w.ctx, w.conn, consumer.Config{Queue: "once", QueueOptions: opts}))
		check(t, w.pub.Publish(w.ctx, "once", envelope.Message{}))
		must(c.Next(w.ctx))
		plain := must(amqp.DialConfig(w.URL, amqp.Config{Dial: func(n, a string) (net.Conn, error) { return w.NetDial(w.ctx, n, a) }}))
		must(must(plain.Channel()).Consume("once.dlq", "", true, false, false, false, nil))
		w.DropConnections()
		if dead := must(w.Messages("once.dlq")); len(dead) != 1 {
			t.Errorf("%d dead letters", len(dead))
		}
		synctest.Wait()
		check(t, c.Close(w.ctx))
	})
}

func TestQueuesThatDeadLetterToEachOtherComeToRest(t *testing.T) {
	virtually(t, func(t *testing.T, w *world) {
		check(t, w.conn.DeclareExchange(w.ctx, "x", broker.ExchangeOptions{Type: broker.Fanout}))
		for _, name := range strings.Split("abcdefghijklmn", "") {
			check(t, w.conn.DeclareQueue(w.ctx, name, broker.QueueOptions{
				Type: broker.Classic, DeadLetterExchange: "x", Bindings: []broker.Binding{{Exchange: "x"}},
				Args: map[string]any{"x-max-length": 0, "x-overflow": "reject-publish-dlx"},
			}))
		}
		if err := w.pub.Publish(w.ctx, "a", envelope.Message{}); !errors.Is(err, publisher.ErrRefused) {
			t.Errorf("Publish returned %v", err)
		}
	})
}
