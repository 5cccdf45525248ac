package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/google/uuid"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/service"
)

// The demo is a small shop. Its payments fail in several ways, its mail server is often
// busy, its shipments are fine, and nobody has started a worker for its reports.

// demoOrders ends the traffic after about an hour, so that a paused queue cannot fill the memory.
const demoOrders = 100_000

// An order is the body of each message of the demo.
type order struct {
	Number   int    `json:"order"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

// runDemo returns nil when ctx ends.
func runDemo(ctx context.Context, url string) error {
	quiet := broker.Dialer{Name: "ackq demo", Logger: slog.New(slog.DiscardHandler)}
	shop, err := service.New(ctx, service.Config{URLs: []string{url}, Dialer: quiet, RemoteControl: true, NoSignals: true, Environ: []string{}})
	if err == nil {
		defer func() { _ = shop.Close() }()
		err = runShop(ctx, shop)
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the demo: %w", err)
}

func runShop(ctx context.Context, shop *service.Service) error {
	every := func(d time.Duration) retry.Policy {
		return retry.Policy{MaxAttempts: 3, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(d) }}
	}
	shop.Handle(consumer.Config{Queue: "payments", Workers: 4, Retry: every(2 * time.Second)}, envelope.JSON(charge))
	shop.Handle(consumer.Config{Queue: "email", Workers: 2, Retry: every(30 * time.Second)}, envelope.JSON(sendMail))
	shop.Handle(consumer.Config{Queue: "shipments", Partitions: 4, Workers: 4}, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })
	if err := shop.Conn().DeclareQueue(ctx, "reports", broker.QueueOptions{}); err != nil {
		return err
	}
	direct, err := shop.Publisher(ctx, publisher.Config{})
	if err != nil {
		return err
	}
	shop.Go("orders", func(ctx context.Context) error {
		shipments, err := shop.Publisher(ctx, publisher.Config{Exchange: "shipments", Partitions: 4})
		if err != nil {
			return err
		}
		return placeOrders(ctx, direct, shipments)
	})
	return shop.Run(ctx)
}

// placeOrders sends some at once, so that there are failures to see, and then goes on in waves.
func placeOrders(ctx context.Context, direct, shipments *publisher.Publisher) error {
	for n, start := 0, time.Now(); n < demoOrders; n++ {
		if err := placeOrder(ctx, direct, shipments, 40_000+n); err != nil {
			return err
		} else if n < 300 {
			continue
		}
		perSecond := 28 + 22*math.Sin(time.Since(start).Seconds()/8)
		select {
		case <-time.After(time.Duration(float64(time.Second) / perSecond)):
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

func placeOrder(ctx context.Context, direct, shipments *publisher.Publisher, number int) error {
	o := order{number, fmt.Sprintf("customer%d@example.com", rand.IntN(900)), 500 + rand.IntN(20_000), "EUR"}
	if number%150 == 7 {
		o.Currency = "EURO" // an edit repairs this one
	}
	m, err := publisher.JSON(o)
	if err != nil {
		return err
	}
	m.Timestamp, m.AppID = time.Now(), "shop"
	m.Headers = map[string]any{"region": []string{"north", "south", "west"}[rand.IntN(3)]}
	send := func(to *publisher.Publisher, key, kind string) {
		if m.ID, m.Type = fmt.Sprintf("%s-%d", kind, number), kind; err == nil {
			err = to.Publish(ctx, key, m)
		}
	}
	send(direct, "payments", []string{"charge", "charge", "refund"}[rand.IntN(3)])
	send(direct, "email", "receipt")
	send(shipments, o.Customer, "parcel")
	if number%60 == 0 {
		send(direct, "reports", "report")
	}
	return err
}

func charge(_ context.Context, e *envelope.Envelope, o order) error {
	time.Sleep(rand.N(180 * time.Millisecond))
	switch luck := rand.IntN(1000); {
	case o.Currency != "EUR":
		return e.DeadLetter(fmt.Errorf("order %d: unknown currency %q", o.Number, o.Currency))
	case luck < 20:
		return e.DeadLetter(fmt.Errorf("order %d: the card of %s was declined", o.Number, o.Customer))
	case luck < 26:
		return e.DeadLetter(fmt.Errorf("the ledger has no account %s", uuid.New()))
	case luck < 220:
		return e.Retry(fmt.Errorf("call the gateway: dial tcp 192.0.2.%d:443: i/o timeout", rand.IntN(250)))
	}
	return e.Ack()
}

func sendMail(_ context.Context, e *envelope.Envelope, o order) error {
	if e.Attempt == 1 && rand.IntN(20) == 0 {
		return e.Retry(fmt.Errorf("send to %s: 451 try again later", o.Customer))
	}
	return e.Ack()
}
