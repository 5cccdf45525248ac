package integration_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/transact"
)

// declareParts gives the bed's queue n partitions, which the test's end deletes.
func (b *bed) declareParts(n int) partition.Layout {
	b.t.Helper()
	layout := partition.Layout{Name: b.queue, Count: n}
	b.cfg.Partitions = n
	b.must(b.conn.DeclarePartitions(b.ctx, b.queue, n, b.cfg.QueueOptions))
	ch := mq.Channel(b.t)
	b.t.Cleanup(func() {
		marker, count := layout.Markers()
		for _, name := range layout.QueueNames() {
			for _, suffix := range []string{"", ".suspects", ".handover", ".retry.125ms"} {
				_, _ = ch.QueueDelete(name+suffix, false, false, false)
			}
		}
		for _, name := range []string{b.queue, marker, count} {
			_ = ch.ExchangeDelete(name, false, false)
		}
	})
	return layout
}

func (b *bed) partsPublisher(n int) *publisher.Publisher {
	b.t.Helper()
	pub, err := publisher.New(b.ctx, b.conn, publisher.Config{Exchange: b.queue, Partitions: n})
	b.must(err)
	return pub
}

// deleteWhenIdle allows for a quorum queue, which counts a consumer for a moment after it has gone.
func (b *bed) deleteWhenIdle(opts broker.DeleteQueueOptions) {
	b.t.Helper()
	var err error
	rig.Eventually(b.t, "the queue has no consumer", func() bool {
		err = b.conn.DeleteQueue(b.ctx, b.queue, opts)
		return !errors.Is(err, broker.ErrInUse)
	})
	b.must(err)
}

// lettersOf returns "queue key" for each letter that cfg selects, by its ID.
func (b *bed) lettersOf(cfg dlx.Config) (*dlx.Queue, map[string]string) {
	b.t.Helper()
	dead, err := dlx.New(b.ctx, b.conn, cfg)
	b.must(err)
	found := map[string]string{}
	for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
		b.must(err)
		found[l.ID] = l.Queue + " " + l.RoutingKey
	}
	return dead, found
}

func (b *bed) parkFrom(queue, exchange, key string) {
	b.t.Helper()
	letter, _ := header.Copy(&amqp.Delivery{MessageId: key}, header.History{Queue: queue, Exchange: exchange, RoutingKey: key, FailedAt: dlxFailedAt}, 1<<16)
	mq.Publish(b.t, "", b.dlq, letter)
}

// movingKey returns a key that is in the last of before partitions, and under after is not in that number modulo after.
func movingKey(prefix string, before, after int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(prefix, i); partition.Of(key, before) == before-1 && partition.Of(key, after) != (before-1)%after {
			return key
		}
	}
}

// numericKey returns a key that equals the number of its partition, and a count under which that makes a difference.
func numericKey() (key string, before, after int) {
	for before = 3; ; before++ {
		for i := range before {
			if key = strconv.Itoa(i); partition.Of(key, before) == i && partition.Of(key, 2) != i%2 {
				return key, before, 2
			}
		}
	}
}

