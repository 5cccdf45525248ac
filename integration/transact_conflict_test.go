package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
)

// loseADeadlock runs a handler whose first transaction is the one that the database ends in a deadlock. The
// handler's call of second completes the deadlock, with a transaction in which first was called.
// If careless, the handler ignores that call's error, has an effect and acks.
func (v *vault) loseADeadlock(id string, first, second func(context.Context, txn) error, careless bool) (r ackqtest.Result, runs int) {
	const lockAccount = "UPDATE accounts SET n = n + 1 WHERE id = 1"
	winner, waits := v.begin(), "SELECT count(*) FROM information_schema.processlist WHERE id = %d AND info IS NOT NULL"
	// InnoDB ends the transaction that has written less, and PostgreSQL the one that looks for a deadlock first.
	prepare, whoAmI := "INSERT INTO ballast VALUES (1)"+strings.Repeat(", (1)", 100), "SELECT connection_id()"
	if v.dialect == transact.PostgreSQL {
		prepare, whoAmI, waits = "SET LOCAL deadlock_timeout = '1h'", "SELECT pg_backend_pid()", "SELECT cardinality(pg_blocking_pids(%d))"
	}
	process, err := winner.number(v.ctx, whoAmI)
	v.must(errors.Join(err, winner.exec(v.ctx, prepare), first(v.ctx, winner)))

	won := make(chan error, 1)
	h := v.store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
		if err := tx.exec(ctx, lockAccount); err != nil {
			return err
		}
		if runs++; runs == 1 {
			go func() { won <- errors.Join(winner.exec(v.ctx, lockAccount), winner.Rollback()) }()
			rig.Eventually(v.t, "the other transaction waits", func() bool { return v.number(fmt.Sprintf(waits, process)) > 0 })
		}
		if err := second(ctx, tx); err != nil && !careless {
			return err
		}
		_ = tx.exec(ctx, "INSERT INTO effects VALUES ('x')")
		return e.Ack()
	})
	r = ackqtest.Run(v.ctx, h, envelope.Message{ID: id})
	v.must(rig.Receive(v.t, "the other transaction to end", won))
	return r, runs
}

func (v *vault) createDeadlockTables() {
	v.exec("CREATE TABLE ballast (n integer); CREATE TABLE accounts (id integer PRIMARY KEY, n integer); INSERT INTO accounts VALUES (1, 0), (2, 0)")
}

func TestTransactSpendsNoAttemptOnADeadlockInItsOwnStatement(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.createDeadlockTables()
		cancel := func(ctx context.Context, tx txn) error { _, err := v.store.Cancel(ctx, tx, "k"); return err }
		for i, c := range []struct {
			call     func(context.Context, txn) error
			careless bool
		}{
			{cancel, false},
			{cancel, true},
			{func(ctx context.Context, tx txn) error { return v.store.Enqueue(ctx, tx, v.later("k", time.Hour)) }, true},
			{func(ctx context.Context, tx txn) error {
				_, err := v.store.Reschedule(ctx, tx, "k", time.Now().Add(time.Hour))
				return err
			}, false},
		} {
			v.post(v.later("k", time.Hour))
			r, runs := v.loseADeadlock(fmt.Sprint(i), cancel, c.call, c.careless)
			got := fmt.Sprint(r.Outcome, runs, v.rows("effects"), v.rows("ackq_inbox"), v.number("SELECT sum(n) FROM accounts"))
			if want := fmt.Sprint("acked 2 ", i+1, i+1, i+1); got != want {
				t.Errorf("case %d gave %s (%v), want %s", i, got, r.Err, want)
			}
		}
	}, onServers...)
}

// After a deadlock, MySQL would commit each later statement by itself.
func TestTransactCommitsNothingAfterADeadlockThatTheHandlerIgnores(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.createDeadlockTables()
		v.store = v.newStore(v.openAtMost(1))
		lock := func(ctx context.Context, tx txn) error {
			return tx.exec(ctx, "UPDATE accounts SET n = n + 1 WHERE id = 2")
		}
		r, _ := v.loseADeadlock("1", lock, lock, true)
		if r.Outcome != envelope.Retried || v.rows("effects")+v.rows("ackq_inbox")+v.number("SELECT sum(n) FROM accounts") != 0 {
			t.Errorf("got %+v, with %d effects", r, v.rows("effects"))
		}
		// The connection commits by itself again.
		v.exec("INSERT INTO ackq_outbox (message, body, created_at, attempts) VALUES ('', '', 0, 1)")
		if v.answers(true)(v.store.Discard(v.ctx, 1)); v.rows("ackq_outbox") != 0 {
			t.Error("Discard was not committed")
		}
	}, onServers...)
}

