package transact

import (
	"context"
	"fmt"
	"iter"
	"time"
)

// An Undeliverable is a message that the broker would not take, and that is set aside in
// the outbox. It is tried again after 1 s, doubling to a minute, and until then
// delays the later messages of its Key, and no others.
type Undeliverable struct {
	Outgoing

	// Seq is its number in the outbox, for [Store.Retry] and [Store.Discard].
	Seq int64

	// Attempts counts the times that it was refused, and Error says why last.
	Attempts int
	Error    string

	// EnqueuedAt is when it came into the outbox, by the database's clock.
	EnqueuedAt time.Time
}

// Undeliverable yields the messages that are set aside, oldest first. An error comes
// last, with a nil message.
func (s *Store) Undeliverable(ctx context.Context) iter.Seq2[*Undeliverable, error] {
	return func(yield func(*Undeliverable, error) bool) {
		// A page at a time, so that the loop's body can use the database.
		for after := int64(0); ; {
			page, err := scanAll(query(ctx, s.db, s.sql.listUndeliverable, after), scanRow)
			if err != nil {
				yield(nil, fmt.Errorf("transact: read the outbox: %w", err))
			}
			if len(page) == 0 {
				return
			}
			for _, r := range page {
				if after = r.Seq; !yield(&r.Undeliverable, nil) {
					return
				}
			}
		}
	}
}

// Retry ends the wait of a message that is set aside, so a relay tries it at its next poll. It
// reports whether there is one with that number. The message stays set aside until it has been sent.
func (s *Store) Retry(ctx context.Context, seq int64) (bool, error) {
	return s.changeUndeliverable(ctx, "retry", s.sql.retry, seq)
}

// Discard deletes a message that is set aside, permanently, so the later messages
// of its Key can be sent. It reports whether there was one with that number.
func (s *Store) Discard(ctx context.Context, seq int64) (bool, error) {
	return s.changeUndeliverable(ctx, "discard", s.sql.discard, seq)
}

func (s *Store) changeUndeliverable(ctx context.Context, verb, statement string, seq int64) (bool, error) {
	n, err := execAlone(ctx, s.db, statement, seq)
	if err != nil {
		return false, fmt.Errorf("transact: %s: %w", verb, err)
	}
	_ = s.wakeAfter(ctx, s.db) // the change is made, and a poll finds it too
	return n > 0, nil
}
