package transact

import (
	"context"
	"database/sql"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact/internal/driver"
)

func outgoing(id, key, queue string) Outgoing {
	return Outgoing{Message: envelope.Message{ID: id}, Key: key, RoutingKey: queue}
}

func enqueue(t *testing.T, s *Store, all ...Outgoing) {
	t.Helper()
	wantError(t, inTx(t.Context(), s.db, func(tx driver.Querier) error {
		for _, out := range all {
			wantError(t, s.enqueue(t.Context(), tx, out), nil)
		}
		return nil
	}), nil)
}

// expireHolds ends every lease and retry delay. They go by the database's clock.
func expireHolds(t *testing.T, s *Store) {
	t.Helper()
	exec(t, s.native(), "UPDATE ackq_outbox SET held_until = 1 WHERE held_until > 0")
}

func wantClaim(t *testing.T, r *relay, want string) {
	t.Helper()
	rows, err := r.claim(t.Context())
	wantError(t, err, nil)
	var got string
	for _, m := range rows {
		got += m.ID
	}
	if got != want {
		t.Errorf("it claimed %q, want %q", got, want)
	}
}

// A fixture is a relay and a broker with the queue "q", on virtual time.
type fixture struct {
	*relay
	broker *ackqtest.Broker
	public *broker.Conn
}

func withFixture(t *testing.T, test func(*testing.T, fixture)) {
	bubble.Test(t, func(t *testing.T) {
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		conn, err := broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), b.URL)
		wantError(t, err, nil)
		defer conn.Close()
		wantError(t, conn.DeclareQueue(t.Context(), "q", broker.QueueOptions{}), nil)
		test(t, fixture{&relay{Store: newStore(t), conn: handle.Link(conn), pipe: pipe.New(handle.Link(conn), batchRows)}, b, conn})
	})
}

func (f fixture) wantQueue(t *testing.T, want string) {
	t.Helper()
	all, err := f.broker.Messages("q")
	wantError(t, err, nil)
	var got string
	for _, m := range all {
		got += m.ID
	}
	if got != want {
		t.Errorf("the queue has %q, want %q", got, want)
	}
}

func (f fixture) wantBatch(t *testing.T, want int) {
	t.Helper()
	if n, err := f.relayBatch(t.Context()); n != want || err != nil {
		t.Fatalf("the batch had %d rows and ended with %v; want %d rows", n, err, want)
	}
}

func TestAClaimSkipsKeysThatAreLeased(t *testing.T) {
	r := &relay{Store: newStore(t)}
	enqueue(t, r.Store, outgoing("a", "k", "q"), outgoing("b", "", "q"))
	wantClaim(t, r, "ab")
	enqueue(t, r.Store, outgoing("c", "k", "q"), outgoing("d", "", "q"), outgoing("e", "other", "q"))
	wantClaim(t, r, "de")
	expireHolds(t, r.Store)
	wantClaim(t, r, "abcde")
}

func TestAClaimIsLimitedInRowsAndBytes(t *testing.T) {
	r := &relay{Store: newStore(t)}
	all := make([]Outgoing, batchRows+1)
	for i := range all {
		all[i] = outgoing("a", "", "q")
	}
	enqueue(t, r.Store, all...)
	wantClaim(t, r, strings.Repeat("a", batchRows))
	wantClaim(t, r, "a")

	// The statement is run with a small limit, to avoid bodies of many megabytes.
	exec(t, r.native(), "UPDATE ackq_outbox SET held_until = 0, body = zeroblob(10)")
	for _, c := range []struct{ limit, want int }{{5, 1}, {20, 2}, {21, 3}} {
		if claimed, err := scanAll(query(t.Context(), r.db, r.sql.findClaimable, 0, batchRows, c.limit), scanRow); err != nil || len(claimed) != c.want {
			t.Errorf("%d bytes: got %d rows and %v, want %d rows", c.limit, len(claimed), err, c.want)
		}
	}
}

