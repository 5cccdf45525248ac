package integration_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

func TestRigDatabaseCrashKeepsOnlyCommits(t *testing.T) {
	rigEachKind(t, func(t *testing.T, kind rig.DatabaseKind) {
		server := rig.OwnDatabase(t, kind)
		dsn := server.Empty(t)
		open, committed := rigSession(t, kind, dsn), rigSession(t, kind, dsn)
		rigExec(t, committed, "CREATE TABLE numbers (n integer)")
		rigExec(t, open, "BEGIN", "INSERT INTO numbers VALUES (10)")
		rigExec(t, committed, "INSERT INTO numbers VALUES (1)")

		server.Crash(t)

		if _, err := open.ExecContext(t.Context(), "COMMIT"); err == nil {
			t.Error("a transaction outlived the crash")
		}
		if sum := rigNumber(t, rigSession(t, kind, dsn), "SELECT sum(n) FROM numbers"); sum != 1 {
			t.Errorf("the rows add up to %d, want only the committed 1", sum)
		}
	})
}

// This is apart from the crash, so that it also runs on a server given by URL.
func TestRigDatabaseEmptyGivesSeparatePlaces(t *testing.T) {
	rigEachKind(t, func(t *testing.T, kind rig.DatabaseKind) {
		server := rig.SharedDatabase(t, kind)
		one, other := server.Empty(t), server.Empty(t)
		if !strings.Contains(one, server.Addr()) {
			t.Errorf("the DSN does not contain %s", server.Addr())
		}
		first, second := rigSession(t, kind, one), rigSession(t, kind, other)
		rigExec(t, first, "CREATE TABLE numbers (n integer)", "INSERT INTO numbers VALUES (1)")
		rigExec(t, second, "CREATE TABLE numbers (n integer)", "INSERT INTO numbers VALUES (10)")

		const sum = "SELECT sum(n) FROM numbers"
		if a, b := rigNumber(t, first, sum), rigNumber(t, second, sum); a != 1 || b != 10 {
			t.Errorf("the places hold %d and %d, want 1 and 10", a, b)
		}
	})
}

func TestRigPgBouncerPoolsByTransaction(t *testing.T) {
	if !rig.Wanted(string(rig.PgBouncer)) {
		t.Skip("ACKQ_TEST_DATABASES leaves out pgbouncer")
	}
	t.Parallel()
	dsn := rig.SharedDatabase(t, rig.PgBouncer).Empty(t)
	first, second := rigSession(t, rig.PgBouncer, dsn), rigSession(t, rig.PgBouncer, dsn)
	const backend = "SELECT pg_backend_pid()"

	// In session mode, two clients that are both connected never have the same backend.
	rig.Eventually(t, "two clients share a backend", func() bool {
		return rigNumber(t, first, backend) == rigNumber(t, second, backend)
	})
	// Statement mode refuses BEGIN.
	rigExec(t, first, "BEGIN")
	if rigNumber(t, first, backend) == rigNumber(t, second, backend) {
		t.Error("a client got the backend of an open transaction")
	}
	rigExec(t, first, "COMMIT")
}

// rigEachKind runs test in parallel for each wanted kind of server.
func rigEachKind(t *testing.T, test func(*testing.T, rig.DatabaseKind)) {
	t.Parallel()
	for _, kind := range []rig.DatabaseKind{rig.PostgreSQL, rig.PgBouncer, rig.MariaDB, rig.MySQL} {
		if rig.Wanted(string(kind)) {
			t.Run(string(kind), func(t *testing.T) {
				t.Parallel()
				test(t, kind)
			})
		}
	}
}

// rigSession returns one connection, which is not replaced if it breaks.
func rigSession(t *testing.T, kind rig.DatabaseKind, dsn string) *sql.Conn {
	t.Helper()
	driver := "mysql"
	if kind == rig.PostgreSQL || kind == rig.PgBouncer {
		driver, dsn = "pgx", dsn+"&default_query_exec_mode=simple_protocol"
	}
	db, err := sql.Open(driver, dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	conn, err := db.Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func rigExec(t *testing.T, conn *sql.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := conn.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func rigNumber(t *testing.T, conn *sql.Conn, query string) (n int) {
	t.Helper()
	if err := conn.QueryRowContext(t.Context(), query).Scan(&n); err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return n
}
