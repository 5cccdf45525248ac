package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

// secondVault returns a vault with a database of its own.
func (v *vault) secondVault() *vault {
	d := driverNamed("sqlite")
	return newVault(v.bed, d, d.emptyPlace(v.t)).migrated()
}

// nest runs h inside a transaction of v's that has an effect of its own.
func (v *vault) nest(in transact.Inbox, h envelope.Handler) envelope.Handler {
	return v.store.Wrap(in, v.effect(func(ctx context.Context, _ txn, e *envelope.Envelope) error { return h(ctx, e) }))
}

func TestNestedWrapKeepsGroupsApart(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c, inner := newCreekOn(v.bed, stream.Options{}), v.secondVault()
		c.fill(1)
		c.cfg.Acking = acking.Auto // which declares no dead-letter queue for each group
		for i, group := range []string{"g", "h", ""} {
			c.cfg.Group, c.cfg.Store = group, &memStore{kept: map[string]int64{}}
			in := transact.Inbox{Name: map[string]string{"": "mine"}[group]}
			v.must(v.nest(in, inner.store.Wrap(transact.Inbox{}, inner.effect(ackInTx)))(v.ctx, c.take(c.reader(), 1)[0]))
			if v.rows("effects") != i+1 || inner.rows("effects") != i+1 {
				t.Fatalf("after group %q there are %d outer and %d inner effects", group, v.rows("effects"), inner.rows("effects"))
			}
		}
	})
}

func TestNestedWrapInAutoModeNeedsNoVerdict(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		inner := v.secondVault()
		v.cfg.Acking = acking.Auto
		v.fill(2)
		c := v.consumer()
		for _, verdict := range []func(*envelope.Envelope){func(*envelope.Envelope) {}, func(e *envelope.Envelope) { _ = e.DeadLetter(errBoom) }} {
			h := inner.effect(func(_ context.Context, _ txn, e *envelope.Envelope) error { verdict(e); return nil })
			v.must(v.nest(transact.Inbox{}, inner.store.Wrap(transact.Inbox{}, h))(v.ctx, v.next(c)))
			if v.rows("effects") != 1 || inner.rows("effects") != 1 {
				t.Fatalf("there are %d outer and %d inner effects", v.rows("effects"), inner.rows("effects"))
			}
		}
	})
}

func TestNestedWrapLeavesThePositionToTheOuterOne(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c, inner := newCreekOn(v.bed, stream.Options{}), v.secondVault()
		c.fill(1)
		c.cfg.Group, c.cfg.Store, c.cfg.FlushInterval = "g", inner.store.Offsets(), time.Hour
		err := v.nest(transact.Inbox{}, func(ctx context.Context, e *envelope.Envelope) error {
			return errors.Join(inner.store.Wrap(transact.Inbox{}, inner.effect(ackInTx))(ctx, e), errBoom)
		})(v.ctx, c.take(c.reader(), 1)[0])
		if got := inner.number("SELECT settled FROM ackq_offsets"); got != -1 || !errors.Is(err, errBoom) {
			t.Errorf("the outer transaction failed with %v, and the position is %d", err, got)
		}
	})
}

func TestNestedWrapOnOneDatabaseSharesTheTransaction(t *testing.T) {
	type E = *envelope.Envelope
	eachVault(t, func(t *testing.T, v *vault) {
		v.store = v.newStore(v.openAtMost(1))
		pass := func(_ E, err error) error { return err }
		same := transact.Inbox{Name: "inner", Identity: func(E) string { return "same" }}
		effects := 0
		for i, c := range []struct {
			in      transact.Inbox
			inner   func(E) error
			outer   func(E, error) error
			want    envelope.Outcome
			effects int
		}{
			{transact.Inbox{}, E.Ack, pass, envelope.Acked, 2},
			{transact.Inbox{}, func(e E) error { return e.Commit(v.ctx) }, pass, envelope.Acked, 2},
			{transact.Inbox{}, func(e E) error { return e.Postpone(time.Minute) }, pass, envelope.Postponed, 0},
			{transact.Inbox{}, func(E) error { panic("boom") }, pass, envelope.Retried, 0},
			{same, E.Ack, func(E, error) error { return errBoom }, envelope.Retried, 0},
			{same, func(E) error { return errBoom }, func(e E, _ error) error { return e.Ack() }, envelope.Acked, 1},
			{same, E.Ack, pass, envelope.Acked, 2},
			{same, E.Ack, pass, envelope.Acked, 1}, // a duplicate for the inner one
			{transact.Inbox{Isolation: sql.LevelSerializable}, E.Ack, pass, envelope.Postponed, 0},
		} {
			inner := v.store.Wrap(c.in, v.effect(func(_ context.Context, _ txn, e E) error { return c.inner(e) }))
			h := v.nest(transact.Inbox{}, func(ctx context.Context, e E) error { return c.outer(e, inner(ctx, e)) })
			ctx, cancel := context.WithTimeout(v.ctx, 20*time.Second)
			r := ackqtest.Run(ctx, h, envelope.Message{ID: fmt.Sprint(i)})
			cancel()
			if effects += c.effects; r.Outcome != c.want || v.rows("effects") != effects || v.rows("ackq_outbox") != effects {
				t.Fatalf("case %d gave %+v, and %d effects, want %d", i, r, v.rows("effects"), effects)
			}
		}
		v.logged("give both the same Inbox.Isolation")
	})
}

func TestNestedWrapThreeDeepUndoesBothInnerOnes(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		innermost := v.store.Wrap(transact.Inbox{Name: "c"}, v.effect(ackInTx))
		middle := v.nest(transact.Inbox{Name: "b"}, func(ctx context.Context, e *envelope.Envelope) error {
			return errors.Join(innermost(ctx, e), errBoom)
		})
		r := ackqtest.Run(v.ctx, v.nest(transact.Inbox{Name: "a"}, func(ctx context.Context, e *envelope.Envelope) error {
			_ = middle(ctx, e)
			return e.Ack()
		}), envelope.Message{ID: "1"})
		if got := fmt.Sprint(r.Outcome, v.rows("effects"), v.rows("ackq_inbox"), v.rows("ackq_outbox")); got != "acked 1 1 1" {
			t.Errorf("got %s (%v)", got, r.Err)
		}
	})
}