func TestRetriesWaitWhileTheRelayPrefersNewRows(t *testing.T) {
	r := &relay{Store: newStore(t), retryAfter: time.Now().Add(time.Hour)}
	enqueue(t, r.Store, outgoing("a", "k", "q"), outgoing("b", "k", "q"), outgoing("c", "", "q"))
	exec(t, r.native(), "UPDATE ackq_outbox SET attempts = 1, held_until = 1 WHERE seq = 1")
	wantClaim(t, r, "c")
	r.retryAfter = time.Time{}
	wantClaim(t, r, "ab")
}

func TestARefusedMessageDelaysOnlyItsKey(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		var reported string
		f.cfg.OnUndeliverable = func(u *Undeliverable) { reported += u.ID }
		enqueue(t, f.Store, outgoing("a", "k", "missing"), outgoing("b", "k", "q"), outgoing("c", "k", "q"),
			outgoing("d", "", "missing"), outgoing("e", "", "q"))
		f.wantBatch(t, 5)
		f.wantQueue(t, "e")
		wantColumn(t, f.native(), "SELECT attempts || ':' || (held_until > 0) FROM ackq_outbox", "1:1,0:0,0:0,1:1")
		var listed string
		for u, err := range f.Undeliverable(t.Context()) {
			wantError(t, err, nil)
			if listed += u.ID; !strings.Contains(u.Error, "no queue") {
				t.Errorf("its error is %q", u.Error)
			}
		}
		if listed != "ad" || reported != "ad" {
			t.Errorf("%q are listed and %q reported, want ad", listed, reported)
		}

		for seq, want := range map[int64]bool{1: true, 2: false, 4: true} {
			if found, err := f.Discard(t.Context(), seq); found != want || err != nil {
				t.Errorf("Discard(%d) gave %v, %v", seq, found, err)
			}
		}
		f.wantBatch(t, 2)
		f.wantQueue(t, "ebc")
		wantColumn(t, f.native(), "SELECT seq FROM ackq_outbox", "")
	})
}

func TestADamagedRowIsUndeliverable(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		enqueue(t, f.Store, outgoing("a", "", "q"), outgoing("b", "", "q"))
		exec(t, f.native(), "UPDATE ackq_outbox SET message = '{' WHERE seq = 1")
		f.wantBatch(t, 2)
		f.wantQueue(t, "b")
		wantColumn(t, f.native(), "SELECT error LIKE '%its row is damaged%' FROM ackq_outbox", "1")
	})
}

func TestAnAlarmSpendsNoAttempt(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		enqueue(t, f.Store, outgoing("a", "k", "q"), outgoing("b", "k", "q"))
		f.broker.BlockPublishers(true)
		_, err := f.relayBatch(t.Context())
		wantError(t, err, publisher.ErrUnconfirmed)
		wantColumn(t, f.native(), "SELECT attempts + held_until FROM ackq_outbox", "0,0")
		if n, err := f.relayBatch(t.Context()); n != 0 || err == nil {
			t.Errorf("during the alarm it claimed %d rows, with error %v", n, err)
		}
	})
}

func TestACommitWakesTheRelay(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		stopped := make(chan error, 1)
		go func() { stopped <- f.Relay(t.Context(), f.public, RelayConfig{PollInterval: time.Hour}) }()
		time.Sleep(time.Minute) // virtual: the relay is now in a long wait
		synctest.Wait()
		for id, finish := range map[string]func(*envelope.Envelope) error{"a": (*envelope.Envelope).Ack, "b": (*envelope.Envelope).Requeue} {
			wantError(t, f.Wrap(Inbox{}, func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
				wantError(t, f.Enqueue(ctx, tx, outgoing("invalid", "", strings.Repeat("x", 256))), publisher.ErrInvalid)
				wantError(t, f.Enqueue(ctx, tx, outgoing(id, "", "q")), nil)
				return finish(e)
			})(t.Context(), new(source).envelope(id)), nil)
		}
		synctest.Wait()
		f.wantQueue(t, "a")

		_ = f.public.Close()
		wantError(t, <-stopped, broker.ErrClosed)
	})
}
