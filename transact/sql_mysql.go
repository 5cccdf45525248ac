package transact

// mysqlLockScheduled finds a waiting message. MySQL's UPDATE does not count a row that already has the value.
const mysqlLockScheduled = `SELECT seq FROM ackq_scheduled WHERE schedule_key = $1 FOR UPDATE`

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
