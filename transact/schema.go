package transact

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	// selectVersion gives the version that code must know to use the tables, and the one that
	// they have. Code refuses a number above those it knows, and the first release reads only
	// max(version). So a version that older code can ignore is stored as a negative number.
	selectVersion = "SELECT coalesce(max(version), 0), coalesce(max(abs(version)), 0) FROM ackq_schema"

	// baseVersion is enough for all but scheduled and periodic messages. Older code can ignore the later ones.
	baseVersion     = 1
	scheduleVersion = 2
)

var errNotMigrated = errors.New("transact: scheduled and periodic messages need version 2 of the tables, and the database has version 1; " +
	"call Migrate as a user who may create tables, or run the SQL of Schema")

// migrations holds the statements of each version. They are a stored format:
// add to the list, never change it, and keep each safe to run again. Times are
// milliseconds since 1970 by the database's clock.
var migrations = [][]string{{
	`CREATE TABLE IF NOT EXISTS ackq_inbox (
  consumer   text NOT NULL,
  id         {bytes} NOT NULL,
  handled_at bigint NOT NULL,
  PRIMARY KEY (consumer, id)
)`,
	`CREATE INDEX IF NOT EXISTS ackq_inbox_age ON ackq_inbox (consumer, handled_at)`,
	`CREATE TABLE IF NOT EXISTS ackq_outbox (
  seq        {serial},
  order_key  {bytes},
  message    text NOT NULL,
  body       {bytes} NOT NULL,
  created_at bigint NOT NULL,
  held_until bigint NOT NULL DEFAULT 0,
  attempts   integer NOT NULL DEFAULT 0,
  error      text
)`,
	`CREATE INDEX IF NOT EXISTS ackq_outbox_held ON ackq_outbox (held_until) WHERE held_until > 0`,
	`CREATE TABLE IF NOT EXISTS ackq_offsets (
  group_name text NOT NULL,
  stream     text NOT NULL,
  settled    bigint NOT NULL,
  PRIMARY KEY (group_name, stream)
)`,
}, {
	`CREATE TABLE IF NOT EXISTS ackq_scheduled (
  seq          {serial},
  schedule_key {bytes} NOT NULL UNIQUE,
  due_at       bigint NOT NULL,
  order_key    {bytes},
  message      text NOT NULL,
  body         {bytes} NOT NULL
)`,
	`CREATE INDEX IF NOT EXISTS ackq_scheduled_due ON ackq_scheduled (due_at, seq)`,
	`CREATE TABLE IF NOT EXISTS ackq_periodic (
  name      text PRIMARY KEY,
  schedule  text NOT NULL,
  since     bigint NOT NULL,
  last_tick bigint NOT NULL
)`,
}}

func createVersions(d Dialect) string {
	const statement = "CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY)"
	if d == MySQL {
		return statement + innoDB
	}
	return statement
}

// migrationSteps returns the statements that upgrade the schema from a version.
func migrationSteps(d Dialect, version int) (all []string) {
	versions := migrations
	if d == MySQL {
		versions = mysqlMigrations
	}
	for ; version < len(versions); version++ {
		for _, statement := range versions[version] {
			all = append(all, d.expand(statement))
		}
		stored := version + 1
		if stored > baseVersion {
			stored = -stored
		}
		all = append(all, d.expand(fmt.Sprintf("INSERT INTO ackq_schema (version) VALUES (%d) {or ignore}", stored)))
	}
	return all
}

// Schema returns what [Migrate] runs, for your own migration tool. It brings an
// empty database, or one of any earlier version, up to date.
func Schema(d Dialect) string {
	return strings.Join(append([]string{createVersions(d)}, migrationSteps(d, 0)...), ";\n\n") + ";\n"
}

// Migrate creates or upgrades the tables, whose names start with "ackq_". Every
// process can call it at its start, and at the same time. Processes with an earlier
// ackq go on working, and can still start.
//
// With nothing to do it needs no permission to create. If it finds version 1 and lacks
// that permission, it logs a warning to [slog.Default] and returns nil, because only
// scheduled and periodic messages need version 2.
func Migrate(ctx context.Context, db *sql.DB) error {
	detected, d, err := detect(ctx, db)
	if err != nil {
		return err
	}
	return migrate(ctx, detected, d)
}

