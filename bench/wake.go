package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/pgxstore"
)

// benchWake times a message from the start of its commit to its arrival at a consumer,
// through an idle relay in another process.
func benchWake(q *queue) {
	db, remove := newBank(0)
	defer remove()
	pool := openPool(schemaOf(db))
	defer pool.Close()

	relay := exec.Command(must(os.Executable()), "-url", *brokerURL, "-postgres", *postgresURL, "-relay", schemaOf(db))
	relay.Stderr = os.Stderr
	input := must(relay.StdinPipe())
	check(relay.Start())
	defer func() { check(errors.Join(input.Close(), relay.Wait())) }()
	conn := dial()
	defer func() { _ = conn.Close() }()
	arrivals := must(must(conn.Channel()).Consume(q.name, "", true, false, false, false, nil))

	millis := func(commit func() error) float64 {
		// After 2 s the relay is back to one poll a second.
		time.Sleep(2*time.Second + rand.N(time.Second))
		began := time.Now()
		check(commit())
		<-arrivals
		return time.Since(began).Seconds() * 1000
	}
	out := transact.Outgoing{RoutingKey: q.name}
	notifying, silent := must(pgxstore.New(ctx, pool, transact.Config{})), must(transact.New(ctx, db, transact.Config{}))
	var notified, polled series
	for range *rounds * 5 {
		pgxTx := must(pool.Begin(ctx))
		check(notifying.Enqueue(ctx, pgxTx, out))
		notified = append(notified, millis(func() error { return pgxTx.Commit(ctx) }))
		sqlTx := must(db.BeginTx(ctx, nil))
		check(silent.Enqueue(ctx, sqlTx, out))
		polled = append(polled, millis(sqlTx.Commit))
	}
	report("ms, committed through pgxstore", notified, "<= 50")
	report("ms, committed through database/sql", polled, "none")
}

// runRelay runs in a child process, until its input ends.
func runRelay(schema string) {
	pool := openPool(schema)
	defer pool.Close()
	conn := must(broker.Dial(ctx, *brokerURL))
	defer conn.Close()
	relaying, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	check(must(pgxstore.New(ctx, pool, transact.Config{})).Relay(relaying, conn, transact.RelayConfig{}))
}
