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

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	defaultRetention = 14 * 24 * time.Hour
	pruneEvery       = time.Minute
	pruneRows        = 1000

	// retryTimeout is how long a worker tries to begin a transaction, or to get past conflicts. That
	// slows the consumer while the database is down. The message is then postponed for as long again.
	retryTimeout = 10 * time.Second

	// maxIdentity is the length of the longest identity that is stored unchanged. A
	// longer one is stored as its hash.
	maxIdentity = 255
)

// ErrNoIdentity is the cause of the dead letter of a message that could not be
// told from its duplicates.
var ErrNoIdentity = errors.New("transact: the message has no ID by which to know a duplicate; publish it with an ID, or set Inbox.Identity")

// A Handler is an [envelope.Handler] with a transaction, which it must leave open.
//
// Its verdict is held until it returns. An Ack with no error commits, and only
// then acks. Anything else rolls back, as does a commit that fails, and the
// message is settled as usual. [envelope.Envelope.Commit] ends the transaction at once.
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
	// comes later is handled again. Older rows are pruned as messages are handled. Zero
	// means 14 days, and a negative value for ever.
	Retention time.Duration

	// Isolation is that of the transactions. Zero means the database's default.
	Isolation sql.IsolationLevel
}

// Wrap returns a handler that runs h in a transaction, once for each message. A
// duplicate is acked without running h; if another process is handling it, it
// first waits for that one's outcome. A message with no identity is dead-lettered
// with [ErrNoIdentity].
//
// While no transaction can be begun, messages are postponed and spend no attempts. Nor
// does a deadlock or a lock timeout in a statement of the Store's: h runs again, in a new transaction.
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
	return s.wrap(in, func(ctx context.Context, tx driver.Querier, e *envelope.Envelope) error {
		return h(ctx, tx.Native().(*sql.Tx), e)
	})
}

func (s *Store) wrap(in Inbox, h driver.Handler) envelope.Handler {
	in.Retention = cmp.Or(in.Retention, defaultRetention)
	return (&inbox{Inbox: in, store: s, handler: h}).handle
}

type inbox struct {
	Inbox
	store   *Store
	handler driver.Handler

	pruneAfter sync.Map // by name, an *atomic.Int64 of milliseconds since 1970
}

func (in *inbox) handle(ctx context.Context, e *envelope.Envelope) error {
	origin, outer := hook.OriginOf(e), outerSession(e)
	name, id := cmp.Or(in.Name, origin.Name, e.Queue), in.identity(e)
	if in.Name == "" && e.Stream != "" && origin.Group == "" && origin.Name != "" {
		// Each such reader gets every message, so under one name they would skip each other's.
		if outer == nil {
			in.store.log.Error("a stream reader with no Group handles nothing until Inbox.Name is set", "stream", e.Stream)
			return postpone(e, errors.New("transact: a stream reader with no Group needs Inbox.Name"))
		}
		name = outer.name
	}
	if len(id) == 0 {
		if err := e.DeadLetter(ErrNoIdentity); err != nil {
			return fmt.Errorf("%w (%w)", ErrNoIdentity, err)
		}
		return nil
	}
	for again := (retrier{}); ; {
		s := &session{in: in, store: in.store, name: name, id: id, original: e, origin: origin, outer: outer, txOwner: outer.findTxOwner(in.store.db)}
		err := s.handle(ctx)
		conflict := s.conflict.Load()
		if conflict == nil {
			return err
		}
		if again.hasFailed() { // one is normal under load, so it is not logged
			in.store.log.Warn("a transaction conflicts with another; handling its message again", "consumer", name, "error", *conflict)
		}
		if !again.wait(ctx) {
			return postpone(e, *conflict)
		}
	}
}

// postpone has e delivered again later, with no attempt spent.
func postpone(e *envelope.Envelope, cause error) error {
	err := e.Postpone(retryTimeout)
	if errors.Is(err, envelope.ErrDelayTooLong) {
		err = e.Requeue()
	}
	if err != nil {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	return nil
}

func (in *inbox) identity(e *envelope.Envelope) []byte {
	id := []byte(e.ID)
	if in.Identity != nil {
		id = []byte(in.Identity(e))
	} else if e.ID == "" && e.Stream != "" {
		// Offsets start again in a recreated stream. The checksum tells its messages apart.
		id = fmt.Appendf(nil, "%s@%d#%08x", e.Stream, e.Offset, crc32.ChecksumIEEE(e.Body))
	}
	if len(id) > maxIdentity {
		return fmt.Appendf(nil, "sha256:%x", sha256.Sum256(id))
	}
	return id
}

// beginWithRetry calls begin until it succeeds or retryTimeout has passed. A failure
// here is not caused by the message.
func (in *inbox) beginWithRetry(ctx context.Context, name string, id []byte) (driver.Tx, error) {
	for again := (retrier{}); ; {
		tx, err := in.begin(ctx, name, id)
		if err == nil || ctx.Err() != nil {
			return tx, err
		}
		if again.hasFailed() { // one failure is normal at a strict isolation level, so it is not logged
			in.store.log.Warn("cannot begin a transaction; trying again", "consumer", name, "error", err)
		}
		if !again.wait(ctx) {
			return nil, err
		}
	}
}

// begin returns a transaction that has recorded the message, or nil for a duplicate.
// The insert comes first, so a concurrent duplicate waits for its row lock.
func (in *inbox) begin(ctx context.Context, name string, id []byte) (driver.Tx, error) {
	tx, err := in.store.db.Begin(ctx, in.Isolation)
	if err != nil {
		return nil, err
	}
	insertCtx, cancel := context.WithTimeout(ctx, retryTimeout) // a dead process may still hold the row lock
	defer cancel()
	if isNew, err := in.record(insertCtx, tx, name, id); !isNew {
		_ = tx.Rollback()
		return nil, err
	}
	return tx, nil
}

// record inserts a message's row. It reports false for a duplicate, and with an error.
func (in *inbox) record(ctx context.Context, tx driver.Querier, name string, id []byte) (isNew bool, err error) {
	n, err := tx.Exec(ctx, in.store.sql.insertInbox, name, id)
	if in.store.sql.dialect == MySQL && mysqlNumber(err) == mysqlDuplicateKey {
		return false, nil
	}
	return err == nil && n > 0, err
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
	var n int64
	err := inTx(ctx, in.store.db, func(tx driver.Querier) (err error) {
		n, err = tx.Exec(ctx, in.store.sql.prune, name, in.Retention.Milliseconds(), pruneRows)
		return err
	})
	switch {
	case err != nil && ctx.Err() == nil:
		in.store.log.Warn("cannot prune the inbox", "consumer", name, "error", err)
	case n == pruneRows:
		after.Store(0)
	}
}
