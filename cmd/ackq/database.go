package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/spf13/cobra"
	_ "modernc.org/sqlite" // registers the driver "sqlite"

	"github.com/ackq/ackq/transact"
)

// No error in this file quotes a URL. If one is malformed, any part of it may be the password.
const databaseForms = "postgres://user:password@host:port/database, or the path of an SQLite file"

// An openStore opens the outbox that --database names. Its Store is nil if there is no such flag
// or variable. Call closeStore unless there is an error.
type openStore func(context.Context) (store *transact.Store, closeStore func(), err error)

// addDatabaseFlag adds --database to cmd and its subcommands. Call the result once the flags are parsed.
func (a *app) addDatabaseFlag(cmd *cobra.Command) openStore {
	var address string
	cmd.PersistentFlags().StringVar(&address, "database", "", "the outbox's PostgreSQL `URL`, or the path of its SQLite file (default $ACKQ_DATABASE_URL)")
	return func(ctx context.Context) (*transact.Store, func(), error) {
		if address = strings.TrimSpace(cmp.Or(address, a.getenv("ACKQ_DATABASE_URL"))); address == "" {
			return nil, func() {}, nil
		}
		db, err := a.openDatabase(address)
		if err != nil {
			return nil, nil, err
		}
		store, err := withTimeout(ctx, a.timeout, func(ctx context.Context) (*transact.Store, error) {
			if err := db.PingContext(ctx); err != nil {
				return nil, failf(exitUnavailable, "%w; check that the database is up, and --database or ACKQ_DATABASE_URL", err)
			}
			store, err := transact.New(ctx, db, transact.Config{Logger: a.logger(slog.LevelWarn)})
			if err != nil {
				return nil, fmt.Errorf("%w; check that this is the outbox's database, and in PostgreSQL its search_path", err)
			}
			return store, nil
		})
		if err != nil {
			_ = db.Close()
			return nil, nil, err
		}
		return store, func() { _ = db.Close() }, nil
	}
}

func isPostgresURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// postgresSettings matches the start of PostgreSQL's other form, such as "host=db user=app".
var postgresSettings = regexp.MustCompile(`^(host|hostaddr|port|user|password|dbname|service|sslmode)\s*=`)

func (a *app) openDatabase(address string) (*sql.DB, error) {
	if isPostgresURL(address) || postgresSettings.MatchString(address) {
		return a.openPostgres(address)
	}
	path := address
	for _, prefix := range []string{"sqlite://", "sqlite:", "file://", "file:"} {
		if rest, ok := strings.CutPrefix(address, prefix); ok {
			path, _, _ = strings.Cut(rest, "?") // a program's own pragmas are no concern here
			break
		}
	}
	switch info, err := os.Stat(path); {
	case err != nil && strings.ContainsAny(path, "=@"), err != nil && strings.Contains(path, "://"):
		return nil, usagef("--database or ACKQ_DATABASE_URL must be %s", databaseForms)
	case err != nil:
		return nil, fmt.Errorf("open the SQLite file: %w", err)
	case info.IsDir():
		return nil, usagef("%q is a directory; --database takes %s", path, databaseForms)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// With mode=rw, SQLite does not create the file if it has gone meanwhile.
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: fmt.Sprintf("mode=rw&_pragma=busy_timeout(%d)", a.timeout.Milliseconds())}
	return sql.Open("sqlite", file.String())
}

var errPostgresURL = errors.New("--database or ACKQ_DATABASE_URL is not of the form postgres://user:password@host:port/database, " +
	"or has a setting or a file that cannot be used; percent-encode any of #?/%@ and spaces in the user or password")

func (a *app) openPostgres(address string) (*sql.DB, error) {
	// With an @ after the host, a part of the password would be taken for the host or the database, and shown in errors.
	_, rest, _ := strings.Cut(address, "://")
	hostEnd := strings.IndexAny(rest+"/", "/?#")
	cfg, err := pgx.ParseConfig(address)
	if err != nil || strings.Contains(rest[hostEnd:], "@") {
		return nil, codedError{errPostgresURL, exitUsage}
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, a.timeout)
	return stdlib.OpenDB(*cfg), nil
}