func TestChangingTheCountKeepsDeadLettersWithTheirKeys(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	numeric, before, after := numericKey()
	old, last := b.declareParts(before), before-1
	failed, expired, plain := movingKey("failed", before, after), movingKey("expired", before, after), movingKey("plain", before, after)
	pub := b.partsPublisher(before)
	b.must(pub.Publish(b.ctx, expired, envelope.Message{ID: expired, TTL: time.Millisecond}))
	b.holds(b.dlq, 1)
	w := b.run(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) })
	b.must(pub.Publish(b.ctx, failed, envelope.Message{ID: failed, TTL: time.Hour}))
	b.must(pub.Publish(b.ctx, numeric, envelope.Message{ID: numeric}))
	mq.Publish(t, b.queue, strconv.Itoa(last), amqp.Publishing{MessageId: "keyless"})
	b.parkFrom(b.queue, "events", plain)
	b.holds(b.dlq, 5)
	b.must(w.stop(t))

	want := map[string]string{"keyless": b.queue + " " + strconv.Itoa(last)}
	for _, key := range []string{failed, expired, numeric, plain} {
		want[key] = b.queue + " " + key
	}
	wantLetters := func(when string) *dlx.Queue {
		dead, got := b.lettersOf(dlx.Config{Queue: b.queue})
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s the letters are %v, want %v", when, got, want)
		}
		return dead
	}
	wantLetters("at first")
	b.deleteWhenIdle(broker.DeleteQueueOptions{KeepDeadLetters: true})
	if n, err := wantLetters("with no queue").Replay(b.ctx, dlx.Filter{}); n != 0 || !errors.Is(err, publisher.ErrUnroutable) {
		t.Fatalf("with no queue it replayed %d: %v", n, err)
	}

	now := b.declareParts(after)
	err := pub.Publish(b.ctx, failed, envelope.Message{ID: "stale"})
	if !errors.Is(err, publisher.ErrUnroutable) || !strings.Contains(err.Error(), fmt.Sprintf("has %d partitions, not %d", after, before)) || mq.Exists(t, old.QueueName(last)) {
		t.Fatalf("the old publisher has declared a partition, or got: %v", err)
	}
	if n, err := wantLetters("under the new count").Replay(b.ctx, dlx.Filter{}); n != len(want) || err != nil {
		t.Fatalf("replayed %d: %v", n, err)
	}
	arrived := 0
	for i, queue := range now.QueueNames() {
		for _, d := range mq.Take(t, queue, mq.Ready(t, queue)) {
			var e envelope.Envelope
			header.FillEnvelope(&e, &d, queue)
			key, place := d.MessageId, partition.Of(d.MessageId, after)
			if key == "keyless" {
				key, place = strconv.Itoa(last%after), last%after
			}
			if arrived++; i != place || e.RoutingKey != key || e.Attempt != 1 || key == failed && e.TTL != time.Hour {
				t.Errorf("%s is in partition %d, want %d; it has the key %q, attempt %d and TTL %v", e.ID, i, place, e.RoutingKey, e.Attempt, e.TTL)
			}
		}
	}
	if arrived != len(want) {
		t.Errorf("%d arrived, want %d", arrived, len(want))
	}
}

func TestRenewedLettersOfAPartitionKeepTheirKeys(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	mq.Declare(t, b.dlq, "quorum", nil) // RabbitMQ 4 drops a letter after 20 deliveries, unless it is renewed
	layout := b.declareParts(2)
	b.must(b.partsPublisher(2).Publish(b.ctx, "key", envelope.Message{ID: "a", TTL: time.Millisecond}))
	b.holds(b.dlq, 1)
	for range 22 {
		b.lettersOf(dlx.Config{Queue: b.queue})
	}
	dead, got := b.lettersOf(dlx.Config{Queue: b.queue})
	if n, err := dead.Replay(b.ctx, dlx.Filter{}); n != 1 || err != nil || got["a"] != b.queue+" key" {
		t.Fatalf("found %v, and replayed %d: %v", got, n, err)
	}
	b.holds(layout.QueueName(partition.Of("key", 2)), 1)
}

func TestAPlainQueueNamedLikeAPartitionKeepsItsLetters(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	other := b.queue + "-2"
	mq.Declare(t, other, "classic", nil)
	defer mq.Delete(t, other)
	b.parkFrom(b.queue, "", "own")
	b.holds(b.dlq, 1)
	var lookups atomic.Int32
	b.proxy.DenyPassive(func(name string) bool {
		if strings.Contains(name, ".partitions") {
			lookups.Add(1)
		}
		return false
	})
	b.conn = b.dial(b.url)
	dead, _ := b.lettersOf(dlx.Config{Queue: b.queue})
	if n, err := dead.Replay(b.ctx, dlx.Filter{}); n != 1 || err != nil || lookups.Load() != 0 {
		t.Fatalf("replayed %d, and looked for partitions %d times: %v", n, lookups.Load(), err)
	}

	b.parkFrom(other, b.queue, "theirs")
	b.holds(b.dlq, 1)
	for _, when := range []string{"with no partitions", "with fewer partitions"} {
		if _, got := b.lettersOf(dlx.Config{Queue: b.queue}); len(got) != 0 {
			t.Fatalf("%s it has the letters %v", when, got)
		}
		b.declareParts(2)
	}
	if n, err := dead.Replay(b.ctx, dlx.Filter{AllQueues: true}); n != 1 || err != nil {
		t.Fatalf("replayed %d: %v", n, err)
	}
	b.holds(other, 1)
}

