package browser_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
)

func (s *shop) outbox() (*sql.DB, *transact.Store) {
	db, err := sql.Open("sqlite", filepath.Join(s.TempDir(), "shop.db"))
	must(s, err)
	s.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	must(s, transact.Migrate(s.Context(), db))
	store, err := transact.New(s.Context(), db, transact.Config{Logger: s.logs.Logger()})
	must(s, err)
	return db, store
}

// relayUntil runs a relay until the outbox has that many messages, and that many of them are undeliverable.
func (s *shop) relayUntil(store *transact.Store, messages, undeliverable int) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	done := make(chan struct{})
	go func() { defer close(done); _ = store.Relay(ctx, s.conn, transact.RelayConfig{}) }()
	defer func() { cancel(); <-done }()
	rig.Eventually(s, "the relay has done its work", func() bool {
		b, err := store.Backlog(ctx)
		return err == nil && b.Messages == messages && b.Undeliverable == undeliverable
	})
}

func TestRetryAndDiscardUndeliverableMessages(t *testing.T) {
	s := newShop(t)
	db, store := s.outbox()
	b := openTab(t, s.serve(s.conn, console.Config{Queues: []string{"payments"}, Outbox: store, Allow: allowAlice}))
	b.follow("header", "Outbox")
	b.sees("main", "Nothing is undeliverable")
	b.look("outbox-none")

	tx, err := db.Begin()
	must(t, err)
	for _, out := range []transact.Outgoing{
		{Message: order(1), RoutingKey: "receipts"},
		{Message: order(2), RoutingKey: "<script>alert(1)</script>", Key: "account-42"},
		{Message: order(3), RoutingKey: "payments", Key: "account-42"},
		{Message: order(4), Exchange: "shipping", RoutingKey: "parcel.europe.north.express.registered"},
		{Message: order(5), RoutingKey: "payments", NotBefore: time.Now().Add(time.Hour)},
	} {
		must(t, store.Enqueue(t.Context(), tx, out))
	}
	must(t, tx.Commit())
	s.relayUntil(store, 4, 3)
	_, err = db.Exec("UPDATE ackq_outbox SET held_until = held_until + 3600000 WHERE attempts > 0") // so only a retry ends a wait
	must(t, err)

	const listed = "#undeliverable .lead .mono"
	b.follow("main", "Read again")
	b.sees("#backlog", "Messages 4", "Undeliverable 3", "Blocked behind those 1")
	b.sees("#more-counts", "Scheduled for later 1")
	b.sees("#undeliverable", "no queue for the message", "<script>alert(1)</script>", "key account-42")
	b.lists(listed, "order-1", "order-2", "order-4")

	s.declare("receipts")
	b.press("jx")
	b.look("outbox")
	b.follow("#selected", "Retry now")
	b.sees("#done", "Ended the wait of 1 undeliverable message")
	s.relayUntil(store, 3, 2)

	b.click("[name=seq][value='2']", "")
	b.follow("#selected", "Discard")
	b.sees("main", "Discard 1 undeliverable message?", "order-2")
	b.look("discard")
	b.follow("main", "Discard 1 message")
	b.sees("#done", "Discarded 1 undeliverable message")
	b.lists(listed, "order-4")
	s.relayUntil(store, 1, 1)
	s.wantReplayed(3)

	b.follow("header", "Activity")
	b.lists("#jobs .lead a", "Discard 1 undeliverable message", "Retry 1 undeliverable message")
}
