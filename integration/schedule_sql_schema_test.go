package integration_test

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// loadFixture runs what Schema printed at a version, and adds the rows written then.
func (v *vault) loadFixture(version int) (schema string) {
	v.t.Helper()
	fixture, err := os.ReadFile(fmt.Sprintf("testdata/schema-v%d-%s.sql", version, map[transact.Dialect]string{
		transact.PostgreSQL: "postgres", transact.SQLite: "sqlite", transact.MySQL: "mysql",
	}[v.dialect]))
	v.must(err)
	v.exec(strings.ReplaceAll(string(fixture), "QUEUE", v.queue))
	schema, _, _ = strings.Cut(string(fixture), "\n-- Rows")
	return schema
}

func TestTransactOpensWhatVersion2Stored(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		if !strings.HasPrefix(transact.Schema(v.dialect), v.loadFixture(2)) {
			t.Errorf("version 2 has changed to\n%s", transact.Schema(v.dialect))
		}
		v.must(v.db.migrate(v.ctx))
		v.store = v.newStore(v.db)
		v.wantScheduled(nil, "later", "m-4")
		v.fill(0)
		v.relay(v.store, transact.RelayConfig{})
		v.wantSent("m-2", "m-3")
		v.repeat(v.periodic("report", v.cron("@yearly")))
		v.wantSent(fmt.Sprintf("report@%d-01-01T00:00:00Z", time.Now().UTC().Year()))

		// A later version that this one can ignore does not stop it either.
		v.exec("INSERT INTO ackq_schema VALUES (-3)")
		v.must(v.db.migrate(v.ctx))
		v.answers(true)(v.newStore(v.db).Cancel(v.ctx, nil, "later"))
	})
}

func TestTransactOpensADumpOfTheFirstRelease(t *testing.T) {
	for name, migrates := range map[string]bool{"as it is": false, "migrated": true} {
		t.Run(name, func(t *testing.T) {
			eachEmptyVault(t, func(_ *testing.T, v *vault) { v.opensTheDump(migrates) }, "postgres", "pgx", "pgbouncer")
		})
	}
}

func (v *vault) opensTheDump(migrates bool) {
	dump, err := os.ReadFile("testdata/released-postgres.sql")
	v.must(err)
	if v.exec(strings.ReplaceAll(string(dump), "QUEUE", v.queue)); migrates {
		v.must(v.db.migrate(v.ctx))
	}
	v.store = v.newStore(v.db)

	h := v.store.Wrap(transact.Inbox{Name: "payments"}, func(context.Context, txn, *envelope.Envelope) error { return errBoom })
	for _, id := range []string{"m-1", "\x00\xff", strings.Repeat("long", 100)} {
		if r := ackqtest.Run(v.ctx, h, envelope.Message{ID: id}); r.Outcome != envelope.Acked {
			v.t.Errorf("the duplicate %q gave %+v", id, r)
		}
	}
	for stream, want := range map[string]int64{"orders-0": 41, "orders-1": -1} {
		if position, found, err := v.store.Offsets().Load(v.ctx, "billing", stream); position != want || !found {
			v.t.Errorf("%s is at %d, %v, %v", stream, position, found, err)
		}
	}
	var setAside []string
	for u, err := range v.store.Undeliverable(v.ctx) {
		v.must(err)
		setAside = append(setAside, fmt.Sprintf("%s %q %d %.24s", u.ID, u.Key, u.Attempts, u.Error))
	}
	if want := `set aside "\x00\xff" 1 publisher: no queue for `; !slices.Equal(setAside, []string{want}) {
		v.t.Errorf("%q are set aside", setAside)
	}

	c := v.consumer()
	v.post(outgoing(v.queue, "\x00\xff", "new"))
	v.relay(v.store, transact.RelayConfig{})
	var got []envelope.Message
	for range 4 {
		e := v.next(c)
		if v.must(e.Ack()); e.ID != "no key" {
			got = append(got, e.Message)
		}
	}
	whole := envelope.Message{
		ID: "\x00'; --", Body: []byte{0, 0xff}, ContentType: "a/b", ContentEncoding: "e", CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "zoë",
		Timestamp: time.Unix(1700000000, 0), Priority: 3, TTL: time.Hour, Transient: true,
		Headers: map[string]any{"n": int64(math.MaxInt64), "small": int16(1), "b": []byte("\xfe"), "m": map[string]any{"l": []any{"\x00", 1.5}}},
	}
	if len(got) != 3 || got[0].ID != "set aside" || !reflect.DeepEqual(got[1], whole) || got[2].ID != "new" {
		v.t.Errorf("the key's messages came as %+v", got)
	}
}

