package transact

import (
	"context"

	"github.com/ackq/ackq/transact/internal/driver"
)

// replaceForMySQL sets the statements that MySQL and MariaDB need in another form.
func (s *statements) replaceForMySQL() {
	// A duplicate is an error here. IGNORE would hide other errors too, and the count of
	// ON DUPLICATE KEY depends on the DSN's clientFoundRows.
	s.insertInbox = MySQL.expand(`INSERT INTO ackq_inbox (consumer, id, handled_at) VALUES ($1, $2, {now})`)
	s.prune = MySQL.expand(`DELETE ackq_inbox FROM (
			SELECT consumer, id FROM ackq_inbox FORCE INDEX (ackq_inbox_age)
			WHERE consumer = $1 AND handled_at < {now} - $2 ORDER BY handled_at LIMIT $3 {skip}) AS expired
		STRAIGHT_JOIN ackq_inbox FORCE INDEX (PRIMARY) ON ackq_inbox.consumer = expired.consumer AND ackq_inbox.id = expired.id`)

	// MySQL's named locks outlast a transaction, so two rows that always exist serve as locks.
	s.beginClaim = `SELECT version FROM ackq_schema WHERE version = 1 FOR UPDATE`
	s.beginMove = `SELECT version FROM ackq_schema WHERE version = -2 FOR UPDATE`
	s.beginWriting = `DO 0`

	// With "seq IN (...)" the server may scan a small table, whatever the hints, and so wait for the rows
	// of open transactions. A join in this order touches only the listed rows.
	const listedInOutbox = `($1) AS listed STRAIGHT_JOIN ackq_outbox FORCE INDEX (PRIMARY) ON seq = n `
	const listedInScheduled = `($1) AS listed STRAIGHT_JOIN ackq_scheduled FORCE INDEX (ackq_scheduled_seq) ON seq = n `
	s.lease = MySQL.expand(`UPDATE ` + listedInOutbox + setLease())
	s.release = `UPDATE ` + listedInOutbox + endLease
	s.remove = `DELETE ackq_outbox FROM ` + listedInOutbox
	s.copyToOutbox = MySQL.expand(copyFrom + listedInScheduled + `ORDER BY due_at, seq`)
	s.removeScheduled = `DELETE ackq_scheduled FROM ` + listedInScheduled

	// A comparison of two rows would use no index.
	s.listScheduled = selectScheduled + `WHERE due_at > $1 OR due_at = $1 AND seq > $2 ORDER BY due_at, seq LIMIT 16`

	s.savePosition = insertPosition + `ON DUPLICATE KEY UPDATE settled = $3`
	s.raisePosition = insertPosition + `ON DUPLICATE KEY UPDATE settled = CASE WHEN settled < VALUES(settled) THEN VALUES(settled) ELSE settled END`
	s.schedule = insertScheduled + `ON DUPLICATE KEY UPDATE
		due_at = VALUES(due_at), order_key = VALUES(order_key), message = VALUES(message), body = VALUES(body)`
	// The assignments run in order, so since sees the old schedule.
	s.startPeriodic = MySQL.expand(insertPeriodic + `ON DUPLICATE KEY UPDATE
		since = CASE WHEN schedule = VALUES(schedule) THEN since ELSE VALUES(since) END, schedule = VALUES(schedule)`)
}

// mysqlLockScheduled locks the row of a waiting message, and reports whether there is one. A search that finds
// no row would lock the whole range between its neighbours. So it adds a row if there is none, and deletes that.
func mysqlLockScheduled(ctx context.Context, tx driver.Querier, key string) (found bool, err error) {
	const add = `INSERT INTO ackq_scheduled (schedule_key, due_at, message, body) VALUES ($1, -1, '', '') ON DUPLICATE KEY UPDATE due_at = due_at`
	if _, err := tx.Exec(ctx, add, []byte(key)); err != nil {
		return false, err
	}
	added, err := tx.Exec(ctx, `DELETE FROM ackq_scheduled WHERE schedule_key = $1 AND due_at = -1`, []byte(key))
	return err == nil && added == 0, err
}
