package transact

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Backlog counts the messages that have not been sent yet.
type Backlog struct {
	// Messages are in the outbox. Of those, Undeliverable are set aside, and
	// Blocked wait behind one of their Key that is.
	Messages, Undeliverable, Blocked int

	// Scheduled are not in the outbox yet. A relay moves them there when they are due.
	Scheduled int

	// Oldest is how long the first of Messages has been in the outbox, or 0 if there is none.
	Oldest time.Duration
}

// Backlog counts what waits to be sent. It reads every row, so do not call it many times a second.
func (s *Store) Backlog(ctx context.Context) (Backlog, error) {
	var b Backlog
	var oldestMillis int64
	err := query(ctx, s.db, s.sql.countOutbox).scanOne(&b.Messages, &b.Undeliverable, &b.Blocked, &oldestMillis)
	if err == nil {
		err = s.checkCanSchedule(ctx, s.db)
	}
	if err == nil {
		err = query(ctx, s.db, s.sql.countScheduled).scanOne(&b.Scheduled)
	}
	if err != nil && !errors.Is(err, errNotMigrated) {
		return Backlog{}, fmt.Errorf("transact: count the backlog: %w", err)
	}
	b.Oldest = time.Duration(max(oldestMillis, 0)) * time.Millisecond
	return b, nil
}
