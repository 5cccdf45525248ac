package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/offsettest"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func TestTransactCommitsOnlyForACleanAck(t *testing.T) {
	type E = *envelope.Envelope
	eachVault(t, func(t *testing.T, v *vault) {
		commits := 0
		for i, c := range []struct {
			do      func(txn, E) error
			want    string
			commits bool
		}{
			{func(_ txn, e E) error { return e.Ack() }, "acked 0s", true},
			{func(_ txn, e E) error { return errors.Join(e.Commit(v.ctx), errBoom) }, "acked 0s", true},
			{func(_ txn, e E) error { return errors.Join(e.Ack(), errBoom) }, "retried 1s", false},
			{func(_ txn, e E) error { _ = e.Ack(); panic("boom") }, "retried 1s", false},
			{func(tx txn, e E) error { return errors.Join(tx.Rollback(), e.Ack()) }, "retried 1s", false},
			{func(txn, E) error { return nil }, "retried 1s", false},
			{func(txn, E) error { return retry.Permanent(errBoom) }, "dead-lettered 0s", false},
			{func(_ txn, e E) error { return e.Retry(errBoom) }, "retried 1s", false},
			{func(_ txn, e E) error { return e.RetryAfter(time.Hour, errBoom) }, "retried 1h0m0s", false},
			{func(_ txn, e E) error { return errors.Join(e.Postpone(time.Minute), e.Ack()) }, "postponed 1m0s", false},
			{func(_ txn, e E) error { return e.Requeue() }, "requeued 0s", false},
			{func(_ txn, e E) error { return errors.Join(e.DeadLetter(errBoom), e.Commit(v.ctx)) }, "dead-lettered 0s", false},
		} {
			h := v.store.Wrap(transact.Inbox{}, v.effect(func(_ context.Context, tx txn, e E) error { return c.do(tx, e) }))
			r := ackqtest.Run(v.ctx, h, envelope.Message{ID: fmt.Sprint(i)})
			if c.commits {
				commits++
			}
			got := fmt.Sprint(r.Outcome, r.Delay, v.rows("effects"), v.rows("ackq_inbox"), v.rows("ackq_outbox"), v.db.inUse())
			if want := fmt.Sprint(c.want, " ", commits, commits, commits, 0); got != want {
				t.Errorf("case %d gave %s (%v), want %s", i, got, r.Err, want)
			}
		}
	})
}

func TestTransactHoldsTheAckUntilTheCommit(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.dsn += map[string]string{"sqlite": "&_pragma=foreign_keys(on)"}[v.name]
		v.connect()
		v.exec("CREATE TABLE parents (id integer PRIMARY KEY)")
		v.exec("CREATE TABLE children (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
		v.cfg.Retry = every(0, 2)
		v.fill(1)
		store := v.newStore(v.db)
		w := v.run(func(ctx context.Context, outer *envelope.Envelope) error {
			return store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
				err := tx.exec(ctx, "INSERT INTO children VALUES (1)") // which only the commit refuses
				if err = errors.Join(err, e.Ack()); err != nil || e.Verdict().Outcome != envelope.Acked || outer.Verdict().Outcome != envelope.Undecided {
					t.Errorf("before the commit: %v, and the verdict is %v", err, outer.Verdict())
				}
				return err
			})(ctx, outer)
		})
		if d := mq.Take(t, v.dlq, 1)[0]; !strings.Contains(fmt.Sprint(d.Headers["ackq-error"]), "transact: commit") {
			t.Errorf("parked with %v", d.Headers)
		}
		if v.must(w.stop(t)); v.rows("children")+v.rows("ackq_inbox") != 0 {
			t.Error("rows were kept")
		}
	}, "sqlite", "postgres", "pgx", "pgbouncer") // MySQL checks nothing at a commit
}

func TestTransactKnowsDuplicates(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		byBody := transact.Inbox{Name: "bodies", Identity: func(e *envelope.Envelope) string { return string(e.Body) }}
		long, runs := strings.Repeat("\x00\xff long", 5000), 0
		for i, c := range []struct {
			in              transact.Inbox
			queue, id, body string
			runs            bool
		}{
			{transact.Inbox{}, "a", "1", "", true}, {transact.Inbox{}, "a", "1", "other", false}, {transact.Inbox{}, "b", "1", "", true},
			{transact.Inbox{Name: "a"}, "c", "1", "", false}, {transact.Inbox{}, "a", "\x00\xff", "", true},
			{byBody, "a", "1", long, true}, {byBody, "a", "2", long, false}, {byBody, "a", "", long + "!", true},
		} {
			d := ackqtest.Delivery{Queue: c.queue, Message: envelope.Message{ID: c.id, Body: []byte(c.body)}}
			if c.runs {
				runs++
			}
			if r := d.Run(v.ctx, v.store.Wrap(c.in, v.effect(ackInTx))); r.Outcome != envelope.Acked || v.rows("effects") != runs {
				t.Errorf("case %d: %+v, with %d effects", i, r, v.rows("effects"))
			}
		}
		for _, in := range []transact.Inbox{{}, byBody} {
			if r := ackqtest.Run(v.ctx, v.store.Wrap(in, v.effect(ackInTx)), envelope.Message{}); r.Outcome != envelope.DeadLettered || !errors.Is(r.Cause, transact.ErrNoIdentity) {
				t.Errorf("with no identity: %+v", r)
			}
		}
	})
}