func migrate(ctx context.Context, db driver.DB, d Dialect) error {
	found, _ := readVersion(ctx, db) // it fails if there are no tables
	if found.present >= len(migrations) {
		return found.check()
	}
	for pauses := link.NewBackOff(); ; {
		err := inTx(ctx, db, func(tx driver.Querier) error { return upgrade(ctx, tx, d, found) })
		if err == nil {
			return nil
		}
		if found.present >= baseVersion && isForbidden(err) {
			slog.WarnContext(ctx, "ackq: this user may not upgrade the tables, so scheduled and periodic messages will fail; "+
				"call Migrate as a user who may create tables, or run the SQL of Schema", "version", found.present, "error", err)
			return nil
		}
		// SQLite fails where PostgreSQL waits, and its drivers share no error type.
		if d != SQLite || !strings.Contains(err.Error(), "locked") || !link.SleepBackOff(ctx, pauses) {
			return fmt.Errorf("transact: migrate: %w", err)
		}
	}
}

func upgrade(ctx context.Context, tx driver.Querier, d Dialect, found schemaVersion) error {
	if d == PostgreSQL {
		if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock("+lockClass+", 0)"); err != nil {
			return err
		}
	}
	// If the tables are later in the search_path, this would hide them behind empty ones.
	if found.present == 0 {
		if _, err := tx.Exec(ctx, createVersions(d)); err != nil {
			return err
		}
	}
	found, err := readVersion(ctx, tx) // again, since another process may have been first
	if err != nil {
		return err
	}
	for _, statement := range migrationSteps(d, found.present) {
		if _, err := tx.Exec(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// isForbidden reports whether err says that the user lacks a permission, or can only read.
func isForbidden(err error) bool {
	return slices.Contains([]string{"42501", "25006"}, sqlState(err)) ||
		slices.Contains([]int{mysqlNoAccess, mysqlNoPermission, mysqlReadOnly}, mysqlNumber(err)) ||
		strings.Contains(err.Error(), "readonly database")
}

// A schemaVersion is the result of selectVersion.
type schemaVersion struct{ required, present int }

func readVersion(ctx context.Context, q driver.Querier) (v schemaVersion, err error) {
	err = query(ctx, q, selectVersion).scanOne(&v.required, &v.present)
	return v, err
}

func (v schemaVersion) check() error {
	switch {
	case v.required > len(migrations):
		return fmt.Errorf("transact: the schema is at version %d, and this ackq knows only %d; upgrade ackq", v.required, len(migrations))
	case v.present < baseVersion:
		return fmt.Errorf("transact: the schema is at version %d, and %d is needed; call Migrate, or run the SQL of Schema", v.present, baseVersion)
	}
	return nil
}

// checkCanSchedule returns errNotMigrated until the tables have scheduleVersion, which they can get
// while s is in use. It reads only a table of version 1, since a failed statement would abort a transaction.
func (s *Store) checkCanSchedule(ctx context.Context, q driver.Querier) error {
	if s.canSchedule.Load() {
		return nil
	}
	switch found, err := readVersion(ctx, q); {
	case err != nil:
		return fmt.Errorf("transact: read the schema's version: %w", err)
	case found.present < scheduleVersion:
		return errNotMigrated
	}
	s.canSchedule.Store(true)
	return nil
}

// checkCanScheduleIn is checkCanSchedule for a transaction that is about to write.
func (s *Store) checkCanScheduleIn(ctx context.Context, tx driver.Querier) error {
	if s.canSchedule.Load() {
		return nil
	}
	if _, err := tx.Exec(ctx, s.sql.beginWriting); err != nil {
		return fmt.Errorf("transact: write to the outbox: %w", err)
	}
	return s.checkCanSchedule(ctx, tx)
}
