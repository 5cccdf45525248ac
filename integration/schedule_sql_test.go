package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact"
)

// later returns a message for the vault's queue, whose ScheduleKey is its ID.
func (v *vault) later(id string, wait time.Duration) transact.Outgoing {
	return transact.Outgoing{RoutingKey: v.queue, ScheduleKey: id, NotBefore: time.Now().Add(wait), Message: envelope.Message{ID: id}}
}

// makeDue makes every scheduled row due, and keeps their order.
func (v *vault) makeDue() {
	v.t.Helper()
	v.exec(fmt.Sprint("UPDATE ackq_scheduled SET due_at = due_at - ", (24 * time.Hour).Milliseconds()))
}

func (v *vault) wantScheduled(tx txn, key, want string) {
	v.t.Helper()
	var ids []string
	for m, err := range v.store.Scheduled(v.ctx, tx, key) {
		v.must(err)
		ids = append(ids, m.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		v.t.Fatalf("%q are scheduled, want %q", got, want)
	}
}

// wantSent takes the next messages of the vault's queue.
func (v *vault) wantSent(want ...string) {
	v.t.Helper()
	var got []string
	for _, d := range mq.Take(v.t, v.queue, len(want)) {
		got = append(got, d.MessageId)
	}
	if !slices.Equal(got, want) {
		v.t.Fatalf("%q arrived, want %q", got, want)
	}
}

// answers returns a check for the results of Cancel or Reschedule.
func (v *vault) answers(want bool) func(bool, error) {
	return func(inTime bool, err error) {
		v.t.Helper()
		if inTime != want || err != nil {
			v.t.Fatalf("the answer is %v, %v; want %v", inTime, err, want)
		}
	}
}

// The relay is another Store's, so Enqueue does not wake it.
func TestScheduledRowsKeepTime(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		deliveries, err := mq.Channel(t).Consume(v.queue, "", true, false, false, false, nil)
		v.must(err)
		v.relay(v.newStore(v.open()), transact.RelayConfig{})
		const n = 100
		due := map[string]time.Time{}
		var all []transact.Outgoing
		for i := range n {
			m := v.later(strconv.Itoa(i), time.Duration(n-i)*31*time.Millisecond) // longest first
			all, due[m.ID] = append(all, m), m.NotBefore
		}
		v.post(all...)
		var late []time.Duration
		for range n {
			d := rig.Receive(t, "a scheduled message", deliveries)
			late = append(late, time.Since(due[d.MessageId]))
		}
		slices.Sort(late)
		t.Logf("late by %v at least, %v in the median, %v at most", late[0], late[n/2], late[n-1])
		limit := rig.Timeout / 2
		if *exactTimes {
			limit = 1100 * time.Millisecond
		}
		if late[0] < 0 || late[n-1] > limit {
			t.Errorf("they were from %v to %v late", late[0], late[n-1])
		}
	})
}

func TestScheduledRowsJoinTheirKeyWhenDue(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		const n = 300 // more than a batch
		var all []transact.Outgoing
		var want []string
		for i := range n {
			all, want = append(all, v.later(strconv.Itoa(n-i), time.Hour+time.Duration(n-i)*time.Minute)), append(want, strconv.Itoa(i+1))
		}
		tie := v.later("tie", 0)
		tie.NotBefore = all[0].NotBefore
		all = append(all, tie, v.later("past", -time.Second), outgoing(v.queue, "", "now"))
		for i := range all {
			all[i].Key = "k"
		}
		v.post(all...)
		for range 3 {
			v.relay(v.newStore(v.open()), transact.RelayConfig{PollInterval: 20 * time.Millisecond})
		}
		v.wantSent("past", "now")
		v.wantScheduled(nil, "", strings.Join(append(want, "tie"), " "))
		v.makeDue()
		rig.Eventually(t, "all are sent", func() bool { return v.rows("ackq_scheduled")+v.rows("ackq_outbox") == 0 })
		var got []string
		for _, d := range mq.Take(t, v.queue, mq.Ready(t, v.queue)) {
			if !slices.Contains(got, d.MessageId) { // a relay that outlasts its lease repeats some
				got = append(got, d.MessageId)
			}
		}
		if !slices.Equal(got, append(want, "tie")) {
			t.Errorf("they came as %q", got)
		}
	})
}

