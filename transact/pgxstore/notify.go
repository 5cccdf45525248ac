package pgxstore

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	// channel includes the table, so that outboxes in other schemas do not wake each other's relays.
	channel = "'ackq_outbox_' || 'ackq_outbox'::regclass::oid"

	// PostgreSQL commits the transactions that notify one at a time, so only some may.
	// The relays find the other rows when they poll, which they do often after each batch.
	notificationsPerSecond = 50
	notificationBurst      = 10

	// pingEvery finds a connection that has died with no sign.
	pingEvery    = 15 * time.Second
	queryTimeout = 10 * time.Second
)

var _ driver.Notifier = (*database)(nil)

func (d *database) Notify(ctx context.Context, q driver.Querier) error {
	if !d.notifications.Allow() {
		return nil
	}
	_, err := q.Exec(ctx, "SELECT pg_notify("+channel+", '')")
	return err
}

func (d *database) Listen(ctx context.Context, wake func()) error {
	pooled, err := d.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack() // the pool replaces it, so the workers lose none
	defer func() { _ = withTimeout(ctx, conn.Close) }()
	if err := withTimeout(ctx, func(ctx context.Context) error { return subscribe(ctx, conn) }); err != nil {
		return err
	}
	for wake(); ; {
		waitCtx, cancel := context.WithTimeout(ctx, pingEvery)
		_, err := conn.WaitForNotification(waitCtx)
		cancel()
		if err == nil {
			wake()
		} else if pgconn.Timeout(err) && ctx.Err() == nil {
			err = withTimeout(ctx, conn.Ping)
		}
		if err != nil {
			return err
		}
	}
}

// subscribe runs LISTEN, but not through a pooler. That would hand the listening session to other clients,
// in whose memory pgx would keep the notifications for ever. A pooler reports a process ID of its own.
func subscribe(ctx context.Context, conn *pgx.Conn) error {
	var name string
	var pid int64
	if err := conn.QueryRow(ctx, "SELECT "+channel+", pg_backend_pid()").Scan(&name, &pid); err != nil {
		return err
	}
	if pid != int64(conn.PgConn().PID()) {
		return driver.ErrBehindPooler
	}
	_, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{name}.Sanitize())
	return err
}

func withTimeout(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return f(ctx)
}
