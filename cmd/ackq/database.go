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

	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/transact"
)

// No error in this file quotes a URL. If one is malformed, any part of it may be the password.
const databaseForms = "postgres://user:password@host:port/database, the same with mysql:// or mariadb://, " +
	"user:password@tcp(host:port)/database for those two, or the path of an SQLite file"

const percentEncode = "percent-encode any of #?/%@ and spaces in the user or password"

// An openStore opens the outbox that --database names. Its Store is nil if there is no such flag
// or variable. Call closeStore unless there is an error.
type openStore func(context.Context) (store *transact.Store, closeStore func(), err error)

// addDatabaseFlag adds --database to cmd and its subcommands. Call the result once the flags are parsed.
func (a *app) addDatabaseFlag(cmd *cobra.Command) openStore {
	var address string
	cmd.PersistentFlags().StringVar(&address, "database", "", "the outbox's postgres://, mysql:// or mariadb:// `URL`, its MySQL DSN, or the path of its SQLite file (default $ACKQ_DATABASE_URL)")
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
				return nil, failf(exitUnavailable, "%w; check that the database is up, and --database or ACKQ_DATABASE_URL", explainMySQLLogin(err))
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

// A withOutbox makes the RunE of a command that needs an outbox.
type withOutbox func(run func(context.Context, *outbox.Outbox) error) func(*cobra.Command, []string) error

// addOutboxFlag is addDatabaseFlag for commands that cannot do without the database.
func (a *app) addOutboxFlag(cmd *cobra.Command) withOutbox {
	open := a.addDatabaseFlag(cmd)
	return func(run func(context.Context, *outbox.Outbox) error) func(*cobra.Command, []string) error {
		return func(cmd *cobra.Command, _ []string) error {
			store, closeStore, err := open(cmd.Context())
			if err != nil {
				return err
			} else if store == nil {
				return usagef("give the outbox's database with --database or ACKQ_DATABASE_URL: %s", databaseForms)
			}
			defer closeStore()
			return run(cmd.Context(), outbox.New(store, a.timeout))
		}
	}
}

// isDatabaseURL reports whether text is the address of a database server, and so may hold a password.
func isDatabaseURL(text string) bool {
	return isPostgresURL(text) || mysqlScheme.MatchString(text) || mysqlNetwork.MatchString(text)
}

func isPostgresURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// postgresSettings matches the start of PostgreSQL's other form, such as "host=db user=app".
var postgresSettings = regexp.MustCompile(`^(host|hostaddr|port|user|password|dbname|service|sslmode)\s*=`)

func (a *app) openDatabase(address string) (*sql.DB, error) {
	if isPostgresURL(address) || postgresSettings.MatchString(address) {
		return a.openPostgres(address)
	} else if isDatabaseURL(address) {
		return a.openMySQL(address)
	}
	path := address
	for _, prefix := range []string{"sqlite://", "sqlite:", "file://", "file:"} {
		if rest, ok := strings.CutPrefix(address, prefix); ok {
			path, _, _ = strings.Cut(rest, "?") // a program's own pragmas are no concern here
			break
		}
	}
	switch info, err := os.Stat(path); {
	case err != nil && path == address && strings.Contains(path, "@") && mysqlDSN.MatchString(path) && !strings.Contains(path, "://"):
		return a.openMySQL(address) // with the driver's default host, as in user:password@/database
	case err != nil && strings.ContainsAny(path[len(filepath.VolumeName(path)):], "=@:"):
		return nil, usagef("--database or ACKQ_DATABASE_URL is neither a file that exists nor a known address; it must be %s", databaseForms)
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
	"or has a setting or a file that cannot be used; " + percentEncode)

// hasAtAfterHost reports whether a part of the password in a URL could be taken for the host or
// the database, and so be shown in errors.
func hasAtAfterHost(address string) bool {
	_, rest, _ := strings.Cut(address, "://")
	return strings.Contains(rest[strings.IndexAny(rest+"/", "/?#"):], "@")
}

func (a *app) openPostgres(address string) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig(address)
	if err != nil || hasAtAfterHost(address) {
		return nil, codedError{errPostgresURL, exitUsage}
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, a.timeout)
	return stdlib.OpenDB(*cfg), nil
}