// The statement commits the inbox's row too, so a retry would be acked as a duplicate.
func TestMySQLHandlerThatCommitsEarlyIsDeadLettered(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.exec("CREATE PROCEDURE debit() BEGIN START TRANSACTION; INSERT INTO effects VALUES ('debit'); COMMIT; END")
		v.store = v.newStore(v.openAtMost(1))
		after := func(statement string, then txHandler) envelope.Handler {
			return v.store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
				v.must(tx.exec(ctx, statement))
				return v.effect(then)(ctx, tx, e)
			})
		}
		fails := func(context.Context, txn, *envelope.Envelope) error { return errors.New("no credit") }
		for id, h := range map[string]envelope.Handler{
			"acks":    after("CALL debit()", ackInTx),
			"fails":   after("CALL debit()", fails),
			"retries": after("CALL debit()", func(_ context.Context, _ txn, e *envelope.Envelope) error { return e.Retry(nil) }),
			"panics":  after("CALL debit()", func(context.Context, txn, *envelope.Envelope) error { panic("no credit") }),
			"DDL":     after("CREATE TABLE more (n integer)", ackInTx),
			"nested": v.store.Wrap(transact.Inbox{Name: "outer"}, func(ctx context.Context, _ txn, e *envelope.Envelope) error {
				return after("CALL debit()", ackInTx)(ctx, e)
			}),
		} {
			if r := ackqtest.Run(v.ctx, h, envelope.Message{ID: id}); r.Outcome != envelope.DeadLettered || !strings.Contains(fmt.Sprint(r.Cause), "committed") {
				t.Errorf("%s: got %+v", id, r)
			}
		}
		if n := v.rows("effects WHERE what = 'x'") + v.rows("ackq_outbox"); n != 0 || v.logs.Count("only part of") == 0 {
			t.Errorf("%d later writes were committed, and %d errors logged", n, v.logs.Count("only part of"))
		}
		// A rollback leaves nothing behind, so a retry is right.
		if r := ackqtest.Run(v.ctx, after("ROLLBACK", ackInTx), envelope.Message{ID: "rolls back"}); r.Outcome != envelope.Retried {
			t.Errorf("after a rollback got %+v", r)
		}
	}, onMySQL...)
}

func TestTransactOutlastsLockTimeouts(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		v.post(outgoing(v.queue, "a", "a1"), outgoing(v.queue, "a", "a2"), v.later("k", time.Hour))
		v.must(v.store.Offsets().Save(v.ctx, "g", map[string]int64{"s": 1}))
		holder := v.begin()
		for _, lock := range []string{
			"INSERT INTO ackq_inbox VALUES ('n', 'locked', 0)", "UPDATE ackq_outbox SET created_at = 1",
			"UPDATE ackq_scheduled SET body = 'x'", "UPDATE ackq_offsets SET settled = 0",
		} {
			v.must(holder.exec(v.ctx, lock))
		}

		v.dsn += map[transact.Dialect]string{transact.PostgreSQL: "&lock_timeout=100", transact.MySQL: "&innodb_lock_wait_timeout=1"}[v.dialect]
		store := v.newStore(v.open())
		var refused atomic.Int32
		v.relay(store, transact.RelayConfig{OnUndeliverable: func(*transact.Undeliverable) { refused.Add(1) }})
		cancels := store.Wrap(transact.Inbox{Name: "n"}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			if _, err := store.Cancel(ctx, tx, "k"); err != nil {
				return err
			}
			return errors.Join(tx.exec(ctx, "INSERT INTO effects VALUES ('x')"), e.Ack())
		})
		results, saved := make(chan ackqtest.Result, 2), make(chan error, 1)
		go func() { saved <- store.Offsets().Save(v.ctx, "g", map[string]int64{"s": 2}) }()
		for _, id := range []string{"locked", "free"} {
			go func() { results <- ackqtest.Run(v.ctx, cancels, envelope.Message{ID: id}) }()
		}
		v.logged("cannot begin a transaction") // each is logged at the second timeout
		v.logged("conflicts with another")
		v.must(holder.Rollback())

		for range 2 {
			if r := rig.Receive(t, "a verdict", results); r.Outcome != envelope.Acked {
				t.Errorf("got %+v", r)
			}
		}
		v.must(rig.Receive(t, "Save to return", saved))
		v.wantSent("a1", "a2")
		if got := fmt.Sprint(v.rows("effects"), v.rows("ackq_scheduled"), v.number("SELECT settled FROM ackq_offsets"), refused.Load()); got != "2 0 2 0" {
			t.Errorf("the effects, scheduled rows, position and refusals are %s", got)
		}
	}, "postgres", "pgx", "mariadb", "mysql") // PgBouncer takes no lock_timeout
}