func TestTransactDuplicatesAtOnceWaitForTheFirstOutcome(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		const processes = 6
		var arrived, runs, acked atomic.Int32
		var all sync.WaitGroup
		for range processes {
			h := v.newStore(v.open()).Wrap(transact.Inbox{}, v.effect(func(_ context.Context, _ txn, e *envelope.Envelope) error {
				for arrived.Load() < processes {
					time.Sleep(time.Millisecond)
				}
				if runs.Add(1) == 1 {
					return errBoom
				}
				return e.Ack()
			}))
			all.Go(func() {
				if arrived.Add(1); ackqtest.Run(v.ctx, h, envelope.Message{ID: "same"}).Outcome == envelope.Acked {
					acked.Add(1)
				}
			})
		}
		if all.Wait(); runs.Load() != 2 || acked.Load() != processes-1 || v.rows("effects") != 1 {
			t.Errorf("%d ran, %d were acked, and there are %d effects", runs.Load(), acked.Load(), v.rows("effects"))
		}
	})
}

func TestTransactInAutoModeNeedsNoVerdict(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.cfg.Acking = acking.Auto
		v.fill(0)
		mq.Publish(t, "", v.queue, amqp.Publishing{MessageId: "a"}, amqp.Publishing{MessageId: "a"}, amqp.Publishing{MessageId: "bad"}, amqp.Publishing{MessageId: "b"})
		w := v.run(v.store.Wrap(transact.Inbox{}, v.effect(func(_ context.Context, _ txn, e *envelope.Envelope) error {
			if e.ID == "bad" {
				_ = e.DeadLetter(errBoom)
			}
			return nil
		})))
		rig.Eventually(t, "both are recorded", func() bool { return v.rows("ackq_inbox WHERE length(id) = 1") == 2 })
		if v.must(w.stop(t)); v.rows("effects") != 2 {
			t.Errorf("there are %d effects", v.rows("effects"))
		}
	})
}

func TestTransactSpendsNoAttemptWhileItCannotBegin(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.exec("ALTER TABLE ackq_inbox RENAME TO away")
		h := v.store.Wrap(transact.Inbox{}, v.effect(ackInTx))
		brief, cancel := context.WithTimeout(v.ctx, 100*time.Millisecond)
		defer cancel()
		if r := ackqtest.Run(brief, h, envelope.Message{ID: "1"}); r.Outcome != envelope.Postponed {
			t.Errorf("got %+v", r)
		}
		result, logged := make(chan ackqtest.Result), v.logs.Count("cannot begin")
		go func() { result <- ackqtest.Run(v.ctx, h, envelope.Message{ID: "1"}) }()
		rig.Eventually(t, "it has failed again", func() bool { return v.logs.Count("cannot begin") > min(logged, 2) })
		v.exec("ALTER TABLE away RENAME TO ackq_inbox")
		if r := rig.Receive(t, "the verdict", result); r.Outcome != envelope.Acked || v.rows("effects") != 1 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestTransactPrunesItsOwnOldRows(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		for consumer, age := range map[string]time.Duration{"old": 15 * 24 * time.Hour, "other": 15 * 24 * time.Hour, "young": 13 * 24 * time.Hour} {
			rows := make([]string, 1500)
			for i := range rows {
				rows[i] = fmt.Sprintf("('%s', '%d', %d)", consumer, i, time.Now().Add(-age).UnixMilli())
			}
			v.exec("INSERT INTO ackq_inbox VALUES " + strings.Join(rows, ", "))
		}
		for _, in := range []transact.Inbox{{Name: "old"}, {Name: "young"}, {Name: "other", Retention: -1}} {
			h := v.store.Wrap(in, ackInTx)
			for _, id := range []string{"a", "b"} {
				ackqtest.Run(v.ctx, h, envelope.Message{ID: id})
			}
			if got, want := v.rows("ackq_inbox WHERE consumer = '"+in.Name+"'"), map[bool]int{true: 2, false: 1502}[in.Name == "old"]; got != want {
				t.Errorf("%s has %d rows, want %d", in.Name, got, want)
			}
		}
	})
}

