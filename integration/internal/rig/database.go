package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A DatabaseKind names a database server.
type DatabaseKind string

// The servers that the rig can provide.
const (
	PostgreSQL DatabaseKind = "postgres"
	PgBouncer  DatabaseKind = "pgbouncer" // in transaction mode, in front of a PostgreSQL of its own
	MariaDB    DatabaseKind = "mariadb"
	MySQL      DatabaseKind = "mysql"
)

// variable returns the name of one of the kind's environment variables.
func (k DatabaseKind) variable(suffix string) string {
	return "ACKQ_TEST_" + strings.ToUpper(string(k)) + suffix
}

// A Database is a running database server. The rig registers the database/sql
// drivers for it: "pgx" and "mysql".
type Database struct {
	kind   DatabaseKind
	spec   *databaseSpec
	url    *url.URL  // of a user who may do anything
	runner runner    // nil for a server given by URL
	behind *Database // the PostgreSQL behind a PgBouncer
}

// databases holds what the tests of one binary share.
var databases = map[DatabaseKind]*databaseState{
	PostgreSQL: {}, PgBouncer: {}, MariaDB: {}, MySQL: {},
}

type databaseState struct {
	sharedMu sync.Mutex
	shared   *Database

	failureMu sync.Mutex
	failure   error // of an earlier start
}

// Wanted reports whether name is in ACKQ_TEST_DATABASES, a list with commas. If
// the list is empty, every name is wanted.
func Wanted(name string) bool {
	names := strings.Fields(strings.ReplaceAll(os.Getenv("ACKQ_TEST_DATABASES"), ",", " "))
	return len(names) == 0 || slices.Contains(names, name)
}

// SharedDatabase returns the server that tests share, which they must not restart.
// It skips the test if there is no way to get one.
func SharedDatabase(t testing.TB, kind DatabaseKind) *Database {
	t.Helper()
	state := stateOf(t, kind)
	state.sharedMu.Lock()
	defer state.sharedMu.Unlock()
	if state.shared == nil {
		state.shared = needDatabase(t, kind)
	}
	return state.shared
}

// OwnDatabase returns a server that lasts as long as the test, which may restart it.
// It skips the test if there is no way to get one. A server given by URL is the
// same for every test.
func OwnDatabase(t testing.TB, kind DatabaseKind) *Database {
	t.Helper()
	d := needDatabase(t, kind)
	t.Cleanup(func() { must(t, "remove "+string(kind), d.Remove()) })
	return d
}

// StopDatabases removes the shared servers. Call it after the last test.
func StopDatabases() (err error) {
	for _, state := range databases {
		if state.shared != nil {
			err = errors.Join(err, state.shared.Remove())
			state.shared = nil
		}
	}
	return err
}

func stateOf(t testing.TB, kind DatabaseKind) *databaseState {
	t.Helper()
	if databases[kind] == nil {
		t.Fatalf("no database is named %q", kind)
	}
	return databases[kind]
}

// needDatabase remembers a failure, because a start can take a minute to fail.
func needDatabase(t testing.TB, kind DatabaseKind) (d *Database) {
	t.Helper()
	state := stateOf(t, kind)
	state.failureMu.Lock()
	err := state.failure
	state.failureMu.Unlock()
	if err == nil {
		if d, err = findDatabase(kind); err == nil {
			return d
		}
		state.failureMu.Lock()
		state.failure = err
		state.failureMu.Unlock()
	}
	if errors.Is(err, errUnavailable) {
		skipUnlessRequired(t, err.Error())
	}
	t.Fatalf("start %s: %v", kind, err)
	return nil
}

func skipUnlessRequired(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("ACKQ_TEST_REQUIRE") == "1" {
		t.Fatal("ACKQ_TEST_REQUIRE is set, but " + reason)
	}
	t.Skip(reason)
}

// Addr returns the server's host:port, as it appears in a DSN from Empty.
func (d *Database) Addr() string { return d.url.Host }

// DirectAddr is Addr, but for a PgBouncer that the rig runs it is that of the PostgreSQL behind it.
func (d *Database) DirectAddr() string { return cmp.Or(d.behind, d).Addr() }

// RestartIfEnded starts the server again if it has ended by itself, as a service manager would.
func (d *Database) RestartIfEnded(t testing.TB) {
	t.Helper()
	if !d.external() && !d.runner.running() {
		t.Logf("%s has ended, and is started again", d.kind)
		must(t, "restart "+string(d.kind), d.Start())
	}
}

// Empty makes an empty place for tables, and returns its DSN. On a server given
// by URL, it removes the place when the test ends; so call it before connecting.
//
//	PostgreSQL      a schema; a URL that ends in "&search_path=NAME"
//	PgBouncer       a database; a URL with a query string, without default_query_exec_mode
//	MariaDB, MySQL  a database; a DSN without parameters, of a user who may create users and grant
func (d *Database) Empty(t testing.TB) string {
	t.Helper()
	name := "t" + randomSuffix()
	must(t, "make a place for tables", d.exec(Timeout, fmt.Sprintf(d.spec.create, name)))
	if d.external() {
		t.Cleanup(func() {
			// The name is never used again, so what stays behind harms no test.
			if err := d.exec(Timeout, fmt.Sprintf(d.spec.drop, name)); err != nil {
				t.Logf("could not remove %s: %v", name, err)
			}
		})
	}
	return d.spec.dsn(*d.url, name)
}

// Crash ends the server with no clean shutdown, and starts it again on the same
// port. For PgBouncer, it does that to the PostgreSQL behind it. It skips the
// test if the server was given by URL.
func (d *Database) Crash(t testing.TB) {
	t.Helper()
	if d.external() {
		skipUnlessRequired(t, "the rig cannot crash the server at "+d.kind.variable("_URL"))
	}
	if d.behind != nil {
		d.behind.Crash(t)
		must(t, "wait for "+string(d.kind), d.await())
		return
	}
	must(t, "crash "+string(d.kind), d.Kill())
	must(t, "restart "+string(d.kind), d.Start())
}

// exec uses a new connection, so that the rig holds none while a test runs.
func (d *Database) exec(timeout time.Duration, statement string) (err error) {
	defer func() { err = d.hidePassword(err) }()
	db, err := d.spec.open(*d.url)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_, err = db.ExecContext(ctx, statement)
	return errors.Join(err, db.Close())
}
