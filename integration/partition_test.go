package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// split makes the bed's queue one with n partitions.
func (b *bed) split(n int) *bed {
	b.queue = mq.PartitionedQueue(b.t, n)
	b.cfg.Queue, b.cfg.Partitions, b.dlq = b.queue, n, b.queue+".dlq"
	return b
}

func (b *bed) keyPublisher() *publisher.Publisher {
	b.t.Helper()
	p, err := publisher.New(b.ctx, b.dial(mq.URL(b.t)), publisher.Config{Exchange: b.queue, Partitions: b.cfg.Partitions})
	b.must(err)
	b.t.Cleanup(func() { _ = p.Close(b.ctx) })
	return p
}

// keyIn returns a key of that partition.
func (b *bed) keyIn(partition int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("key", i); stream.Partition(key, b.cfg.Partitions) == partition {
			return key
		}
	}
}

// elsewhere returns b with a connection of its own, which does not go through the proxy.
func (b *bed) elsewhere() *bed {
	other := *b
	other.conn = b.dial(mq.URL(b.t))
	return &other
}

func partitionsOf(r health.Reporter) (mine []int) {
	for _, p := range r.Status().Group.Partitions {
		if p.Mine {
			mine = append(mine, p.Number)
		}
	}
	return mine
}

func (b *bed) owns(r health.Reporter, n int) []int {
	b.t.Helper()
	var mine []int
	rig.Eventually(b.t, fmt.Sprintf("a member has %d partitions", n), func() bool {
		mine = partitionsOf(r)
		return len(mine) == n && r.Status().State != health.Subscribing
	})
	return mine
}

func TestAKeyPicksItsPartitionAndAllShareOneDeadLetterQueue(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.split(3).cfg.Workers = 4
		c := b.consumer()
		pub := b.keyPublisher()
		for p := range 3 {
			b.must(pub.Publish(b.ctx, b.keyIn(p), envelope.Message{ID: "first"}))
			b.must(pub.Publish(b.ctx, b.keyIn(p), envelope.Message{ID: "second"}))
			b.holds(fmt.Sprint(b.queue, "-", p), 2)
		}
		if backlog, err := c.Backlog(b.ctx); err != nil || backlog.Messages != 6 {
			t.Errorf("the backlog is %+v: %v", backlog, err)
		}
		for _, id := range []string{"first", "second"} {
			all := b.expect(c, strings.Repeat(id+" ", 3)) // the second of each key waits for the first
			for _, e := range all {
				if e.Queue != b.queue || e.Exchange != b.queue || !strings.HasPrefix(e.RoutingKey, "key") || len(e.Headers) > 0 {
					t.Errorf("the handler sees %+v", e)
				}
			}
			rig.Eventually(t, "Status has each partition's backlog", func() bool {
				return !slices.ContainsFunc(c.Status().Group.Partitions, func(p health.Partition) bool { return p.Owner == "" || p.Backlog != 2 && id == "first" })
			})
			for _, e := range all {
				b.must(e.DeadLetter(errBoom))
			}
		}
		b.holds(b.dlq, 6)

		// Producers in other languages.
		key := b.keyIn(1)
		for _, route := range []string{"1/3", "1", "2"} {
			mq.Publish(t, b.queue, route, amqp.Publishing{MessageId: "foreign", Headers: amqp.Table{"ackq-key": key}})
			e := b.expect(c, "foreign")[0]
			if b.must(e.Ack()); e.RoutingKey != key || (b.logs.Count("in the wrong partition") > 0) != (route == "2") {
				t.Errorf("by %q the key is %q, and the log has:\n%s", route, e.RoutingKey, b.logs)
			}
		}
	})
}

func TestAnotherNumberOfPartitionsIsRefused(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic").split(4)
	cfg := b.cfg
	cfg.NoDeclare = true
	if _, err := consumer.New(b.ctx, b.conn, cfg); !errors.Is(err, broker.ErrNotFound) {
		t.Errorf("with nothing declared: %v", err)
	}
	b.must(b.conn.DeclarePartitions(b.ctx, b.queue, 4, b.cfg.QueueOptions))
	mq.Delete(t, b.queue+"-3") // it must not be taken for a count of 3
	mq.Delete(t, b.queue+"-1")
	refused := func(who string, want int, err error) {
		t.Helper()
		if text := fmt.Sprintf("has 4 partitions, not %d", want); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s with %d: %v", who, want, err)
		}
	}
	for _, n := range []int{3, 6} {
		_, err := publisher.New(b.ctx, b.conn, publisher.Config{Exchange: b.queue, Partitions: n})
		refused("a publisher", n, err)
		for _, noDeclare := range []bool{false, true} {
			cfg.Partitions, cfg.NoDeclare = n, noDeclare
			_, err = consumer.New(b.ctx, b.conn, cfg)
			refused("a consumer", n, err)
		}
	}
	_, err := consumer.New(b.ctx, b.conn, consumer.Config{Queue: b.queue})
	if refused("a consumer", 0, err); mq.Exists(t, b.queue) || mq.Exists(t, b.queue+"-4") {
		t.Error("a refusal has left a queue behind")
	}
}

