package main

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/transact"
)

// benchRelay compares the relay's rate with and without scheduled messages that are not yet due.
func benchRelay(q *queue) {
	const none, million, burst = "relay, none waiting", "relay, 1,000,000 waiting", "relay of due rows, 1,000,000 waiting"
	db, remove := newBank(0)
	defer remove()
	fullDB, remove := newBank(0)
	defer remove()

	// Enqueue writes one row, and the rest are copies of it, spread over the next 12 days.
	enqueue(fullDB, q, 1, time.Now().Add(24*time.Hour))
	must(fullDB.Exec(`INSERT INTO ackq_scheduled (schedule_key, due_at, order_key, message, body)
		SELECT int4send(n), due_at + n * 1000, int4send(n % 1000), message, body FROM ackq_scheduled, generate_series(1, 999999) AS n`))
	must(fullDB.Exec("VACUUM ANALYZE ackq_scheduled"))

	r := compare(q, []client{{none, 2, viaRelay(db, false)}, {million, 2, viaRelay(fullDB, false)}, {burst, 2, viaRelay(fullDB, true)}}, func(int) {})
	report("1,000,000 waiting over none", r[million].rate.dividedBy(r[none].rate), ">= 0.9")
	report("due rows over plain ones", r[burst].rate.dividedBy(r[million].rate), "none")
}

func enqueue(db *sql.DB, q *queue, n int, notBefore time.Time) {
	store, tx := must(transact.New(ctx, db, transact.Config{})), must(db.BeginTx(ctx, nil))
	out := transact.Outgoing{RoutingKey: q.name, NotBefore: notBefore, Message: envelope.Message{Body: make([]byte, bodySize)}}
	for range n {
		check(store.Enqueue(ctx, tx, out))
	}
	check(tx.Commit())
}

// viaRelay enqueues n messages, and times a relay from its start to their last confirm.
func viaRelay(db *sql.DB, scheduled bool) func(*queue, int) (from, to usage) {
	return func(q *queue, n int) (from, to usage) {
		if scheduled {
			at := time.Now().Add(time.Hour)
			enqueue(db, q, n, at)
			must(db.Exec("UPDATE ackq_scheduled SET due_at = 1 WHERE due_at <= $1", at.UnixMilli()+1))
		} else {
			enqueue(db, q, n, time.Time{})
		}
		must(db.Exec("VACUUM ANALYZE ackq_outbox, ackq_scheduled"))

		relaying, stop := context.WithCancel(ctx)
		defer stop()
		var sent atomic.Int64
		confirmed := func(err error) {
			if check(err); sent.Add(1) == int64(n) {
				to = currentUsage()
				stop()
			}
		}
		hooks := observe.Hooks{Send: func(context.Context, observe.Outgoing) (map[string]string, func(error)) { return nil, confirmed }}
		conn := must(broker.Dialer{Hooks: hooks}.Dial(ctx, *brokerURL))
		defer conn.Close()
		store := must(transact.New(ctx, db, transact.Config{}))
		from = currentUsage()
		check(store.Relay(relaying, conn, transact.RelayConfig{}))
		return from, to
	}
}