func TestDeleteQueueDeletesAllPartitionsOrNone(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	layout := b.declareParts(2)
	b.must(retry.Declare(b.ctx, b.conn, b.queue, time.Millisecond))
	first, last, notes := layout.QueueName(0), layout.QueueName(1), layout.NotesQueue(1).Name
	if tiers, err := retry.Inspect(b.ctx, b.conn, b.queue); err != nil || len(tiers) != 2 || tiers[1].Name != last+".retry.125ms" {
		t.Fatalf("the delay queues are %v: %v", tiers, err)
	}
	mq.Declare(t, notes, "classic", nil)
	mq.Fill(t, notes, 1)
	refused := func(want error) {
		t.Helper()
		if err := b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}); !errors.Is(err, want) || !mq.Exists(t, first+".retry.125ms") {
			t.Fatalf("a part is gone, or it returned %v, want %v", err, want)
		}
	}
	for _, queue := range []string{last, b.dlq} {
		mq.Fill(t, queue, 1)
		b.holds(queue, 1)
		refused(broker.ErrNotEmpty)
		mq.Take(t, queue, 1)
		b.holds(queue, 0)
	}
	ch := mq.Channel(t)
	_, err := ch.Consume(last, "", false, false, false, false, nil)
	b.must(err)
	refused(broker.ErrInUse)
	b.must(ch.Close())

	b.deleteWhenIdle(broker.DeleteQueueOptions{})
	marker, count := layout.Markers()
	for _, name := range []string{first, last, last + ".retry.125ms", notes, b.dlq, b.queue, b.queue + ".dlx", marker, count} {
		if mq.Exists(t, name) || b.hasExchange(name) {
			t.Errorf("%s is left", name)
		}
	}
}

func TestDeleteQueueNoticesAPartitionThatIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	layout, ch := b.declareParts(1), mq.Channel(t)
	var lookups atomic.Int32
	b.proxy.DenyPassive(func(name string) bool {
		if name == layout.QueueName(0) && lookups.Add(1) == 1 { // with Force, the first is the last check
			_, _ = ch.QueueDeclare(name, true, false, false, false, nil)
		}
		return false
	})
	conn := b.dial(b.url)
	err := conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true})
	if n, _ := conn.CountPartitions(b.ctx, b.queue); !errors.Is(err, broker.ErrInUse) || n != 1 {
		t.Fatalf("the count is %d after %v", n, err)
	}
	b.must(conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
}

func TestDeleteQueueInAMigrationNeedsToKnowWhich(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.fill(0)
	first := b.declareParts(1).QueueName(0)
	left := func(opts broker.DeleteQueueOptions, want ...string) error {
		t.Helper()
		err := b.conn.DeleteQueue(b.ctx, b.queue, opts)
		if got := slices.DeleteFunc([]string{b.queue, first, b.dlq}, func(name string) bool { return !mq.Exists(t, name) }); !slices.Equal(got, want) {
			t.Fatalf("%+v left %q (%v), want %q", opts, got, err, want)
		}
		return err
	}
	for _, opts := range []broker.DeleteQueueOptions{{Force: true}, {KeepPlain: true, KeepPartitions: true}} {
		if err := left(opts, b.queue, first, b.dlq); err == nil || !strings.Contains(err.Error(), "KeepPartitions") {
			t.Errorf("%+v: %v", opts, err)
		}
	}
	for range 2 {
		b.must(left(broker.DeleteQueueOptions{KeepPlain: true}, b.queue, b.dlq))
	}
	b.declareParts(1)
	for range 2 {
		b.must(left(broker.DeleteQueueOptions{KeepPartitions: true}, first, b.dlq))
	}
}