func TestTransactWorksOnVersion1UntilItIsMigrated(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		v.loadFixture(1)
		v.fill(0)
		v.store = v.newStore(v.db)
		v.relay(v.newStore(v.open()), transact.RelayConfig{PollInterval: 50 * time.Millisecond})
		v.wantSent("m-2")

		tx := v.begin()
		v.must(v.store.Enqueue(v.ctx, tx, outgoing(v.queue, "", "plain")))
		_, cancelled := v.store.Cancel(v.ctx, tx, "k")
		_, moved := v.store.Reschedule(v.ctx, tx, "k", time.Now())
		var listed error
		for _, err := range v.store.Scheduled(v.ctx, tx, "") {
			listed = err
		}
		enqueued := v.store.Enqueue(v.ctx, tx, v.later("refused", time.Hour))
		v.must(tx.Commit())
		for i, err := range []error{enqueued, cancelled, moved, listed, v.store.Repeat(v.ctx, v.periodic("p", v.cron("@daily")))} {
			if err == nil || !strings.Contains(err.Error(), "call Migrate") {
				t.Errorf("call %d gave %v", i, err)
			}
		}
		v.wantSent("plain")
		if v.logs.Count("scheduled") > 0 {
			t.Error("the relay logged about a feature that is not in use")
		}

		// Neither the Store nor the relay needs a restart.
		v.must(v.open().migrate(v.ctx))
		writer := v.begin() // SQLite has one writer, for which Enqueue must wait
		v.must(v.store.Enqueue(v.ctx, writer, outgoing(v.queue, "", "first")))
		rolledBack := make(chan error, 1)
		time.AfterFunc(100*time.Millisecond, func() { rolledBack <- writer.Rollback() })
		v.post(v.later("scheduled", 300*time.Millisecond))
		v.must(<-rolledBack)
		v.wantSent("scheduled")
	})
}

// The first release starts only if max(version) is 1, and sends whatever is in ackq_outbox.
func TestVersion2IsSafeForTheFirstRelease(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		version1 := v.loadFixture(1)
		v.exec("DELETE FROM ackq_outbox")
		v.must(v.db.migrate(v.ctx))
		v.store = v.newStore(v.db)
		v.post(v.later("waits", time.Hour))
		v.exec(version1) // as its migration tool might, after a rollback
		if version := v.number("SELECT coalesce(max(version), 0) FROM ackq_schema"); version != 1 || v.rows("ackq_outbox") != 0 {
			t.Errorf("it sees version %d, and %d rows to send", version, v.rows("ackq_outbox"))
		}
		v.wantScheduled(nil, "", "waits")
	})
}

// becomeNewUser changes v.dsn to a user with no permissions. The result lets that user read and write the tables that exist by then.
func (v *vault) becomeNewUser() (grant func()) {
	const rights = "GRANT SELECT, INSERT, UPDATE, DELETE ON "
	if v.dialect == transact.PostgreSQL {
		address, err := url.Parse(v.dsn)
		v.must(err)
		name := address.Query().Get("search_path")
		v.exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 'p'; GRANT USAGE ON SCHEMA %[1]s TO %[1]s", name))
		address.User = url.UserPassword(name, "p")
		v.dsn = address.String()
		return func() { v.exec(fmt.Sprintf(rights+"ALL TABLES IN SCHEMA %s TO %[1]s", name)) }
	}
	cfg, err := mysql.ParseDSN(v.dsn)
	v.must(err)
	cfg.User, cfg.Passwd = cfg.DBName, "p"
	v.exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY 'p'; GRANT SHOW VIEW ON %[1]s.* TO %[1]s", cfg.User)) // any right lets it connect
	v.dsn = cfg.FormatDSN()
	return func() {
		for _, table := range []string{"schema", "inbox", "outbox", "offsets", "scheduled", "periodic"} {
			if v.rows("information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'ackq_"+table+"'") > 0 {
				v.exec(rights + "ackq_" + table + " TO " + cfg.User)
			}
		}
	}
}

func TestMigrateAsAUserWhoMayNotCreateTables(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		grant := v.becomeNewUser()
		limited := v.open()
		if err := limited.migrate(v.ctx); err == nil || !strings.Contains(err.Error(), "denied") {
			t.Errorf("with no tables, Migrate returned %v", err)
		}

		v.loadFixture(1)
		grant()
		v.must(limited.migrate(v.ctx))
		v.store = v.newStore(limited)
		if _, err := v.store.Cancel(v.ctx, nil, "k"); err == nil || !strings.Contains(err.Error(), "a user who may create tables") {
			t.Errorf("Cancel returned %v", err)
		}
		v.relay(v.store, transact.RelayConfig{PollInterval: 50 * time.Millisecond})
		v.wantSent("m-2")

		// The owner migrates, and at first forgets to grant the new tables.
		v.must(v.db.migrate(v.ctx))
		v.logged("cannot move scheduled messages")
		v.post(v.later("scheduled", 100*time.Millisecond), outgoing(v.queue, "", "plain"))
		v.wantSent("plain")
		grant()
		v.wantSent("scheduled")
	}, slices.Concat(onPostgreSQL, onMySQL)...)
}

func TestMigrateFindsTablesLaterInTheSearchPath(t *testing.T) {
	eachEmptyVault(t, func(t *testing.T, v *vault) {
		v.loadFixture(1)
		_, schema, _ := strings.Cut(v.dsn, "search_path=")
		v.exec("CREATE SCHEMA " + schema + "_own")
		v.dsn = strings.Replace(v.dsn, schema, schema+"_own,"+schema, 1)
		v.connect()
		v.must(v.db.migrate(v.ctx))
		v.connect() // a prepared statement keeps the tables that it first found
		v.newStore(v.db)
		if n, version := v.rows("ackq_inbox"), v.number("SELECT max(version) FROM ackq_schema"); n != 1 || version != 1 {
			t.Errorf("after the migration the inbox has %d rows and the highest version is %d; both were 1", n, version)
		}
	}, onPostgreSQL...)
}
