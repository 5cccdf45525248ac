// Package brokerstore keeps stream positions in RabbitMQ's own offset tracking,
// where its stream clients and rabbitmq-streams see them too. A group is what
// those call a consumer name or a reference.
//
// It needs the rabbitmq_stream plugin, and a user that may read and write the
// streams. Each position saved is a record in the stream and takes up an offset,
// so save every few seconds and not after every message. Deleting a stream
// deletes its positions.
//
// The package uses RabbitMQ's Go stream client, which reports failures through
// the standard log package unless its logs.SetLogger is called. It may also
// log a harmless failed write when a connection is opened or closed.
package brokerstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/offset"
)

// The most bytes that RabbitMQ takes in a reference or a queue name.
const maxName = 255

var errClosed = errors.New("the store is closed")

// Store is an [offset.Store] in RabbitMQ. Its calls run one at a time, on one
// connection. When that is lost the next call makes another, trying each URL once.
//
// RabbitMQ forgets a position once retention has removed that part of the stream.
// A stream.Reader reports that as a gap, also if the Store is wrapped.
//
// A Store is also a stream.Inspector, for which it opens a second connection.
type Store struct {
	inspector

	nodes   []streamproto.Node
	timeout time.Duration

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	dialing sync.WaitGroup
	close   func() error

	lock chan struct{} // holding it guards the fields below
	conn *conn
	next int // the node in use, or the one to try first
}

// inspector makes a Store a stream.Inspector. The alias keeps the field unexported.
type inspector = chunks.Handle

var _ offset.Store = (*Store)(nil)

// Load returns the group's position in a stream, and whether there is one. The
// stream must exist, and the group must have 1 to 255 bytes.
func (s *Store) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	hook.TellReader(ctx, func(f *hook.StoreFacts) { f.Forgets, f.Inspector = true, chunks.Of(s) })
	var got queryResult // not the named results, which a cancelled call could write to after the return
	if err = checkNames(group, stream); err == nil {
		err = s.do(ctx, func(_ context.Context, c *conn) (err error) {
			got, err = c.query(group, stream)
			return err
		})
	}
	if err != nil {
		return 0, false, fmt.Errorf("brokerstore: load the position of group %q: %w", group, err)
	}
	return got.position, got.found, nil
}

// Save stores the positions one by one. RabbitMQ confirms none, so Save reads
// each back and fails if it does not show. That proves that the stream's leader
// has it, not that it is on disk.
//
// The protocol cannot recall a position once it is sent. If the network delays one for longer than
// [Dialer.Timeout] and then delivers it after all, it can replace a later one until the next Save.
// RabbitMQ has no conditional write, so that is also true of a member of a group that has lost its partition.
func (s *Store) Save(ctx context.Context, group string, positions map[string]int64) error {
	if err := s.save(ctx, group, maps.Clone(positions)); err != nil {
		return fmt.Errorf("brokerstore: save the positions of group %q: %w", group, err)
	}
	return nil
}

func (s *Store) save(ctx context.Context, group string, positions map[string]int64) error {
	streams := slices.Sorted(maps.Keys(positions))
	if err := checkNames(group, streams...); err != nil {
		return err
	}
	for stream, position := range positions {
		if position < -1 {
			return backoff.Permanent(fmt.Errorf("position %d of stream %q is below -1", position, stream))
		}
	}
	fence := hook.FenceOf(ctx)
	return s.do(ctx, func(ctx context.Context, c *conn) error {
		var errs []error
		for _, stream := range streams {
			err := c.store(ctx, fence, group, stream, positions[stream])
			errs = append(errs, err)
			// One stream that is gone must not block the others.
			if err != nil && (c.lost || ctx.Err() != nil) {
				break
			}
		}
		return errors.Join(errs...)
	})
}

// Close ends the calls under way and closes the connection. It waits no longer
// than [Dialer.Timeout] and a second, and may be called more than once.
//
// It leaves no goroutine behind, unless a connection failed while it was being set up.
// The stream client cannot be stopped then: it goes on dialling until that node
// answers, or waits for ever. Close reports this as an error.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	s.cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.lock <- struct{}{} // never released
		s.disconnect()
		s.dialing.Wait()
	}()
	select {
	case <-done:
		return nil
	case <-time.After(s.timeout + time.Second):
		return errors.New("brokerstore: closed, but the stream client is stuck on a link that failed while it was being set up")
	}
}

// do runs f in a goroutine, since the client's calls take no context. That goroutine keeps
// the lock even if the caller returns, so there is only ever one, and Saves stay in order.
func (s *Store) do(ctx context.Context, f func(context.Context, *conn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return backoff.Permanent(errClosed)
	}
	workCtx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		defer func() { <-s.lock }()
		result <- s.withConn(workCtx, f)
	}()
	select {
	case err := <-result:
		if err == nil || s.ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
	}
	return backoff.Permanent(errClosed)
}

// withConn gives f a second try if the connection was an old one, which may have
// died, or outlived its token, while it was idle.
func (s *Store) withConn(ctx context.Context, f func(context.Context, *conn) error) error {
	for {
		fresh := s.conn == nil
		if fresh {
			if err := s.connect(); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		err := f(ctx, s.conn)
		if !s.conn.lost {
			if s.conn.failedQueries >= maxFailedQueries {
				s.disconnect()
			}
			return err
		}
		s.disconnect()
		s.next = (s.next + 1) % len(s.nodes)
		if fresh || ctx.Err() != nil {
			return err
		}
	}
}

func (s *Store) disconnect() {
	if s.conn != nil {
		s.conn.close()
		s.conn = nil
	}
}

func checkNames(group string, streams ...string) error {
	if group == "" {
		return backoff.Permanent(errors.New("RabbitMQ keeps positions under a name: set a group"))
	}
	if len(group) > maxName {
		return backoff.Permanent(fmt.Errorf("the group has %d bytes: shorten it to RabbitMQ's limit of %d", len(group), maxName))
	}
	for _, stream := range streams {
		if stream == "" || len(stream) > maxName {
			return backoff.Permanent(fmt.Errorf("stream name %q must have 1 to %d bytes", stream, maxName))
		}
	}
	return nil
}