// InnoDB locks more than the rows that a statement changes, unless it is written with care.
func TestTransactWaitsForNoUnrelatedTransaction(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		v.exec("INSERT INTO ackq_inbox VALUES ('n', 'old', 0)")
		v.post(outgoing(v.queue, "a", "before"))
		open := v.begin()
		v.must(open.exec(v.ctx, fmt.Sprintf("INSERT INTO ackq_inbox VALUES ('n', 'open', %d)", time.Now().UnixMilli())))
		for _, m := range []transact.Outgoing{outgoing(v.queue, "b", "open"), v.later("open", time.Hour), v.later("due", -time.Hour)} {
			v.must(v.store.Enqueue(v.ctx, open, m))
		}
		v.answers(true)(v.store.Reschedule(v.ctx, open, "open", time.Now().Add(time.Minute)))
		v.answers(false)(v.store.Cancel(v.ctx, open, "sooner")) // these two are beside the key "soon"
		v.answers(false)(v.store.Reschedule(v.ctx, open, "so", time.Now()))

		ctx, cancel := context.WithTimeout(v.ctx, rig.Timeout/2) // less than InnoDB's 50 s
		defer cancel()
		v.must(v.store.Wrap(transact.Inbox{Name: "n"}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			return errors.Join(v.store.Enqueue(ctx, tx, outgoing(v.queue, "a", "after")), v.store.Enqueue(ctx, tx, v.later("soon", time.Second)), e.Ack())
		})(ctx, &envelope.Envelope{Message: envelope.Message{ID: "new"}}))
		if n := v.rows("ackq_inbox WHERE id = 'old'"); n != 0 {
			t.Error("the old row was not pruned")
		}
		v.relay(v.store, transact.RelayConfig{})
		rig.Eventually(t, "all that has committed is sent", func() bool { return v.rows("ackq_scheduled")+v.rows("ackq_outbox") == 0 })
		if mq.Ready(t, v.queue) != 3 || ctx.Err() != nil {
			t.Errorf("%d of 3 were sent; %v", mq.Ready(t, v.queue), ctx.Err())
		}
	}, onServers...)
}

func TestTransactFreesTheMessageOfAHandlerThatHangs(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		store := v.newStore(v.openAtMost(1))
		ctx, giveUp := context.WithCancel(v.ctx)
		defer giveUp()
		hangs, goOn, late := make(chan struct{}), make(chan struct{}), make(chan ackqtest.Result, 1)
		go func() {
			late <- ackqtest.Run(ctx, store.Wrap(transact.Inbox{}, func(_ context.Context, tx txn, e *envelope.Envelope) error {
				err := tx.exec(v.ctx, "INSERT INTO effects VALUES ('hung')")
				close(hangs)
				<-goOn
				_ = tx.exec(v.ctx, "INSERT INTO effects VALUES ('late')")
				return errors.Join(err, e.Ack())
			}), envelope.Message{ID: "1"})
		}()
		rig.Receive(t, "the handler to hang", hangs)
		giveUp()
		again := ackqtest.Run(v.ctx, store.Wrap(transact.Inbox{}, v.effect(ackInTx)), envelope.Message{ID: "1"})
		close(goOn)
		if first := rig.Receive(t, "the first run to end", late); first.Outcome == envelope.Acked || again.Outcome != envelope.Acked || v.rows("effects") != 1 {
			t.Errorf("the run that hung gave %+v, and the next %+v, with %d effects", first, again, v.rows("effects"))
		}
	})
}
