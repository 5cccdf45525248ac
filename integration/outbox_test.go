package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact"
)

// relay runs one until the test ends.
func (v *vault) relay(store txStore, cfg transact.RelayConfig) {
	ctx, stop := context.WithCancel(v.ctx)
	ended := make(chan error, 1)
	go func() { ended <- store.Relay(ctx, v.conn, cfg) }()
	v.t.Cleanup(func() {
		if stop(); rig.Receive(v.t, "the relay to end", ended) != nil {
			v.t.Error("the relay failed")
		}
	})
}

func (v *vault) post(messages ...transact.Outgoing) {
	v.t.Helper()
	tx := v.begin()
	for _, m := range messages {
		v.must(v.store.Enqueue(v.ctx, tx, m))
	}
	v.must(tx.Commit())
}

func (v *vault) emptied() {
	v.t.Helper()
	rig.Eventually(v.t, "the outbox is empty", func() bool { return v.rows("ackq_outbox") == 0 })
}

func outgoing(queue, key, id string) transact.Outgoing {
	return transact.Outgoing{RoutingKey: queue, Key: key, Message: envelope.Message{ID: id, CorrelationID: key}}
}

func TestOutboxSendsWholeMessagesAtOnce(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c := v.consumer()
		v.relay(v.store, transact.RelayConfig{PollInterval: time.Hour})
		m := envelope.Message{
			ID: "\x00'; --", Body: []byte{0, 0xff}, ContentType: "a/b", Type: "t", Timestamp: time.Unix(1700000000, 0), Priority: 3, TTL: time.Hour,
			Headers: map[string]any{"n": int64(math.MaxInt64), "small": int16(1), "b": []byte("\xfe"), "m": map[string]any{"l": []any{"\x00", 1.5}}},
		}
		tx := v.begin()
		for _, bad := range []transact.Outgoing{{RoutingKey: strings.Repeat("k", 256)}, {Message: envelope.Message{Headers: map[string]any{"h": math.NaN()}}}} {
			if err := v.store.Enqueue(v.ctx, tx, bad); !errors.Is(err, publisher.ErrInvalid) {
				t.Errorf("Enqueue returned %v", err)
			}
		}
		v.must(v.store.Enqueue(v.ctx, tx, transact.Outgoing{Message: m, RoutingKey: v.queue, Key: "\x00\xff"}))
		v.must(tx.Commit())
		if e := v.next(c); !reflect.DeepEqual(e.Message, m) {
			t.Errorf("got %+v", e.Message)
		}
		v.emptied()

		v.must(v.store.Wrap(transact.Inbox{}, v.effect(ackInTx))(v.ctx, &envelope.Envelope{Message: envelope.Message{ID: "1"}}))
		if e := v.next(c); e.ID == "" {
			t.Error("it has no ID")
		}
	})
}

func TestOutboxKeepsKeyOrderAcrossRelaysAndCuts(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		const n, keys, lease, batchRows = 1200, 7, 10 * time.Second, 256
		v.fill(0)
		began := time.Now()
		for range 3 {
			v.relay(v.newStore(v.open()), transact.RelayConfig{PollInterval: 5 * time.Millisecond})
		}
		for from := 0; from < n; from += 100 {
			var batch []transact.Outgoing
			for i := from; i < from+100; i++ {
				batch = append(batch, outgoing(v.queue, fmt.Sprint("k", i*i%keys), strconv.Itoa(i)))
			}
			if v.post(batch...); from%400 == 200 {
				before := mq.Ready(t, v.queue)
				rig.Eventually(t, "it is sending", func() bool { return mq.Ready(t, v.queue) > before || v.rows("ackq_outbox") == 0 })
				v.proxy.Cut()
			}
		}
		v.emptied()
		// Cuts repeat a few. A relay that waits out its lease for the database repeats its batch.
		repeats := 50 + batchRows*int(time.Since(began)/lease)
		seen, latest := map[int]bool{}, map[string]int{}
		all := mq.Take(t, v.queue, mq.Ready(t, v.queue))
		for _, d := range all {
			if i, _ := strconv.Atoi(d.MessageId); !seen[i] {
				if i < latest[d.CorrelationId] {
					t.Fatalf("%d first came after %d, of the same key", i, latest[d.CorrelationId])
				}
				seen[i], latest[d.CorrelationId] = true, i
			}
		}
		if len(seen) != n || len(all) > n+repeats {
			t.Errorf("%d arrived, of which %d differ; want %d and at most %d repeats", len(all), len(seen), n, repeats)
		}
	})
}

