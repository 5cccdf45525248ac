package gormshop

import (
	"context"
	"database/sql"
	"fmt"

	"gorm.io/gorm"
)

// WithTx returns a session of db that runs its statements in tx.
func WithTx(ctx context.Context, db *gorm.DB, tx *sql.Tx) *gorm.DB {
	// Context makes GORM copy the Statement. Without it, the assignment would change db for every goroutine.
	session := db.Session(&gorm.Session{Context: ctx, NewDB: true})
	session.Statement.ConnPool = tx
	return session
}

// SQLTx returns the transaction that db is in.
func SQLTx(db *gorm.DB) (*sql.Tx, error) {
	pool := db.Statement.ConnPool
	for {
		switch p := pool.(type) {
		case *sql.Tx:
			return p, nil
		case *gorm.PreparedStmtTX: // PrepareStmt adds one in the Config, and another in a Session
			pool = p.Tx
		default:
			return nil, fmt.Errorf("not in a transaction: GORM runs on a %T", pool)
		}
	}
}