func TestTransactMigratesConcurrently(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		if _, err := v.db.newStore(v.ctx, transact.Config{}); err == nil || !strings.Contains(err.Error(), "call Migrate") {
			t.Errorf("with no tables, New returned %v", err)
		}
		var all sync.WaitGroup
		for range 8 {
			db := v.open()
			all.Go(func() {
				if err := db.migrate(v.ctx); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		v.newStore(v.db)
		v.exec("INSERT INTO ackq_schema VALUES (99)")
		_, err := v.db.newStore(v.ctx, transact.Config{})
		if both := fmt.Sprint(err, v.db.migrate(v.ctx)); strings.Count(both, "upgrade ackq") != 2 {
			t.Errorf("a newer schema gave %s", both)
		}
	})
}

// The fixtures are what Schema printed at each version, and rows written then.
func TestTransactOpensWhatVersion1Stored(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		if !strings.HasPrefix(transact.Schema(v.dialect), v.loadFixture(1)) {
			t.Errorf("version 1 has changed to\n%s", transact.Schema(v.dialect))
		}
		v.must(v.db.migrate(v.ctx))
		v.exec(transact.Schema(v.dialect))
		v.store = v.newStore(v.db)

		h := v.store.Wrap(transact.Inbox{Name: "payments"}, func(context.Context, txn, *envelope.Envelope) error { return errBoom })
		position, _, err := v.store.Offsets().Load(v.ctx, "billing", "orders-0")
		if r := ackqtest.Run(v.ctx, h, envelope.Message{ID: "m-1"}); r.Outcome != envelope.Acked || position != 41 || err != nil {
			t.Errorf("the duplicate gave %+v, and the position is %d, %v", r, position, err)
		}
		v.fill(0)
		v.relay(v.store, transact.RelayConfig{})
		if d := mq.Take(t, v.queue, 1)[0]; d.MessageId != "m-2" || string(d.Body) != "hi" || d.Headers["n"] != int32(7) {
			t.Errorf("the outbox gave %+v", d)
		}
	})
}

func TestTransactOffsetsConform(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		offsettest.TestStore(t, func(*testing.T) offset.Store { return v.newStore(v.open()).Offsets() })
	})
}

func TestTransactCommitsAStreamsPosition(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c := newCreekOn(v.bed, stream.Options{})
		mq.Publish(t, "", c.queue, make([]amqp.Publishing, 4)...) // with no IDs
		c.cfg.Group, c.cfg.Store, c.cfg.FlushInterval = "g", v.store.Offsets(), time.Hour
		r := c.reader()
		state := func(want string) {
			t.Helper()
			if got := fmt.Sprint(v.number("SELECT settled FROM ackq_offsets"), v.rows("effects")); got != want {
				t.Fatalf("the position and the effects are %s, want %s", got, want)
			}
		}
		good, all := v.store.Wrap(transact.Inbox{}, v.effect(ackInTx)), c.take(r, 4)
		v.must(good(v.ctx, all[1]))
		state("-1 1")
		_ = v.store.Wrap(transact.Inbox{}, v.effect(func(context.Context, txn, *envelope.Envelope) error { return errBoom }))(v.ctx, all[0])
		state("-1 1")
		v.must(good(v.ctx, all[0]))
		state("1 2")

		v.must(r.Rewind(v.ctx, stream.First()))
		if err := good(v.ctx, all[2]); !errors.Is(err, envelope.ErrStale) {
			t.Errorf("an Envelope from before the move gave %v", err)
		}
		state("-1 2")
		for _, e := range c.take(r, 3) {
			v.must(good(v.ctx, e))
		}
		state("2 3")
	})
}

func TestTransactOnAStreamSpendsNoAttemptOnItsOwnConflicts(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c := newCreekOn(v.bed, stream.Options{})
		c.fill(200)
		c.cfg.Store, c.cfg.Workers, c.cfg.Retry = v.store.Offsets(), 4, retry.Policy{MaxAttempts: 1}
		r := c.reader()
		e := c.take(r, 1)[0]
		if v.must(v.store.Wrap(transact.Inbox{}, ackInTx)(v.ctx, e)); e.Verdict().Outcome != envelope.Postponed {
			t.Errorf("with neither a group nor a name it was %v", e.Verdict().Outcome)
		}
		v.must(r.Close(v.ctx))

		r = c.reader()
		go func() {
			_ = r.Run(v.ctx, v.store.Wrap(transact.Inbox{Name: "n", Isolation: sql.LevelRepeatableRead}, v.effect(ackInTx)))
		}()
		rig.Eventually(t, "all are settled", func() bool { return v.number("SELECT settled FROM ackq_offsets") == 199 })
		if v.must(r.Close(v.ctx)); v.rows("effects") != 200 {
			t.Errorf("there are %d effects", v.rows("effects"))
		}
	})
}