func TestInspectPartitionsShowsOwnersAndWhatWaits(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	if _, err := b.conn.InspectPartitions(b.ctx, b.queue); !errors.Is(err, broker.ErrNotFound) {
		t.Fatalf("with no queue: %v", err)
	}
	layout := b.declareParts(2)
	mq.Fill(t, layout.QueueName(1), 3)
	mq.Delete(t, layout.QueueName(0))
	info, err := b.conn.InspectPartitions(b.ctx, b.queue)
	b.must(errors.Join(err, info.OwnersErr))
	if p := info.Partitions; len(p) != 2 || !errors.Is(p[0].Err, broker.ErrNotFound) || p[1].Ready != 3 || p[1].Owner != "" || p[1].Backlog != -1 {
		t.Fatalf("with no member: %+v", info)
	}

	c := b.consumer()
	b.next(c)
	rig.Eventually(t, "the owner has counted what it holds", func() bool {
		info, err = b.conn.InspectPartitions(b.ctx, b.queue)
		return err == nil && info.Partitions[1].Backlog == 3
	})
	if members := c.Status().Group.Members; len(members) != 1 || !slices.Equal(info.Members, members) || info.Partitions[1].Owner != members[0] {
		t.Fatalf("the members are %q, and it found %+v", members, info)
	}

	b.denyMemberQueues()
	info, err = b.dial(b.url).InspectPartitions(b.ctx, b.queue)
	if err != nil || !errors.Is(info.OwnersErr, broker.ErrNoPermission) || info.Partitions[1].Consumers != 1 {
		t.Fatalf("with no permission to listen: %+v, %v", info, err)
	}
}

func (b *bed) denyMemberQueues() {
	b.proxy.Deny(func(r proxy.Request) *proxy.Denial {
		if strings.Contains(r.Name, ".member.") {
			return &proxy.Denial{Code: 403, Text: "ACCESS_REFUSED - configure access to queue refused"}
		}
		return nil
	})
}

func TestOutboxFollowsTheCountOfPartitions(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.cfg.QueueOptions.Type = broker.Classic
		key := movingKey("key", 3, 2)
		out := func(id string, count int) transact.Outgoing {
			return transact.Outgoing{Exchange: v.queue, RoutingKey: key, Partitions: count, Message: envelope.Message{ID: id}}
		}
		v.post(out("a", 3), out("b", 3), out("c", 2), out("a", 2))
		refused := make(chan transact.Undeliverable, 100)
		v.relay(v.store, transact.RelayConfig{OnUndeliverable: func(m *transact.Undeliverable) { refused <- *m }})
		if m := rig.Receive(t, "a message to be set aside", refused); m.ID != "a" || !strings.Contains(m.Error, "has no partitions") {
			t.Fatalf("%s was set aside: %s", m.ID, m.Error)
		}
		v.declareParts(2)
		v.emptied()
		v.holds(v.queue+"-"+strconv.Itoa(partition.Of(key, 2)), 4)

		var seen journal[string]
		w := v.run(v.store.Wrap(transact.Inbox{}, func(_ context.Context, _ txn, e *envelope.Envelope) error {
			seen.add(fmt.Sprint(e.ID, " ", e.RoutingKey == key, " ", len(e.Headers)))
			return e.Ack()
		}))
		rig.Eventually(t, "all are acked", func() bool { return w.Status().Acked == 4 })
		if got := seen.all(); !slices.Equal(got, []string{"a true 0", "b true 0", "c true 0"}) || v.number("SELECT count(*) FROM ackq_inbox WHERE consumer = '"+v.queue+"'") != 3 {
			t.Errorf("the inbox has other names, or the handler saw %q", got)
		}
		v.must(w.stop(t))
	})
}
