package transact

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/link"
)

const (
	defaultRetention = 14 * 24 * time.Hour
	pruneEvery       = time.Minute
	pruneRows        = 1000

	// While the database is down a message keeps its worker for this long, which
	// is what slows the consumer, and is then postponed for as long again.
	patience = 10 * time.Second

	// maxIdentity is the longest that is stored as it is, and not as its hash.
	maxIdentity = 255
)

// ErrNoIdentity is the cause of the dead letter of a message that could not be
// told from its duplicates.
var ErrNoIdentity = errors.New("transact: the message has no ID by which to know a duplicate; publish it with an ID, or set Inbox.Identity")

// A Handler is an [envelope.Handler] with a transaction, which it must leave open.
//
// Its verdict is held until it returns. An Ack with no error commits, and only
// then acks. Anything else rolls back, and takes the usual path; so does a commit
// that fails. [envelope.Envelope.Commit] ends the transaction there and then.
type Handler func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error

// JSON is [envelope.JSON] for a [Handler].
func JSON[T any](h func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, body T) error) Handler {
	return Decode(envelope.UnmarshalJSON, h)
}

// Decode is [envelope.Decode] for a [Handler].
func Decode[T any](decode func([]byte, any) error, h func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, body T) error) Handler {
	return func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		return envelope.Decode(decode, func(ctx context.Context, e *envelope.Envelope, body T) error { return h(ctx, tx, e, body) })(ctx, e)
	}
}

// Inbox says which messages are the same. The zero value is ready to use.
type Inbox struct {
	// Name is the consumer's name: a message is handled once under each. Empty
	// means the queue's name, or for a stream "stream@group". A stream reader with
	// no group needs one, and so does an unnamed queue if its rows are to be pruned.
	Name string

	// Identity returns a message's identity, or "" if it has none. Nil means its ID,
	// or in a stream, for a message with no ID, its partition and offset.
	Identity func(*envelope.Envelope) string

	// Retention is how long a handled message is remembered: a duplicate that
	// comes later is handled again. Older rows are pruned as messages pass. Zero
	// means 14 days, and a negative value for ever.
	Retention time.Duration

	// Isolation is that of the transactions. Zero means the database's default.
	Isolation sql.IsolationLevel
}

// Wrap returns a handler that runs h in a transaction, once for each message. A
// duplicate is acked without running h; if another process has it in hand, it
// first waits for that one's outcome. A message with no identity is dead-lettered
// with [ErrNoIdentity].
//
// While no transaction can be begun, messages are postponed and spend no attempts.
//
// With a stream.Reader whose Store is [Store.Offsets], the position is part of
// the transaction too. After a rewind, what is still remembered is a duplicate.
//
// In Auto mode, which can lose a message, a handler that returns nil commits.
//
// A Handler may pass its Envelope to another wrapped handler. On the same *sql.DB
// that one runs in a savepoint of the same transaction. On another it has its
// own, which commits first.
func (s *Store) Wrap(in Inbox, h Handler) envelope.Handler {
	in.Retention = cmp.Or(in.Retention, defaultRetention)
	return (&inbox{Inbox: in, store: s, handler: h}).handle
}

type inbox struct {
	Inbox
	store   *Store
	handler Handler

	pruneAfter sync.Map // by name, an *atomic.Int64 of milliseconds since 1970
}