func TestOfTwoFirstDeclarationsOnlyOneCountWins(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic").split(3)
	errs := make([]error, 2)
	var calls sync.WaitGroup
	for i := range errs {
		conn := b.dial(mq.URL(t))
		calls.Go(func() { errs[i] = conn.DeclarePartitions(b.ctx, b.queue, 2+i, b.cfg.QueueOptions) })
	}
	calls.Wait()
	if err := errors.Join(errs...); (errs[0] == nil) == (errs[1] == nil) || !strings.Contains(err.Error(), "partitions, not") {
		t.Errorf("the results are %v", errs)
	}
	b.must(b.conn.DeleteExchange(b.ctx, b.queue+".partitions.2", broker.DeleteExchangeOptions{}))
}

// A longer name would cut short the replies from which the publisher learns the options.
func TestAPublisherRacesAConsumer(t *testing.T) {
	t.Parallel()
	for _, lead := range []time.Duration{0, 3 * time.Millisecond, 20 * time.Millisecond} {
		b := newBed(t, "quorum").split(3)
		other, limited := b.dial(mq.URL(t)), broker.QueueOptions{MaxLength: 100}
		declared := make(chan error)
		go func() { declared <- other.DeclarePartitions(b.ctx, b.queue, 3, limited) }()
		time.Sleep(lead)
		b.keyPublisher()
		args := amqp.Table{
			"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": math.MaxInt32, "x-overflow": "reject-publish",
			"x-dead-letter-exchange": b.queue + ".dlx", "x-dead-letter-strategy": "at-least-once",
		}
		if mq.AtLeast(t, 4, 3) {
			args["x-consumer-disconnected-timeout"] = 5000
		}
		if <-declared == nil { // otherwise the publisher came first
			args["x-max-length"] = 100
		}
		for i := range 3 {
			_, err := mq.Channel(t).QueueDeclare(fmt.Sprint(b.queue, "-", i), true, false, false, false, args)
			b.must(err)
		}
		if _, err := publisher.New(b.ctx, other, publisher.Config{Exchange: b.queue, Partitions: 2}); err == nil {
			t.Error("the count is lost")
		}
	}
}

// With no delivery, the next owner cannot tell that it is the active one. A standby would send the message to the end of the queue.
func TestAWatchedMessageInAnEmptyPartitionStaysFirst(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum").split(1)
	pub := b.keyPublisher()
	b.must(pub.Publish(b.ctx, "k", envelope.Message{ID: "watched"}))
	for range 5 {
		ch := mq.Channel(t)
		deliveries, err := ch.Consume(b.queue+"-0", "", false, false, false, false, nil)
		b.must(err)
		rig.Receive(t, "the message", deliveries)
		b.must(ch.Close())
	}
	var runs journal[string]
	handler := func(_ context.Context, e *envelope.Envelope) error {
		if runs.add(fmt.Sprint(e.ID, e.Attempt)); e.ID == "watched" && e.Attempt == 1 {
			return e.RetryAfter(2*time.Second, errBoom)
		}
		return e.Ack()
	}
	old := b.run(handler)
	runs.wait(t, 1)
	b.must(old.stop(t))
	b.holds(b.queue+"-0.suspects", 1)
	rejects := b.proxy.Sent(proxy.Basic, proxy.BasicReject)
	b.run(handler)
	b.holds(b.queue+"-0.suspects", 0)
	b.must(pub.Publish(b.ctx, "k", envelope.Message{ID: "later"}))
	if got := runs.wait(t, 3); !slices.Equal(got, []string{"watched1", "watched2", "later1"}) || b.proxy.Sent(proxy.Basic, proxy.BasicReject) > rejects {
		t.Errorf("the runs are %v, or it was sent back", got)
	}
}

