package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
)

func (v *vault) notifyChannel() string {
	return fmt.Sprint("ackq_outbox_", v.number("SELECT 'ackq_outbox'::regclass::oid::bigint"))
}

// notifications returns a function that counts the notifications that this outbox has sent since its last call.
func (v *vault) notifications() func() int {
	conn, err := pgx.Connect(v.ctx, v.dsn)
	v.must(err)
	v.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	channel := v.notifyChannel()
	_, err = conn.Exec(v.ctx, "LISTEN "+channel)
	v.must(err)
	return func() (n int) {
		v.exec("NOTIFY " + channel + ", 'end'")
		for ; ; n++ {
			got, err := conn.WaitForNotification(v.ctx)
			if v.must(err); got.Payload == "end" {
				return n
			}
		}
	}
}

func TestPgxNotifiesOfWhatCommits(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		count := v.notifications()
		want := func(n int, after string) {
			t.Helper()
			if got := count(); got != n {
				t.Errorf("%d notifications came after %s, want %d", got, after, n)
			}
		}
		tx := v.begin()
		v.must(v.store.Enqueue(v.ctx, tx, outgoing(v.queue, "", "undone")))
		want(0, "Enqueue")
		v.must(tx.Rollback())
		want(0, "a rollback")
		v.post(outgoing(v.queue, "", "a"), v.later("b", time.Hour))
		want(1, "a commit")
		v.answers(true)(v.store.Reschedule(v.ctx, nil, "b", time.Now()))
		want(1, "Reschedule")
		h := v.store.Wrap(transact.Inbox{}, v.effect(ackInTx))
		v.must(h(v.ctx, &envelope.Envelope{Message: envelope.Message{ID: "1"}}))
		want(1, "a handler's commit")

		v.fill(0)
		v.relay(v.store, transact.RelayConfig{})
		v.emptied()
		v.must(h(v.ctx, &envelope.Envelope{Message: envelope.Message{ID: "2"}}))
		want(0, "the commit of a handler whose Store has a relay")
	}, "pgx")
}

// A relayTracer counts the statements of a relay's pool.
type relayTracer struct{ polls, listens, listener atomic.Int64 }

func (r *relayTracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if strings.HasPrefix(query.SQL, "LISTEN") {
		r.listener.Store(int64(conn.PgConn().PID()))
		r.listens.Add(1)
	} else if strings.Contains(query.SQL, "FROM ackq_outbox") {
		r.polls.Add(1)
	}
	return ctx
}

func (*relayTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// tracedRelay runs the relay of another Store, whose pool has one connection.
func (v *vault) tracedRelay(pollInterval time.Duration) *relayTracer {
	cfg, err := pgxpool.ParseConfig(v.dsn)
	v.must(err)
	tracer := new(relayTracer)
	cfg.ConnConfig.Tracer, cfg.MaxConns = tracer, 1
	pool, err := pgxpool.NewWithConfig(v.ctx, cfg)
	v.must(err)
	v.t.Cleanup(pool.Close)
	v.relay(v.newStore(pgxPool{pool}), transact.RelayConfig{PollInterval: pollInterval})
	return tracer
}

func TestPgxRelayPollsWhenNotifiedAlsoAfterItsListenerIsCut(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		relay, channel := v.tracedRelay(time.Hour), v.notifyChannel()
		for round := range int64(2) {
			rig.Eventually(t, "the relay listens", func() bool { return relay.listens.Load() > round })
			// Its waits double, so by itself it polls fewer than 20 times in a minute.
			for range 25 {
				before := relay.polls.Load()
				v.exec("NOTIFY " + channel)
				rig.Eventually(t, "the relay has polled", func() bool { return relay.polls.Load() > before })
			}
			v.exec(fmt.Sprintf("SELECT pg_terminate_backend(%d)", relay.listener.Load()))
		}
		v.logged("cannot listen for notifications")
	}, "pgx")
}

func TestPgxRelayOnlyPollsBehindPgBouncer(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		relay := v.tracedRelay(0)
		v.logged("the relay only polls")
		v.post(outgoing(v.queue, "", "a"))
		if v.wantSent("a"); relay.listens.Load() != 0 || v.logs.Warnings() != 0 {
			t.Errorf("it ran LISTEN %d times, and logged %d warnings", relay.listens.Load(), v.logs.Warnings())
		}
	}, "pgbouncer")
}

func TestPgxAndDatabaseSQLShareTheTables(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		other := newVault(v.bed, driverNamed("postgres"), v.dsn)
		other.store = other.newStore(other.db)
		both, want := []*vault{v, other}, []string(nil)
		for i := range 40 {
			for _, w := range []*vault{both[i%2], both[1-i%2]} { // the second sees a duplicate
				v.must(w.store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
					return errors.Join(w.store.Enqueue(ctx, tx, outgoing(v.queue, "k", e.ID)), e.Ack())
				})(v.ctx, &envelope.Envelope{Message: envelope.Message{ID: fmt.Sprint(i)}}))
			}
			if want = append(want, fmt.Sprint(i)); i < 2 {
				v.relay(both[i].store, transact.RelayConfig{})
			}
		}
		v.wantSent(want...)
		v.emptied()
		v.holds(v.queue, 0)
	}, "pgx")
}

// The console takes a *transact.Store, so this is how a program on pgx gives it one.
func TestPgxPoolAlsoServesDatabaseSQL(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		db := stdlib.OpenDBFromPool(v.db.(pgxPool).pool)
		defer func() { _ = db.Close() }()
		store, err := transact.New(v.ctx, db, transact.Config{})
		v.must(err)
		v.post(outgoing(v.queue, "", "a"), v.later("b", time.Hour))
		if b, err := store.Backlog(v.ctx); b.Messages != 1 || b.Scheduled != 1 || err != nil {
			t.Errorf("the backlog is %+v, %v", b, err)
		}
	}, "pgx", "pgbouncer")
}
