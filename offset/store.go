// Package offset keeps the positions of stream readers.
//
// A position is the offset up to which a stream has been handled, so reading
// resumes at the next one; -1 is before the first. RabbitMQ's stream clients
// count the same way. Each partition of a super stream is a stream with a name
// of its own, such as "orders-2", and has its own position.
//
// A [Store] persists positions: [File] on the local disk, package brokerstore
// in RabbitMQ, package transact in a SQL database. A [Table] holds them in
// memory in front of a Store.
package offset

import "context"

// A Store keeps one position for each group and stream. Package offsettest
// checks an implementation.
//
// Its methods must be safe for concurrent use, and return when ctx ends. An
// error that trying again cannot cure should be wrapped with retry.Permanent.
//
// A Store may wrap another, to log or to measure. It must pass on ctx, or a
// context made from it: through that a reader learns how the inner one keeps
// positions, and the inner one whether the reader still has its partitions.
type Store interface {
	// Load returns the position that was saved last, and whether there is one.
	Load(ctx context.Context, group, stream string) (position int64, found bool, err error)

	// Save stores a position, -1 or more, for each stream in the map, whether it
	// is above or below the old one. Nil means that they will outlive the
	// process. After an error any of them may be stored, but never after
	// those of a later Save. Save must not keep or change the map.
	Save(ctx context.Context, group string, positions map[string]int64) error
}
