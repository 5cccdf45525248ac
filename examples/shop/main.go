// Shop is a service with three queues on one pool of workers. An order is saved together
// with its messages, which the outbox relay sends on: an email, routed by its type, and a long export.
//
//	go run ./cmd/ackq dev --listen 127.0.0.1:5672 &    # or set ACKQ_URL to a real RabbitMQ
//	go run ./examples/shop -db shop.db
//	echo '{"id": "a-1", "email": "customer@example.com", "items": 3}' | go run ./cmd/ackq publish orders
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log"

	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/transact"
)

func main() {
	file := flag.String("db", "shop.db", "the SQLite `file`")
	listen := flag.String("listen", "localhost:8080", "the `address` of the probes")
	flag.Parse()
	if err := run(context.Background(), *file, *listen); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, file, listen string) (err error) {
	db, err := sql.Open("sqlite", file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	db.SetMaxOpenConns(1) // SQLite has one writer at a time
	s, err := openShop(ctx, db)
	if err != nil {
		return err
	}

	var mail envelope.Mux
	mail.HandleType("confirmation", envelope.JSON(sendConfirmation))
	mail.HandleType("shipped", envelope.JSON(sendShipped))

	svc, err := service.New(ctx, service.Config{Workers: 16, Addr: listen})
	if err != nil {
		return err
	}
	svc.Handle(consumer.Config{Queue: "orders", Weight: 3}, s.store.Wrap(transact.Inbox{}, transact.JSON(s.placeOrder)))
	svc.Handle(consumer.Config{Queue: "email", Workers: 4}, mail.Serve)
	svc.Handle(consumer.Config{Queue: "exports", Workers: 2}, envelope.JSON(s.export)) // long jobs never take the whole pool
	svc.Go("relay", func(ctx context.Context) error { return s.store.Relay(ctx, svc.Conn(), transact.RelayConfig{}) })
	return svc.Run(ctx)
}