func TestOutboxSetsAsideWhatCannotBeRouted(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		late := mq.Queue(t)
		v.fill(0)
		nowhere := outgoing("", "b", "b1")
		nowhere.Exchange = mq.Exchange(t)
		v.post(outgoing(late, "a", "a1"), nowhere, outgoing(v.queue, "c", "c0"))
		v.exec("UPDATE ackq_outbox SET message = 'not JSON' WHERE seq = 3")
		var behind []transact.Outgoing // more than a batch
		for i := range 300 {
			behind = append(behind, outgoing(v.queue, "a", fmt.Sprint("a", i+2)))
		}
		v.post(append(behind, outgoing(v.queue, "b", "b2"), outgoing(v.queue, "free", "f1"))...)
		var told journal[string]
		v.relay(v.store, transact.RelayConfig{PollInterval: 20 * time.Millisecond, OnUndeliverable: func(m *transact.Undeliverable) { told.add(m.Key) }})
		next := func(want string) {
			t.Helper()
			if d := mq.Take(t, v.queue, 1)[0]; d.MessageId != want {
				t.Fatalf("got %s, want %s", d.MessageId, want)
			}
		}
		next("f1")
		told.wait(t, 3)
		v.logged("set aside")

		var stuck []string
		for m, err := range v.store.Undeliverable(v.ctx) {
			v.must(err)
			if stuck = append(stuck, m.Key+": "+m.Error); m.Key != "a" {
				discarded, err := v.store.Discard(v.ctx, m.Seq)
				if v.must(err); !discarded {
					t.Errorf("%d was not discarded", m.Seq)
				}
			}
		}
		if len(stuck) != 3 || !strings.Contains(stuck[0], "nothing is bound") || !strings.Contains(stuck[1], "declare exchange") || !strings.Contains(stuck[2], "damaged") {
			t.Errorf("stuck: %q", stuck)
		}
		if discarded, _ := v.store.Discard(v.ctx, 4); discarded {
			t.Error("a healthy message was discarded")
		}
		next("b2")
		mq.Declare(t, late, amqp.QueueTypeClassic, nil)
		next("a2")
		v.emptied()
		v.holds(late, 1)
	})
}

func TestOutboxTakesOverFromARelayThatDied(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		v.post(outgoing(v.queue, "a", "a1"), outgoing(v.queue, "a", "a2"), outgoing(v.queue, "", "free"))
		lease := "UPDATE ackq_outbox SET held_until = created_at + %d WHERE seq = 1"
		v.exec(fmt.Sprintf(lease, time.Hour.Milliseconds()))
		ended := make(chan error, 1)
		go func() {
			ended <- v.newStore(v.db).Relay(v.ctx, v.conn, transact.RelayConfig{PollInterval: 10 * time.Millisecond})
		}()
		first := mq.Take(t, v.queue, 1)
		v.exec(fmt.Sprintf(lease, 1))
		if all := slices.Concat(first, mq.Take(t, v.queue, 2)); all[0].MessageId+all[1].MessageId+all[2].MessageId != "freea1a2" {
			t.Errorf("got %s, %s, %s", all[0].MessageId, all[1].MessageId, all[2].MessageId)
		}
		_ = v.conn.Close()
		if err := rig.Receive(t, "the relay to end", ended); !errors.Is(err, broker.ErrClosed) {
			t.Errorf("Relay returned %v", err)
		}
	})
}

func TestOutboxCountsItsBacklogAndRetriesOnRequest(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		backlog := func() transact.Backlog {
			b, err := v.store.Backlog(v.ctx)
			v.must(err)
			return b
		}
		if b := backlog(); b != (transact.Backlog{}) {
			t.Errorf("an empty outbox has %+v", b)
		}
		v.fill(0)
		v.post(outgoing(v.queue, "a", "a1"), outgoing(v.queue, "a", "a2"), outgoing(v.queue, "a", "a3"),
			outgoing(v.queue, "", "keyless"), outgoing(v.queue, "", "free"), v.later("waits", time.Hour))
		v.exec("UPDATE ackq_outbox SET attempts = 9, held_until = created_at + 3600000, created_at = created_at - 3600000 WHERE seq IN (1, 4)")
		b := backlog()
		if b.Oldest = b.Oldest.Truncate(time.Hour); b != (transact.Backlog{Messages: 5, Undeliverable: 2, Blocked: 2, Scheduled: 1, Oldest: time.Hour}) {
			t.Errorf("the backlog is %+v", b)
		}
		v.answers(false)(v.store.Retry(v.ctx, 2))
		v.answers(false)(v.store.Retry(v.ctx, 99))
		v.answers(true)(v.store.Retry(v.ctx, 4))
		v.answers(true)(v.store.Retry(v.ctx, 4))
		v.relay(v.store, transact.RelayConfig{})
		mq.Take(t, v.queue, 2)
		rig.Eventually(t, "only one key is left", func() bool { return backlog().Messages == 3 })
		v.answers(true)(v.store.Retry(v.ctx, 1))
		v.wantSent("a1", "a2", "a3")
	})
}
