package transact

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/ackq/ackq/internal/link"
)

const (
	createVersions = "CREATE TABLE IF NOT EXISTS ackq_schema (version integer PRIMARY KEY)"
	selectVersion  = "SELECT coalesce(max(version), 0) FROM ackq_schema"
)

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
}}

// migrationSteps returns the statements that upgrade the schema from a version.
func migrationSteps(d Dialect, version int) (all []string) {
	for ; version < len(migrations); version++ {
		for _, statement := range migrations[version] {
			all = append(all, d.expand(statement))
		}
		all = append(all, fmt.Sprintf("INSERT INTO ackq_schema (version) VALUES (%d) ON CONFLICT DO NOTHING", version+1))
	}
	return all
}

// Schema returns what [Migrate] runs, for your own migration tool. It brings an
// empty database, or one of any earlier version, up to date.
func Schema(d Dialect) string {
	return strings.Join(append([]string{createVersions}, migrationSteps(d, 0)...), ";\n\n") + ";\n"
}

// Migrate creates or upgrades the tables, whose names start with "ackq_". Every
// process can call it at its start, and at the same time. With nothing to do it
// needs no permission to create.
func Migrate(ctx context.Context, db *sql.DB) error {
	d, err := detect(ctx, db)
	if err != nil {
		return err
	}
	var version int
	if db.QueryRowContext(ctx, selectVersion).Scan(&version) == nil && version >= len(migrations) {
		return checkVersion(version)
	}
	for pauses := link.NewBackOff(); ; {
		err := inTx(ctx, db, d, func(tx *sql.Tx) error { return migrate(ctx, tx, d) })
		if err == nil {
			return nil
		}
		// SQLite fails where PostgreSQL waits, and its drivers share no error type.
		if d != SQLite || !strings.Contains(err.Error(), "locked") || !link.SleepBackOff(ctx, pauses) {
			return fmt.Errorf("transact: migrate: %w", err)
		}
	}
}

func migrate(ctx context.Context, tx *sql.Tx, d Dialect) error {
	if d == PostgreSQL {
		if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock("+lockClass+", 0)"); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, createVersions); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRowContext(ctx, selectVersion).Scan(&version); err != nil {
		return err
	}
	for _, statement := range migrationSteps(d, version) {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func checkVersion(version int) error {
	if version > len(migrations) {
		return fmt.Errorf("transact: the schema is at version %d, and this ackq knows only %d; upgrade ackq", version, len(migrations))
	}
	return nil
}
