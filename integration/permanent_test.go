package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	backoff5 "github.com/cenkalti/backoff/v5"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

func TestPermanentOfBackoffV5IsNotRetried(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Retry = every(50*time.Millisecond, 2)
	marked := backoff5.Permanent(errBoom)
	causes, ids := map[string]error{}, b.fill(3)
	for i, cause := range []error{marked, fmt.Errorf("charge: %w", marked), errors.Join(errBoom, marked)} {
		causes[ids[i]] = cause
	}
	b.run(func(_ context.Context, e *envelope.Envelope) error { return causes[e.ID] })
	b.holds(b.dlq, len(ids))
	dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
	b.must(err)
	for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
		if b.must(err); l.Attempts != 1 {
			t.Errorf("%q ran %d times", l.Error, l.Attempts)
		}
	}
}

func TestAStoreErrorMarkedByBackoffV5IsNotRetriedOrPassedOn(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.cfg.Group, c.cfg.CommitAttempts = "g", 2
	c.fill(1)
	e := c.take(c.reader(), 1)[0]
	c.store.failWith(func() error { return backoff5.Permanent(errBoom) })
	// A handler that returned the mark would dead-letter a good message.
	if err := e.Commit(c.ctx); !errors.Is(err, errBoom) || errors.As(err, new(*backoff5.PermanentError)) {
		t.Errorf("Commit returned %v", err)
	}
}
