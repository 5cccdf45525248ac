package transact

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"
	_ "modernc.org/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func emptyDB(t *testing.T) *sql.DB {
	t.Helper()
	db, err := sql.Open("sqlite", ":memory:")
	wantError(t, err, nil)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// newStore returns a Store on SQLite, which also has a table "writes" for handlers.
func newStore(t *testing.T) *Store {
	t.Helper()
	db := emptyDB(t)
	wantError(t, Migrate(t.Context(), db), nil)
	exec(t, db, "CREATE TABLE writes (name text)")
	s, err := New(t.Context(), db, Config{Logger: slog.New(slog.DiscardHandler)})
	wantError(t, err, nil)
	return s
}

func (s *Store) native() *sql.DB { return s.db.Native().(*sql.DB) }

type execer interface {
	Exec(string, ...any) (sql.Result, error)
}

func exec(t *testing.T, db execer, statement string, args ...any) {
	t.Helper()
	_, err := db.Exec(statement, args...)
	wantError(t, err, nil)
}

// wantColumn checks the values of a query with one column, joined by commas.
func wantColumn(t *testing.T, db *sql.DB, query, want string) {
	t.Helper()
	if db.Stats().InUse > 0 {
		t.Fatal("a transaction is still open")
	}
	var got sql.NullString
	wantError(t, db.QueryRow("WITH q(v) AS ("+query+") SELECT group_concat(v) FROM q").Scan(&got), nil)
	if got.String != want {
		t.Errorf("%s: got %q, want %q", query, got.String, want)
	}
}

func TestStatementsFitTheirDialect(t *testing.T) {
	foreign := map[Dialect]*regexp.Regexp{
		PostgreSQL: regexp.MustCompile(`\{[^}]+\}|julianday|json_each|rowid|blob|AUTOINCREMENT|FORCE INDEX`),
		SQLite:     regexp.MustCompile(`\{[^}]+\}|::|ANY|ctid|bytea|SKIP LOCKED|FORCE INDEX`),
		MySQL:      regexp.MustCompile(`\{[^}]+\}|::|ANY|ctid|bytea|ON CONFLICT|RETURNING|excluded|\btext\b|varchar`),
	}
	for d, wrong := range foreign {
		all := migrationSteps(d, 0)
		fields := reflect.ValueOf(*newStatements(d))
		for i := range fields.NumField() {
			if f := fields.Field(i); f.Kind() == reflect.String {
				all = append(all, f.String())
			}
		}
		for _, statement := range all {
			if statement == "" || wrong.MatchString(statement) || strings.Count(statement, "(") != strings.Count(statement, ")") {
				t.Errorf("dialect %d has the statement %q", d, statement)
			}
			highest := 0
			for _, match := range regexp.MustCompile(`\$(\d+)`).FindAllStringSubmatch(statement, -1) {
				n, _ := strconv.Atoi(match[1])
				if n > highest+1 {
					t.Errorf("$%d comes before $%d in %s", n, highest+1, statement)
				}
				highest = max(highest, n)
			}
		}
	}
}

func TestSchemaVersions(t *testing.T) {
	db := emptyDB(t)
	open := func() error { _, err := New(t.Context(), db, Config{}); return err }
	wantText(t, open(), "if the tables are missing, call Migrate")
	exec(t, db, createVersions(SQLite))
	wantText(t, open(), "is at version 0")

	exec(t, db, Schema(SQLite))
	exec(t, db, Schema(SQLite))
	wantError(t, open(), nil)
	wantError(t, Migrate(t.Context(), db), nil)

	exec(t, db, fmt.Sprintf("INSERT INTO ackq_schema VALUES (%d)", len(migrations)+1))
	wantText(t, open(), "upgrade ackq")
	wantText(t, Migrate(t.Context(), db), "upgrade ackq")

	wantError(t, db.Close(), nil)
	wantText(t, open(), "none of PostgreSQL, SQLite, MySQL 8")
}
