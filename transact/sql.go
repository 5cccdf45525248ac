package transact

import "strconv"

// statements are the SQL of one dialect. Parameters first appear in the order of
// their numbers, because some SQLite drivers bind them by position.
type statements struct {
	dialect Dialect

	insertInbox, countInInbox, prune            string
	enqueue, beginClaim, findClaimable, lease   string
	remove, release, markUndeliverable          string
	listUndeliverable, retry, discard           string
	countOutbox, countScheduled                 string
	loadPosition, savePosition, advancePosition string
	raisePosition, lowerPosition                string

	beginWriting, schedule, cancel, cancelIfDue string
	reschedule, listScheduled, findScheduled    string
	nextDue, beginMove, lockDue                 string
	copyToOutbox, removeScheduled               string
	startPeriodic, periodicSince, lastTick      string
	beginTick, takeTick                         string
}

const (
	selectRows      = `SELECT seq, order_key, message, body, created_at, attempts, error FROM ackq_outbox `
	selectScheduled = `SELECT seq, schedule_key, due_at, order_key, message, body FROM ackq_scheduled `
	insertPosition  = `INSERT INTO ackq_offsets (group_name, stream, settled) VALUES ($1, $2, $3) `
	insertScheduled = `INSERT INTO ackq_scheduled (schedule_key, due_at, order_key, message, body) VALUES ($1, $2, $3, $4, $5) `
	insertPeriodic  = `INSERT INTO ackq_periodic (name, schedule, since, last_tick) VALUES ($1, $2, {now}, 0) `
	copyFrom        = `INSERT INTO ackq_outbox (order_key, message, body, created_at) SELECT order_key, message, body, {now} FROM `
	endLease        = `SET held_until = CASE WHEN attempts > 0 THEN 1 ELSE 0 END`
)

func setLease() string {
	return `SET held_until = {now} + ` + strconv.FormatInt(lease.Milliseconds(), 10)
}