func (in *inbox) handle(ctx context.Context, e *envelope.Envelope) error {
	origin, outer := hook.OriginOf(e), enclosing(e)
	name, id := cmp.Or(in.Name, origin.Name, e.Queue), in.identity(e)
	if in.Name == "" && e.Stream != "" && origin.Group == "" && origin.Name != "" {
		// Each such reader gets every message, and would take another's record for its own.
		if outer == nil {
			in.store.log.Error("a stream reader with no Group handles nothing until Inbox.Name is set", "stream", e.Stream)
			return putOff(e, errors.New("set Inbox.Name"))
		}
		name = outer.name
	}
	if len(id) == 0 {
		if err := e.DeadLetter(ErrNoIdentity); err != nil {
			return fmt.Errorf("%w (%w)", ErrNoIdentity, err)
		}
		return nil
	}
	s := &session{in: in, store: in.store, name: name, id: id, real: e, origin: origin, outer: outer, host: outer.openOn(in.store.db)}
	switch fresh, err := s.begin(ctx); {
	case err != nil:
		return putOff(e, err)
	case !fresh:
		return e.Ack()
	}
	if err := s.run(ctx, in.handler); err != nil || s.host != nil {
		return err
	}
	for _, done := range append(s.joined, s) {
		done.in.prune(ctx, done.name)
	}
	return nil
}

// putOff brings e back later, with no attempt spent.
func putOff(e *envelope.Envelope, cause error) error {
	err := e.Postpone(patience)
	if errors.Is(err, envelope.ErrDelayTooLong) {
		err = e.Requeue()
	}
	if err != nil {
		return fmt.Errorf("transact: begin: %w (%w)", cause, err)
	}
	return nil
}

func (in *inbox) identity(e *envelope.Envelope) []byte {
	id := []byte(e.ID)
	if in.Identity != nil {
		id = []byte(in.Identity(e))
	} else if e.ID == "" && e.Stream != "" {
		// The checksum tells apart the messages of a stream that was made again.
		id = fmt.Appendf(nil, "%s@%d#%08x", e.Stream, e.Offset, crc32.ChecksumIEEE(e.Body))
	}
	if len(id) > maxIdentity {
		return fmt.Appendf(nil, "sha256:%x", sha256.Sum256(id))
	}
	return id
}

// await is begin with patience: that it fails is no fault of the message's.
func (in *inbox) await(ctx context.Context, name string, id []byte) (*sql.Tx, error) {
	var pauses backoff.BackOff
	for began := time.Now(); ; {
		tx, err := in.begin(ctx, name, id)
		if err == nil || ctx.Err() != nil {
			return tx, err
		}
		if pauses == nil { // once is usual, at a strict isolation
			pauses = link.NewBackOff()
		} else {
			in.store.log.Warn("cannot begin a transaction; trying again", "consumer", name, "error", err)
		}
		if time.Since(began) > patience+time.Second || !link.Pause(ctx, pauses) {
			return nil, err
		}
	}
}

// begin returns a transaction that has recorded the message, or nil for a
// duplicate. The insert comes first, so that the second of two at once waits on it.
func (in *inbox) begin(ctx context.Context, name string, id []byte) (*sql.Tx, error) {
	tx, err := in.store.db.BeginTx(ctx, &sql.TxOptions{Isolation: in.Isolation})
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, patience) // a process that has vanished may hold the row
	defer cancel()
	n, err := affected(tx.ExecContext(limited, in.store.sql.record, name, id))
	if err != nil || n == 0 {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

// prune deletes some old rows, if it is time. One worker does it, after its
// verdict, so that there is no goroutine to start or stop.
func (in *inbox) prune(ctx context.Context, name string) {
	found, ok := in.pruneAfter.Load(name)
	if !ok {
		found, _ = in.pruneAfter.LoadOrStore(name, new(atomic.Int64))
	}
	after := found.(*atomic.Int64)
	now, due := time.Now(), after.Load()
	if in.Retention < 0 || now.UnixMilli() < due || !after.CompareAndSwap(due, now.Add(min(pruneEvery, in.Retention)).UnixMilli()) {
		return
	}
	switch n, err := affected(in.store.db.ExecContext(ctx, in.store.sql.prune, name, in.Retention.Milliseconds(), pruneRows)); {
	case err != nil && ctx.Err() == nil:
		in.store.log.Warn("cannot prune the inbox", "consumer", name, "error", err)
	case n == pruneRows:
		after.Store(0)
	}
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