func TestScheduledRowsChangeWithTheCallersTransaction(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		yes, no := v.answers(true), v.answers(false)
		v.post(v.later("a", time.Hour), v.later("b", 2*time.Hour), v.later("c", 3*time.Hour))
		for _, commit := range []bool{false, true} {
			tx := v.begin()
			yes(v.store.Cancel(v.ctx, tx, "a"))
			no(v.store.Cancel(v.ctx, tx, "a"))
			no(v.store.Reschedule(v.ctx, tx, "a", time.Now()))
			yes(v.store.Reschedule(v.ctx, tx, "b", time.Now().Add(5*time.Hour)))
			v.must(v.store.Enqueue(v.ctx, tx, v.later("d", 4*time.Hour)))
			v.wantScheduled(tx, "", "c d b")
			if commit {
				v.must(tx.Commit())
			} else {
				v.must(tx.Rollback())
				v.wantScheduled(nil, "", "a b c")
			}
		}
		v.wantScheduled(nil, "d", "d")
		v.wantScheduled(nil, "a", "")

		// A second Enqueue replaces the first, also with a message that is due.
		again, atOnce := v.later("c2", 6*time.Hour), outgoing(v.queue, "", "d2")
		again.ScheduleKey, atOnce.ScheduleKey = "c", "d"
		v.post(again, atOnce)
		v.wantScheduled(nil, "", "b c2")
		v.relay(v.store, transact.RelayConfig{PollInterval: time.Hour})
		v.wantSent("d2")
		yes(v.store.Reschedule(v.ctx, nil, "c", time.Time{}))
		v.wantSent("c2")
		no(v.store.Cancel(v.ctx, nil, "c"))

		h := v.store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			yes(v.store.Reschedule(ctx, tx, "b", time.Now()))
			v.must(v.store.Enqueue(ctx, tx, v.later(e.ID, 500*time.Millisecond)))
			if e.ID == "failed" {
				return errBoom
			}
			return e.Ack()
		})
		ackqtest.Run(v.ctx, h, envelope.Message{ID: "failed"})
		v.wantScheduled(nil, "", "b")
		ackqtest.Run(v.ctx, h, envelope.Message{ID: "handled"})
		if d := mq.Take(t, v.queue, 2); d[0].MessageId+d[1].MessageId != "bhandled" && d[1].MessageId+d[0].MessageId != "bhandled" {
			t.Errorf("%s and %s arrived", d[0].MessageId, d[1].MessageId)
		}
	})
}

func TestScheduledRowsRefuseBadInputAndKeepTheTransaction(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		tx := v.begin()
		invalid := func(err error, text string) {
			t.Helper()
			if !errors.Is(err, publisher.ErrInvalid) || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want ErrInvalid with %q", err, text)
			}
		}
		v.must(v.store.Enqueue(v.ctx, tx, v.later("kept", 99*365*24*time.Hour)))
		for _, far := range []time.Time{time.Now().AddDate(100, 0, 1), time.Unix(time.Now().UnixMilli(), 0), time.Unix(math.MaxInt64, 0)} {
			invalid(v.store.Enqueue(v.ctx, tx, transact.Outgoing{ScheduleKey: "kept", NotBefore: far}), "100 years")
			_, err := v.store.Reschedule(v.ctx, tx, "kept", far)
			invalid(err, "100 years")
		}
		invalid(v.store.Enqueue(v.ctx, tx, transact.Outgoing{ScheduleKey: strings.Repeat("k", 256)}), "1 to 255")
		invalid(v.store.Enqueue(v.ctx, tx, transact.Outgoing{ScheduleKey: "kept", RoutingKey: strings.Repeat("k", 256)}), "RoutingKey")
		_, err := v.store.Cancel(v.ctx, tx, "")
		invalid(err, "1 to 255")
		v.must(tx.Commit())
		v.wantScheduled(nil, "", "kept")
	})
}

