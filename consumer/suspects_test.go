package consumer_test

import (
	"context"
	"log/slog"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/proxy"
)

func TestAKeyedConsumerThatMayNotReadTheSuspectsGoesOn(t *testing.T) {
	b := ackqtest.NewBroker()
	defer b.Close()
	plain, err := amqp.Dial(b.URL)
	check(err)
	defer func() { _ = plain.Close() }()
	ch, err := plain.Channel()
	check(err)
	handleOne := func(url string) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		conn, err := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, url)
		check(err)
		defer conn.Close()
		c, err := consumer.New(ctx, conn, consumer.Config{Queue: "q", Key: oneKey})
		check(err)
		check(ch.Publish("", "q", false, false, amqp.Publishing{}))
		check(c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
			cancel()
			return e.Ack()
		}))
		if s := c.Status(); s.Acked != 1 {
			t.Fatalf("it acked %d; its last error is %v", s.Acked, s.LastErr)
		}
	}
	handleOne(b.URL) // which declares q.suspects
	check(ch.Publish("", "q.suspects", false, false, amqp.Publishing{}))

	u, err := url.Parse(b.URL)
	check(err)
	p, err := proxy.New(u.Host)
	check(err)
	defer p.Close()
	var afterPassive, refused atomic.Bool
	p.Deny(func(r proxy.Request) *proxy.Denial {
		if r.Name != "q.suspects" || !afterPassive.Swap(r.Passive) || r.Passive { // the get follows a passive declare
			return nil
		}
		refused.Store(true)
		return &proxy.Denial{Code: amqp.AccessRefused, Text: "ACCESS_REFUSED - read access to queue 'q.suspects' refused"}
	})
	u.Host = p.Addr()
	if handleOne(u.String()); !refused.Load() {
		t.Error("it did not try to read the suspects")
	}
}
