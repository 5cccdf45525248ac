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
		"{row}", "ctid", "{among}", "= ANY (ARRAY", "{/among}", ")", "{skip}", "FOR UPDATE SKIP LOCKED",
		"{limit idle}", "set_config('idle_in_transaction_session_timeout', '10s', true)",
		"{lock scheduled}", "pg_advisory_xact_lock("+lockClass+", 'ackq_scheduled'::regclass::oid::integer)")
	forSQLite = strings.NewReplacer(
		"{bytes}", "blob", "{serial}", "integer PRIMARY KEY AUTOINCREMENT",
		"{now}", "CAST((julianday('now') - 2440587.5) * 86400000 AS integer)",
		"{in $1}", "IN (SELECT value FROM json_each($1))",
		"{row}", "rowid", "{among}", "IN ", "{/among}", "", "{skip}", "",
		"{limit idle}", "1", "{lock scheduled}", "1")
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

	beginWriting, schedule, cancel, reschedule   string
	listScheduled, findScheduled                 string
	nextDue, beginMove, lockDue                  string
	copyToOutbox, removeScheduled                string
	startPeriodic, lastTick, beginTick, takeTick string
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

		beginWriting: `INSERT INTO ackq_outbox (created_at) SELECT 0 WHERE 1 = 0`,
		// A row is due once due_at < {now}. With <= it could be early, since {now} may be rounded up.
		schedule: d.expand(`INSERT INTO ackq_scheduled (schedule_key, due_at, order_key, message, body)
			SELECT $1, CAST($2 AS bigint), $3, $4, $5 WHERE CAST($2 AS bigint) >= {now}
			ON CONFLICT (schedule_key) DO UPDATE
			SET due_at = excluded.due_at, order_key = excluded.order_key, message = excluded.message, body = excluded.body`),
		cancel:     `DELETE FROM ackq_scheduled WHERE schedule_key = $1`,
		reschedule: d.expand(`UPDATE ackq_scheduled SET due_at = CASE WHEN $1 > {now} THEN $1 ELSE {now} END WHERE schedule_key = $2`),
		listScheduled: `SELECT seq, schedule_key, due_at, order_key, message, body FROM ackq_scheduled
			WHERE (due_at, seq) > ($1, $2) ORDER BY due_at, seq LIMIT 16`,
		findScheduled: `SELECT seq, schedule_key, due_at, order_key, message, body FROM ackq_scheduled WHERE schedule_key = $1`,

		// The milliseconds until the first row, and until the first that is not due.
		nextDue: d.expand(`SELECT (SELECT min(due_at) FROM ackq_scheduled) - {now},
			(SELECT min(due_at) FROM ackq_scheduled WHERE due_at >= {now}) - {now}`),
		// The limit frees the locks of a process that has died.
		beginMove: d.expand(`SELECT {limit idle}, {lock scheduled}`),
		// It is a write, because in SQLite a transaction that has read cannot wait to write.
		lockDue: d.expand(`UPDATE ackq_scheduled SET due_at = due_at WHERE seq {among}(
			SELECT seq FROM ackq_scheduled WHERE due_at < {now} ORDER BY due_at, seq LIMIT $1 {skip}){/among} RETURNING seq`),
		copyToOutbox: d.expand(`INSERT INTO ackq_outbox (order_key, message, body, created_at)
			SELECT order_key, message, body, {now} FROM ackq_scheduled WHERE seq {in $1} ORDER BY due_at, seq`),
		removeScheduled: d.expand(`DELETE FROM ackq_scheduled WHERE seq {in $1}`),

		startPeriodic: d.expand(`INSERT INTO ackq_periodic (name, schedule, since, last_tick) VALUES ($1, $2, {now}, 0)
			ON CONFLICT (name) DO UPDATE SET schedule = excluded.schedule,
				since = CASE WHEN ackq_periodic.schedule = excluded.schedule THEN ackq_periodic.since ELSE excluded.since END
			RETURNING since`),
		lastTick:  d.expand(`SELECT last_tick, {now} FROM ackq_periodic WHERE name = $1`),
		beginTick: d.expand(`SELECT {limit idle}`),
		takeTick:  `UPDATE ackq_periodic SET last_tick = $1, schedule = $2, since = $3 WHERE name = $4 AND last_tick = $5`,
	}
}
