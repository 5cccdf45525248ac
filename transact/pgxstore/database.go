package pgxstore

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/transact/internal/driver"
)

// abandonAfter is how long a transaction may stay open once its context has ended.
const abandonAfter = time.Second

var isolationLevels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault: "", sql.LevelReadUncommitted: pgx.ReadUncommitted, sql.LevelReadCommitted: pgx.ReadCommitted,
	sql.LevelRepeatableRead: pgx.RepeatableRead, sql.LevelSnapshot: pgx.RepeatableRead, sql.LevelSerializable: pgx.Serializable,
}

// A querier is a driver.Querier on a *pgxpool.Pool or a pgx.Tx.
type querier struct {
	native interface {
		Exec(ctx context.Context, statement string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, statement string, args ...any) (pgx.Rows, error)
	}
}

// querierOf returns nil for a nil tx.
func querierOf(tx pgx.Tx) driver.Querier {
	if tx == nil {
		return nil
	}
	return querier{tx}
}

func (q querier) Native() any { return q.native }

func (q querier) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	tag, err := q.native.Exec(ctx, statement, args...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, statement string, args ...any) (driver.Rows, error) {
	found, err := q.native.Query(ctx, statement, args...)
	return rows{found}, err
}

type rows struct{ pgx.Rows }

func (r rows) Close() error {
	r.Rows.Close()
	return nil
}

// A database is a driver.DB and a driver.Notifier.
type database struct {
	querier
	pool          *pgxpool.Pool
	notifications *rate.Limiter
}

func newDatabase(pool *pgxpool.Pool) *database {
	return &database{querier{pool}, pool, rate.NewLimiter(notificationsPerSecond, notificationBurst)}
}

func (d *database) BeginOwn(ctx context.Context) (driver.Tx, error) {
	return d.Begin(ctx, sql.LevelReadCommitted)
}

func (d *database) Begin(ctx context.Context, isolation sql.IsolationLevel) (driver.Tx, error) {
	level, ok := isolationLevels[isolation]
	if !ok {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %v; change Inbox.Isolation", isolation)
	}
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: level})
	if err != nil {
		conn.Release()
		return nil, err
	}
	return &transaction{querier{tx}, tx, ctx, watch(ctx, conn)}, nil
}

// watch returns a function that gives conn back to the pool. If ctx ends and that is not called, it closes conn.
// Unlike database/sql, pgx does not roll back by itself, so a handler that hangs would keep its message locked.
func watch(ctx context.Context, conn *pgxpool.Conn) (release func()) {
	socket, released := conn.Conn().PgConn().Conn(), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-released:
			conn.Release()
		case <-time.After(abandonAfter):
			conn.Hijack()
			_ = socket.Close() // the only part that a second goroutine may use
		}
	})
	return sync.OnceFunc(func() {
		if close(released); stop() {
			conn.Release()
		}
	})
}

type transaction struct {
	querier
	tx      pgx.Tx
	ctx     context.Context
	release func()
}

func (t *transaction) Commit() error {
	defer t.release()
	return t.tx.Commit(t.ctx)
}

func (t *transaction) Rollback() error {
	defer t.release()
	return t.tx.Rollback(t.ctx)
}