func TestAMissingPartitionIsDeclaredAgain(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.split(2).cfg.QueueOptions.MaxLength = 100
		b.must(b.consumer().Close(b.ctx))
		missing, key := b.queue+"-1", b.keyIn(1)
		mq.Delete(t, missing)
		pub := b.keyPublisher()
		b.holds(missing, 0)

		mq.Delete(t, missing)
		receipt, err := pub.Send(b.ctx, key, envelope.Message{})
		if b.must(err); !errors.Is(receipt.Wait(b.ctx), publisher.ErrUnroutable) {
			t.Errorf("Send reports %v", receipt.Wait(b.ctx))
		}
		b.must(pub.Publish(b.ctx, key, envelope.Message{}))
		mq.Delete(t, missing)
		b.must(pub.Publish(b.ctx, key, envelope.Message{ID: "kept"}))

		c := b.consumer() // it would fail if the partition had lost MaxLength
		b.must(b.expect(c, "kept")[0].Commit(b.ctx))
		mq.Delete(t, missing)
		rig.Eventually(t, "the consumer has declared it", func() bool { return mq.Exists(t, missing) && mq.Consumers(t, missing) == 1 })
		b.must(pub.Publish(b.ctx, key, envelope.Message{ID: "next"}))
		if b.must(b.expect(c, "next")[0].Ack()); c.Status().Losses != 1 {
			t.Errorf("the status is %+v", c.Status())
		}
	})
}

func TestALongRetryKeepsItsAttemptsAndItsWaitAcrossHandovers(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const wait = 6 * time.Second
		b.split(1).cfg.Retry = every(0, 10)
		var runs journal[string]
		var failedAt, ranAt journal[time.Time]
		handler := func(_ context.Context, e *envelope.Envelope) error {
			switch runs.add(fmt.Sprint(e.ID, e.Attempt)); {
			case e.ID == "a" && e.Attempt == 1:
				return errBoom
			case e.ID == "a" && e.Attempt == 2:
				failedAt.add(time.Now())
				return e.RetryAfter(wait, errBoom)
			}
			ranAt.add(time.Now())
			return e.Ack()
		}
		w := b.run(handler)
		pub := b.keyPublisher()
		b.must(errors.Join(pub.Publish(b.ctx, "k", envelope.Message{ID: "a"}), pub.Publish(b.ctx, "k", envelope.Message{ID: "b"})))
		runs.wait(t, 2)

		// To one that stands by; with nobody there; and then often enough that its returns could be taken for crashes.
		for i := range 5 {
			var next *worker
			if i == 0 {
				next = b.elsewhere().run(handler)
				b.await(next.Consumer, health.Standby)
			}
			if b.must(w.stop(t)); i > 0 {
				next = b.elsewhere().run(handler)
			}
			w = next
			rig.Eventually(t, "the next owner has the messages", func() bool { return w.Status().Waiting > 0 || len(runs.all()) > 2 })
		}
		if got := runs.wait(t, 4); !slices.Equal(got, []string{"a1", "a2", "a3", "b1"}) {
			t.Fatalf("the runs are %v", got)
		}
		if waited := ranAt.all()[0].Sub(failedAt.all()[0]); waited < wait-10*time.Millisecond {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestAHandoverWaitsForItsHandlerWhileOtherPartitionsWork(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.split(2).cfg.Workers = 4
		var runs journal[string]
		finish := make(chan struct{})
		handler := func(who string) envelope.Handler {
			return func(_ context.Context, e *envelope.Envelope) error {
				if runs.add(who + " " + e.ID); e.ID == "slow" {
					<-finish
				}
				return e.Ack()
			}
		}
		old := b.run(handler("old"))
		pub := b.keyPublisher()
		send := func(partition int, id string) {
			b.must(pub.Publish(b.ctx, b.keyIn(partition), envelope.Message{ID: id}))
		}
		send(1, "slow") // the last partition is the one that moves
		runs.wait(t, 1)
		next := b.elsewhere().run(handler("next"))
		rig.Eventually(t, "the handover has begun", func() bool { return old.Status().WaitingFor == "handover" })
		b.await(next.Consumer, health.Standby)
		send(1, "after")
		send(0, "stays")
		rig.Eventually(t, "the other partition works", func() bool { return slices.Contains(runs.all(), "old stays") })
		if s := next.Status(); s.HandedOut != 0 || s.State != health.Standby || !s.Ready() {
			t.Errorf("before the handover, the next owner is %+v", s)
		}
		close(finish)
		rig.Eventually(t, "the next owner goes on", func() bool { return slices.Contains(runs.all(), "next after") })
		if slices.Contains(runs.all(), "next slow") || !slices.Equal(b.owns(old, 1), []int{0}) {
			t.Errorf("the runs are %v", runs.all())
		}
	})
}