func TestScheduledRowsKeepAllOfTheMessage(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.cfg.Queue, v.cfg.Partitions = mq.PartitionedQueue(t, 2), 2
		c := v.consumer()
		store, err := v.db.newStore(v.ctx, transact.Config{Logger: v.logs.Logger(), Hooks: observe.Hooks{
			Enqueue: func(context.Context, observe.Outgoing) (map[string]string, func(error)) {
				return map[string]string{"traceparent": "p"}, nil
			},
		}})
		v.must(err)
		v.store = store
		m := transact.Outgoing{
			Message:  envelope.Message{ID: "whole", Body: []byte{0, 0xff}, Type: "t", Headers: map[string]any{"n": int16(1)}},
			Exchange: v.cfg.Queue, Partitions: 2, RoutingKey: "customer", Key: "\x00\xff", ScheduleKey: "\xfe\x00'", NotBefore: time.UnixMilli(time.Now().Add(time.Hour).UnixMilli()),
		}
		v.post(m, transact.Outgoing{NotBefore: m.NotBefore}, transact.Outgoing{NotBefore: m.NotBefore})
		if n := v.rows("ackq_scheduled"); n != 3 {
			t.Fatalf("%d of 3 are scheduled", n)
		}
		m.Headers["traceparent"] = "p"
		for listed, err := range store.Scheduled(v.ctx, nil, "") {
			if v.must(err); listed.ID != m.ID {
				v.answers(true)(store.Cancel(v.ctx, nil, listed.ScheduleKey)) // each has got a key of its own
			} else if !reflect.DeepEqual(*listed, m) {
				t.Errorf("it is listed as %+v", *listed)
			}
		}
		v.post(v.later("unroutable", time.Hour))
		v.wantScheduled(nil, "", "whole unroutable")

		var refused journal[string]
		v.makeDue()
		v.relay(store, transact.RelayConfig{OnUndeliverable: func(u *transact.Undeliverable) { refused.add(u.ID) }})
		if e := v.next(c); e.RoutingKey != "customer" || !reflect.DeepEqual(e.Message, m.Message) {
			t.Errorf("got %+v", e)
		}
		refused.wait(t, 1)
		v.answers(false)(store.Cancel(v.ctx, nil, "unroutable"))
		mq.Declare(t, v.queue, amqp.QueueTypeClassic, nil)
		v.wantSent("unroutable")
	})
}

func TestScheduledRowsAnswerTrulyAgainstRelays(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		const callers, each = 4, 30
		for range 2 {
			v.relay(v.newStore(v.open()), transact.RelayConfig{PollInterval: 20 * time.Millisecond})
		}
		var tooLate sync.Map
		var inTime, missed atomic.Int32
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() {
				// Each caller adjusts its wait to the moment at which the relays take a row.
				wait := 50 * time.Millisecond
				for i := 0; i < each || inTime.Load() == 0 || missed.Load() == 0; i++ {
					id := fmt.Sprint(caller, "-", i)
					tx, err := v.db.begin(v.ctx)
					if err == nil {
						err = errors.Join(v.store.Enqueue(v.ctx, tx, v.later(id, 30*time.Millisecond)), tx.Commit())
					}
					time.Sleep(wait + rand.N(5*time.Millisecond))
					var ok bool
					if err == nil && i%2 == 0 {
						ok, err = v.store.Cancel(v.ctx, nil, id)
					} else if err == nil {
						ok, err = v.store.Reschedule(v.ctx, nil, id, time.Now().Add(time.Hour))
					}
					switch {
					case err != nil:
						t.Error(err)
						return
					case ok:
						inTime.Add(1)
						wait += 10 * time.Millisecond
					default:
						missed.Add(1)
						tooLate.Store(id, true)
						wait = max(wait-10*time.Millisecond, 0)
					}
				}
			})
		}
		all.Wait()
		v.emptied()
		t.Logf("%d were in time, and %d too late", inTime.Load(), missed.Load())
		arrived := map[string]bool{}
		for _, d := range mq.Take(t, v.queue, mq.Ready(t, v.queue)) {
			if _, arrived[d.MessageId] = tooLate.Load(d.MessageId); !arrived[d.MessageId] {
				t.Errorf("%s was sent, although the answer was true", d.MessageId)
			}
		}
		if len(arrived) != int(missed.Load()) {
			t.Errorf("%d arrived, and %d answers were false", len(arrived), missed.Load())
		}
	})
}

func TestScheduledRowsPassOneThatACallerHasLocked(t *testing.T) {
	eachVault(t, func(_ *testing.T, v *vault) {
		v.fill(0)
		v.post(v.later("cancelled", time.Hour), v.later("restored", time.Hour), v.later("free", 2*time.Hour))
		v.makeDue()
		commits, rollsBack := v.begin(), v.begin()
		v.answers(true)(v.store.Cancel(v.ctx, commits, "cancelled"))
		v.answers(true)(v.store.Reschedule(v.ctx, rollsBack, "restored", time.Now().Add(time.Hour)))
		v.relay(v.store, transact.RelayConfig{})
		v.wantSent("free")
		v.post(v.later("next", 100*time.Millisecond))
		v.wantSent("next")

		v.must(errors.Join(commits.Commit(), rollsBack.Rollback()))
		v.wantSent("restored")
		v.emptied()
		v.wantScheduled(nil, "", "")
		v.holds(v.queue, 0)
	}, onServers...)
}
