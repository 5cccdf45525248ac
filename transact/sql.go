package transact

import "strings"

// A Dialect is a kind of database.
type Dialect int

// The dialects.
const (
	PostgreSQL Dialect = iota
	SQLite
)

// lockClass is "ackq" as a number: the first key of PostgreSQL's advisory locks.
const lockClass = "1633905521"

var (
	forPostgreSQL = strings.NewReplacer(
		"{bytes}", "bytea", "{serial}", "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
		"{now}", "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
		"{in $1}", "= ANY (translate($1, '[]', '{}')::bigint[])",
		"{row}", "ctid", "{among}", "= ANY (ARRAY", "{/among}", ")", "{skip}", "FOR UPDATE SKIP LOCKED")
	forSQLite = strings.NewReplacer(
		"{bytes}", "blob", "{serial}", "integer PRIMARY KEY AUTOINCREMENT",
		"{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS integer)",
		"{in $1}", "IN (SELECT value FROM json_each($1))",
		"{row}", "rowid", "{among}", "IN ", "{/among}", "", "{skip}", "")
)

func (d Dialect) expand(statement string) string {
	if d == SQLite {
		return forSQLite.Replace(statement)
	}
	return forPostgreSQL.Replace(statement)
}

// statements are the SQL of one dialect. Parameters first appear in the order of
// their numbers, because some SQLite drivers bind them by position.
type statements struct {
	dialect Dialect

	insertInbox, prune                            string
	enqueue, claim, remove, release               string
	markUndeliverable, listUndeliverable, discard string
	loadPosition, savePosition, advancePosition   string
	raisePosition, lowerPosition                  string
}

func newStatements(d Dialect) *statements {
	return &statements{
		dialect: d,

		insertInbox: d.expand(`INSERT INTO ackq_inbox (consumer, id, handled_at) VALUES ($1, $2, {now}) ON CONFLICT DO NOTHING`),
		prune: d.expand(`DELETE FROM ackq_inbox WHERE {row} {among}(
			SELECT {row} FROM ackq_inbox WHERE consumer = $1 AND handled_at < {now} - $2 ORDER BY handled_at LIMIT $3 {skip}){/among}`),

		enqueue: d.expand(`INSERT INTO ackq_outbox (order_key, message, body, created_at) VALUES ($1, $2, $3, {now})`),
		// The oldest rows whose keys have no leased or delayed row, up to a count and a
		// size. A row with more than $2 attempts counts as delayed.
		claim: d.expand(`UPDATE ackq_outbox SET held_until = {now} + $1 WHERE seq {among}(
			SELECT seq FROM (
				SELECT seq, sum(size) OVER (ORDER BY seq) - size AS ahead FROM (
					SELECT seq, length(body) AS size FROM ackq_outbox
					WHERE held_until <= {now} AND attempts <= $2 AND (order_key IS NULL OR order_key NOT IN (
						SELECT order_key FROM ackq_outbox WHERE held_until > 0 AND (held_until > {now} OR attempts > $2) AND order_key IS NOT NULL))
					ORDER BY seq LIMIT $3) AS oldest) AS summed
			WHERE ahead < $4){/among}
			RETURNING seq, order_key, message, body, attempts`),
		remove:            d.expand(`DELETE FROM ackq_outbox WHERE seq {in $1}`),
		release:           d.expand(`UPDATE ackq_outbox SET held_until = CASE WHEN attempts > 0 THEN 1 ELSE 0 END WHERE seq {in $1}`),
		markUndeliverable: d.expand(`UPDATE ackq_outbox SET held_until = {now} + $1, attempts = attempts + 1, error = $2 WHERE seq = $3`),
		listUndeliverable: `SELECT seq, order_key, message, body, attempts, error FROM ackq_outbox WHERE attempts > 0 AND seq > $1 ORDER BY seq LIMIT 16`,
		discard:           `DELETE FROM ackq_outbox WHERE seq = $1 AND attempts > 0`,

		loadPosition: `SELECT settled FROM ackq_offsets WHERE group_name = $1 AND stream = $2`,
		savePosition: `INSERT INTO ackq_offsets (group_name, stream, settled) VALUES ($1, $2, $3)
			ON CONFLICT (group_name, stream) DO UPDATE SET settled = excluded.settled`,
		advancePosition: `UPDATE ackq_offsets SET settled = $1 WHERE group_name = $2 AND stream = $3 AND settled < $1 AND settled >= $4`,
		raisePosition: `INSERT INTO ackq_offsets (group_name, stream, settled) VALUES ($1, $2, $3)
			ON CONFLICT (group_name, stream) DO UPDATE
			SET settled = CASE WHEN ackq_offsets.settled < excluded.settled THEN excluded.settled ELSE ackq_offsets.settled END
			RETURNING settled`,
		lowerPosition: `UPDATE ackq_offsets SET settled = $1 WHERE group_name = $2 AND stream = $3 AND settled = $4`,
	}
}