func TestAHandoverEndsASlowHandlersContextAndStillWaitsForIt(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum").split(2)
	b.cfg.Drain = 100 * time.Millisecond
	started, returns := make(chan context.Context, 1), make(chan struct{})
	old := b.run(func(ctx context.Context, _ *envelope.Envelope) error {
		started <- ctx
		<-returns
		return ctx.Err()
	})
	b.must(b.keyPublisher().Publish(b.ctx, b.keyIn(1), envelope.Message{}))
	ctx := rig.Receive(t, "the handler", started)
	var attempts journal[int]
	b.elsewhere().run(func(_ context.Context, e *envelope.Envelope) error { attempts.add(e.Attempt); return e.Ack() })
	rig.Receive(t, "the context to end", ctx.Done())
	b.logged("a partition cannot be handed over")
	if old.Status().State != health.Stalled || len(attempts.all()) > 0 {
		t.Errorf("it is %+v, and the next owner has run %v", old.Status(), attempts.all())
	}
	close(returns)
	if got := attempts.wait(t, 1); got[0] != 1 {
		t.Errorf("it came again as attempt %d", got[0])
	}
}

func TestAMemberThatIsCutOffStopsAndGetsItsShareBack(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum").split(2)
	b.conn = b.dial(b.url + "?heartbeat=2")
	var events journal[string]
	cutOff := b.run(func(ctx context.Context, e *envelope.Envelope) error {
		events.add("started")
		<-ctx.Done()
		events.add(fmt.Sprint(context.Cause(ctx)))
		return nil
	})
	b.owns(cutOff, 2)
	other := b.elsewhere().run(func(_ context.Context, e *envelope.Envelope) error { events.add("taken over"); return e.Ack() })
	b.owns(other, 1)
	b.must(b.keyPublisher().Publish(b.ctx, b.keyIn(b.owns(cutOff, 1)[0]), envelope.Message{}))
	events.wait(t, 1)

	b.proxy.Refuse(true)
	b.proxy.Stall(proxy.Both)
	if got := events.wait(t, 3); !slices.Equal(got, []string{"started", envelope.ErrStale.Error(), "taken over"}) {
		t.Errorf("the events are %q", got)
	}
	b.owns(other, 2)
	b.proxy.Resume()
	b.proxy.Refuse(false)
	b.owns(other, 1)
	b.owns(cutOff, 1)
}

func TestAPausedMemberGivesItsPartitionsToTheOthers(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic").split(4)
	first, second := b.run(acker(new(rig.Ledger))), b.run(acker(new(rig.Ledger))) // they share a connection
	b.owns(first, 2)
	b.owns(second, 2)
	first.Pause()
	b.owns(second, 4)
	rig.Eventually(t, "the paused one knows the owner", func() bool {
		g := first.Status().Group
		return len(g.Members) == 2 && g.Partitions[3].Owner == second.Status().Group.Partitions[3].Owner && !g.Partitions[3].Mine
	})
	first.Resume()
	b.owns(first, 2)
}

func TestAGroupRecoversFromTheLossOfItsExchange(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic").split(3)
	first := b.run(acker(new(rig.Ledger)))
	b.owns(first, 3)
	b.must(mq.Channel(t).ExchangeDelete(b.queue+".members", false, false))
	second := b.elsewhere().run(acker(new(rig.Ledger))) // it declares the exchange again, without the first one's bindings
	rig.Eventually(t, "they share the partitions", func() bool {
		return len(first.Status().Group.Members) == 2 && len(partitionsOf(first))+len(partitionsOf(second)) == 3 && len(partitionsOf(second)) > 0
	})
}

func TestMembersThatMayNotTalkStillKeepOrder(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic").split(2)
	b.proxy.Deny(func(r proxy.Request) *proxy.Denial {
		if strings.Contains(r.Name, ".member") {
			return &proxy.Denial{Code: amqp.AccessRefused, Text: "ACCESS_REFUSED - access to queue refused"}
		}
		return nil
	})
	b.conn = b.dial(b.url)
	var runs journal[string]
	handler := func(_ context.Context, e *envelope.Envelope) error { runs.add(e.ID); return e.Ack() }
	first := b.run(handler)
	b.owns(first, 2)
	b.owns(b.run(handler), 2)
	if s := first.Status(); !s.Ready() || !strings.Contains(fmt.Sprint(s.Err), "not balanced") || !strings.Contains(fmt.Sprint(s.Err), "ACCESS_REFUSED") {
		t.Errorf("the status is %+v", s)
	}
	pub, want := b.keyPublisher(), []string(nil)
	for i := range 20 {
		if want = append(want, strconv.Itoa(i)); i == 10 {
			b.must(first.stop(t))
		}
		b.must(pub.Publish(b.ctx, "k", envelope.Message{ID: want[i]}))
	}
	if got := runs.wait(t, 20); !slices.Equal(got, want) {
		t.Errorf("the runs are %v", got)
	}
}