func newStatements(d Dialect) *statements {
	s := &statements{
		dialect: d,

		insertInbox:  d.expand(`INSERT INTO ackq_inbox (consumer, id, handled_at) VALUES ($1, $2, {now}) ON CONFLICT DO NOTHING`),
		countInInbox: `SELECT count(*) FROM ackq_inbox WHERE consumer = $1 AND id = $2`,
		prune: d.expand(`DELETE FROM ackq_inbox WHERE {row} {among}(
			SELECT {row} FROM ackq_inbox WHERE consumer = $1 AND handled_at < {now} - $2 ORDER BY handled_at LIMIT $3 {skip}){/among}`),

		enqueue: d.expand(`INSERT INTO ackq_outbox (order_key, message, body, created_at) VALUES ($1, $2, $3, {now})`),
		// A lease need not be durable. The idle limit frees the lock of a relay that has died.
		beginClaim: d.expand(`SELECT set_config('synchronous_commit', 'off', true), {limit idle},
			pg_advisory_xact_lock(` + lockClass + `, 'ackq_outbox'::regclass::oid::integer)`),
		// The oldest rows whose keys have no leased or delayed row, up to a count and a
		// size. A row with more than $1 attempts counts as delayed.
		findClaimable: d.expand(selectRows + `WHERE seq {among}(
			SELECT seq FROM (
				SELECT seq, sum(size) OVER (ORDER BY seq) - size AS ahead FROM (
					SELECT seq, {size} AS size FROM ackq_outbox {by seq}
					WHERE held_until <= {now} AND attempts <= $1 AND (order_key IS NULL OR {key} NOT IN (
						SELECT {key} FROM ackq_outbox WHERE held_until > 0 AND (held_until > {now} OR attempts > $1) AND order_key IS NOT NULL))
					ORDER BY seq LIMIT $2) AS oldest) AS summed
			WHERE ahead < $3){/among}`),
		lease:             d.expand(`UPDATE ackq_outbox ` + setLease() + ` WHERE seq {in $1}`),
		remove:            d.expand(`DELETE FROM ackq_outbox WHERE seq {in $1}`),
		release:           d.expand(`UPDATE ackq_outbox ` + endLease + ` WHERE seq {in $1}`),
		markUndeliverable: d.expand(`UPDATE ackq_outbox SET held_until = {now} + $1, attempts = attempts + 1, error = $2 WHERE seq = $3`),
		listUndeliverable: selectRows + `WHERE attempts > 0 AND seq > $1 ORDER BY seq LIMIT 16`,
		// Any time in the past will do. It must be a new one, or MySQL does not count the row.
		retry:   `UPDATE ackq_outbox SET held_until = CASE WHEN held_until = 1 THEN 2 ELSE 1 END WHERE seq = $1 AND attempts > 0`,
		discard: `DELETE FROM ackq_outbox WHERE seq = $1 AND attempts > 0`,
		countOutbox: d.expand(`SELECT count(*), count(CASE WHEN attempts > 0 THEN 1 END),
			(SELECT count(*) FROM ackq_outbox WHERE attempts = 0 AND {key} IN (SELECT {key} FROM ackq_outbox WHERE attempts > 0)),
			coalesce({now} - min(created_at), 0) FROM ackq_outbox`),
		countScheduled: `SELECT count(*) FROM ackq_scheduled`,

		loadPosition:    `SELECT settled FROM ackq_offsets WHERE group_name = $1 AND stream = $2`,
		savePosition:    insertPosition + `ON CONFLICT (group_name, stream) DO UPDATE SET settled = excluded.settled`,
		advancePosition: `UPDATE ackq_offsets SET settled = $1 WHERE group_name = $2 AND stream = $3 AND settled < $1 AND settled >= $4`,
		raisePosition: insertPosition + `ON CONFLICT (group_name, stream) DO UPDATE
			SET settled = CASE WHEN ackq_offsets.settled < excluded.settled THEN excluded.settled ELSE ackq_offsets.settled END`,
		lowerPosition: `UPDATE ackq_offsets SET settled = $1 WHERE group_name = $2 AND stream = $3 AND settled = $4`,

		// In SQLite a transaction that has read cannot wait to write. This write changes nothing.
		beginWriting: `INSERT INTO ackq_outbox (created_at) SELECT 0 WHERE 1 = 0`,
		schedule: insertScheduled + `ON CONFLICT (schedule_key) DO UPDATE
			SET due_at = excluded.due_at, order_key = excluded.order_key, message = excluded.message, body = excluded.body`,
		cancel: `DELETE FROM ackq_scheduled WHERE schedule_key = $1`,
		// A row is due once due_at < {now}. With <= it could be early, since {now} may be rounded up.
		cancelIfDue:   d.expand(`DELETE FROM ackq_scheduled WHERE schedule_key = $1 AND due_at < {now}`),
		reschedule:    d.expand(`UPDATE ackq_scheduled SET due_at = CASE WHEN $1 > {now} THEN $1 ELSE {now} END WHERE schedule_key = $2`),
		listScheduled: selectScheduled + `WHERE (due_at, seq) > ($1, $2) ORDER BY due_at, seq LIMIT 16`,
		findScheduled: selectScheduled + `WHERE schedule_key = $1`,

		// The milliseconds until the first row, and until the first that is not due.
		nextDue: d.expand(`SELECT (SELECT min(due_at) FROM ackq_scheduled) - {now},
			(SELECT min(due_at) FROM ackq_scheduled WHERE due_at >= {now}) - {now}`),
		beginMove:       d.expand(`SELECT {limit idle}, pg_advisory_xact_lock(` + lockClass + `, 'ackq_scheduled'::regclass::oid::integer)`),
		lockDue:         d.expand(`SELECT seq FROM ackq_scheduled {by due} WHERE due_at < {now} ORDER BY due_at, seq LIMIT $1 {skip}`),
		copyToOutbox:    d.expand(copyFrom + `ackq_scheduled WHERE seq {in $1} ORDER BY due_at, seq`),
		removeScheduled: d.expand(`DELETE FROM ackq_scheduled WHERE seq {in $1}`),

		startPeriodic: d.expand(insertPeriodic + `ON CONFLICT (name) DO UPDATE SET schedule = excluded.schedule,
			since = CASE WHEN ackq_periodic.schedule = excluded.schedule THEN ackq_periodic.since ELSE excluded.since END`),
		periodicSince: `SELECT since FROM ackq_periodic WHERE name = $1`,
		lastTick:      d.expand(`SELECT last_tick, {now} FROM ackq_periodic WHERE name = $1`),
		beginTick:     d.expand(`SELECT {limit idle}`),
		takeTick:      `UPDATE ackq_periodic SET last_tick = $1, schedule = $2, since = $3 WHERE name = $4 AND last_tick = $5`,
	}
	switch d {
	case SQLite: // it has one writer at a time, so it needs no other lock
		s.beginClaim, s.beginMove = s.beginWriting, s.beginWriting
	case MySQL:
		s.replaceForMySQL()
	}
	return s
}
