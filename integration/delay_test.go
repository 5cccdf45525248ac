package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

func (b *bed) publisherTo(cfg publisher.Config) *publisher.Publisher {
	b.t.Helper()
	pub, err := publisher.New(b.ctx, b.conn, cfg)
	b.must(err)
	b.t.Cleanup(func() { _ = pub.Close(b.ctx) })
	return pub
}

// scheduleAll schedules n messages with one key, and waits for their confirms.
func (b *bed) scheduleAll(pub *publisher.Publisher, key string, n int, after time.Duration) {
	b.t.Helper()
	for range n {
		_, err := pub.SendAt(b.ctx, key, envelope.Message{}, time.Now().Add(after))
		b.must(err)
	}
	b.must(pub.Flush(b.ctx))
}

// sharedDelays returns what retry.Inspect says about a queue's part of the shared delay queues.
func (b *bed) sharedDelays(queue string) retry.DelayQueue {
	b.t.Helper()
	tiers, err := retry.Inspect(b.ctx, b.conn, queue)
	if b.must(err); len(tiers) == 0 || tiers[len(tiers)-1].Name != "ackq.delay" {
		return retry.DelayQueue{}
	}
	return tiers[len(tiers)-1]
}

// retrying waits until so many retries of the queue are in the shared delay queues.
func (b *bed) retrying(n int) {
	b.t.Helper()
	rig.Eventually(b.t, fmt.Sprintf("%d retries wait", n), func() bool {
		waiting, err := link.Lookup(b.ctx, handle.Link(b.conn).Consume, func(s *link.Session) (map[string]*delay.Waiting, error) {
			return delay.Count(b.ctx, s, []string{b.queue}) // retry.Inspect would ask for 64 tiers too
		})
		b.must(err)
		return waiting[b.queue] != nil && waiting[b.queue].Retries == n
	})
}

func TestAScheduledMessageArrivesWhole(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, plain := mq.Exchange(t), mq.Queue(t)
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Topic}))
		b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: exchange, Key: "order.*"}}
		b.must(b.conn.DeclareQueue(b.ctx, plain, b.cfg.QueueOptions))
		b.cfg.Retry = every(time.Second, 2)
		c := b.consumer()
		sent := envelope.Message{
			ID: "m1", Body: []byte("body"), ContentType: "text/plain", ContentEncoding: "identity", CorrelationID: "c", ReplyTo: "r", Type: "order",
			AppID: "shop", Timestamp: time.Unix(1700000000, 0), Priority: 9, TTL: time.Millisecond, Headers: map[string]any{"tenant": "a", "x-own": int64(7)},
		}
		withDeath := sent // as one that was read from a dead-letter queue
		withDeath.Headers = map[string]any{"x-death": []any{map[string]any{"queue": plain, "reason": "expired", "count": 1, "exchange": "", "routing-keys": []string{plain}, "time": time.Now()}}}
		maps.Copy(withDeath.Headers, sent.Headers)
		at := time.Now().Add(2900 * time.Millisecond)
		b.must(b.publisherTo(publisher.Config{Exchange: exchange}).PublishAt(b.ctx, "order.due", withDeath, at))

		d := mq.Take(t, plain, 1)[0]
		if time.Now().Before(at) || d.Exchange != exchange || d.RoutingKey != "order.due" || d.MessageId != "m1" || string(d.Body) != "body" || d.Headers["tenant"] != "a" ||
			d.Headers["x-own"] != int64(7) || d.Priority != 9 || d.Type != "order" || d.ReplyTo != "r" || d.DeliveryMode != amqp.Persistent || d.Expiration != "" {
			t.Errorf("%v after it was due, a plain consumer got %+v", time.Since(at), d)
		}
		for attempt := 1; attempt <= 2; attempt++ { // the retry passes through the same queues again
			e := b.next(c)
			if !reflect.DeepEqual(e.Message, sent) || e.Exchange != exchange || e.RoutingKey != "order.due" || e.Attempt != attempt {
				t.Errorf("attempt %d is %+v", attempt, e)
			}
			b.must(e.Retry(errBoom))
		}
		b.holds(b.dlq, 1)
	})
}

func TestAFullOrMissingTargetHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const n = 40 // more than the broker forwards from one queue while some wait
	b, exchange := newBed(t, "classic"), mq.Exchange(t)
	full, deleted, late := mq.Queue(t), mq.Queue(t), mq.Queue(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Direct}))
	declare := func(queue, key string, limit int64) {
		b.must(b.conn.DeclareQueue(b.ctx, queue, broker.QueueOptions{Type: broker.Classic, MaxLength: limit, Bindings: []broker.Binding{{Exchange: exchange, Key: key}}}))
	}
	declare(b.queue, "healthy", 0)
	declare(full, "full", 1)
	declare(deleted, "deleted", 0)
	mq.Fill(t, full, 1)
	direct, routed := b.publisherTo(publisher.Config{}), b.publisherTo(publisher.Config{Exchange: exchange})
	b.scheduleAll(direct, deleted, 1, time.Millisecond)
	mq.Take(t, deleted, 1)
	b.scheduleAll(direct, deleted, n, 3*time.Second)
	mq.Delete(t, deleted)
	b.scheduleAll(direct, full, n, 3*time.Second)
	b.scheduleAll(routed, "full", n, 3*time.Second)
	b.scheduleAll(routed, "unbound", n, 3*time.Second)
	b.scheduleAll(direct, b.queue, 1, 3*time.Second)
	b.scheduleAll(routed, "healthy", 1, 3*time.Second)
	b.holds(b.queue, 2)

	mq.DeadLetterRetry(t) // skips the rest where that takes minutes
	mq.Delete(t, full)
	declare(full, "full", 0)
	declare(deleted, "deleted", 0)
	declare(late, "unbound", 0)
	b.holds(full, 2*n)
	b.holds(deleted, n)
	b.holds(late, n)
}

func TestAPolicyForOneQueueHoldsUpNoOther(t *testing.T) {
	b := newPolicyBed(t)
	mq.SetPolicy(t, b.vhost, rig.Policy{Pattern: "orders", Definition: definition{"max-length": 1, "overflow": "reject-publish"}})
	b.mq.Declare(t, "orders", "classic", nil)
	b.mq.Declare(t, "other", "classic", nil)
	pub := b.publisherTo(publisher.Config{})
	for range 3 { // a quorum queue accepts a first burst beyond its limit
		b.scheduleAll(pub, "orders", 100, 100*time.Millisecond)
		b.scheduleAll(pub, "other", 1, 100*time.Millisecond)
		b.mq.Take(t, "other", 1)
	}
}

func TestAScheduledMessageThatExpiresTakesItsNewRoute(t *testing.T) {
	t.Parallel()
	b, first, exchange := newBed(t, "quorum"), mq.Queue(t), mq.Exchange(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
	mq.Declare(t, first, "classic", amqp.Table{"x-message-ttl": 50, "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": "timeout"})
	b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: exchange, Key: "timeout"}}
	c := b.consumer()
	b.scheduleAll(b.publisherTo(publisher.Config{}), first, 1, 100*time.Millisecond)
	if e := b.next(c); e.Exchange != exchange || e.RoutingKey != "timeout" {
		t.Errorf("it came from %q with the key %q", e.Exchange, e.RoutingKey)
	}
}

func TestManyKeysCostNoMoreThan33Queues(t *testing.T) {
	b := newPolicyBed(t)
	b.must(b.conn.DeclareExchange(b.ctx, "events", broker.ExchangeOptions{Type: broker.Topic}))
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "events", Key: "#"}}}))
	const n = 100
	var senders sync.WaitGroup
	for range 2 { // each knows only what it has asked for
		pub := b.publisherTo(publisher.Config{Exchange: "events"})
		senders.Go(func() {
			for i := range n {
				if err := pub.PublishAt(b.ctx, "user."+strconv.Itoa(i), envelope.Message{ID: "user." + strconv.Itoa(i)}, time.Now().Add(200*time.Millisecond)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	senders.Wait()
	keys := map[any]map[string]bool{} // by exit queue
	for _, d := range b.mq.Take(t, b.queue, 2*n) {
		if exit := d.Headers["ackq-to"]; d.RoutingKey != d.MessageId || d.Exchange != "events" {
			t.Errorf("%s arrived from %q with the key %s", d.MessageId, d.Exchange, d.RoutingKey)
		} else if keys[exit] == nil {
			keys[exit] = map[string]bool{}
		}
		keys[d.Headers["ackq-to"]][d.RoutingKey] = true
	}
	for exit, own := range keys {
		if rest := strings.Contains(fmt.Sprint(exit), ".rest."); len(keys) > 33 || rest && len(own) != n-32 || !rest && len(own) != 1 {
			t.Errorf("of %d exit queues, %s had %d keys", len(keys), exit, len(own))
		}
	}
	b.logged("share one exit queue")
}

func TestScheduledMessagesReachTheirPartition(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Queue, b.cfg.Partitions = mq.PartitionedQueue(t, 3), 3
	var got journal[string]
	b.run(func(_ context.Context, e *envelope.Envelope) error {
		got.add(fmt.Sprint(e.ID == e.RoutingKey, " ", e.Exchange == b.cfg.Queue, " ", e.Attempt, e.Headers))
		return e.Ack()
	})
	pub := b.publisherTo(publisher.Config{Exchange: b.cfg.Queue, Partitions: 3})
	for _, key := range []string{"ann", "bob", "1", "2/3"} {
		b.must(pub.PublishAt(b.ctx, key, envelope.Message{ID: key}, time.Now().Add(time.Second)))
	}
	if all := strings.Join(got.wait(t, 4), ""); all != strings.Repeat("true true 1 map[]", 4) || b.logs.Count("wrong partition") > 0 {
		t.Errorf("they arrived as %s", all)
	}
}

func TestWhatWaitsInTheSharedQueuesIsCounted(t *testing.T) {
	t.Parallel()
	b, other := newBed(t, "quorum"), mq.Queue(t)
	mq.Declare(t, other, "classic", nil)
	b.fill(3)
	c := b.consumer()
	for _, delay := range []time.Duration{time.Hour, 100 * time.Hour, time.Second} {
		b.must(b.next(c).RetryAfter(delay, errBoom))
	}
	pub := b.publisherTo(publisher.Config{})
	b.scheduleAll(pub, b.queue, 500, time.Hour)
	b.scheduleAll(pub, other, 7, time.Hour)
	b.must(b.next(c).Ack())
	b.must(c.Close(b.ctx))

	var operators sync.WaitGroup
	for range 3 { // one must not hide the notes from another
		operators.Go(func() {
			tiers, err := retry.Inspect(b.ctx, b.conn, b.queue)
			if want := "[{ackq.delay 74565h24m16s 2 500}]"; fmt.Sprint(tiers) != want || err != nil {
				t.Errorf("Inspect returned %v, %v", tiers, err)
			}
		})
	}
	operators.Wait()
	err := b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{})
	if !errors.Is(err, broker.ErrNotEmpty) || !strings.Contains(err.Error(), "2 retries, 500 scheduled") {
		t.Errorf("DeleteQueue returned %v", err)
	}
}

func TestAMessageForADeletedQueueIsKept(t *testing.T) {
	b := newPolicyBed(t)
	c, pub := b.consumer(), b.publisherTo(publisher.Config{})
	b.scheduleAll(pub, b.queue, 1, 4*time.Second) // declares, which may take long
	b.must(b.next(c).RetryAfter(4*time.Second, errBoom))
	b.must(pub.PublishAt(b.ctx, b.queue, envelope.Message{ID: "reminder"}, time.Now().Add(4*time.Second)))
	b.must(c.Close(b.ctx))
	b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}))
	if err := pub.PublishAt(b.ctx, b.queue, envelope.Message{}, time.Now().Add(time.Second)); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("PublishAt to the deleted queue returned %v", err)
	}
	rig.Eventually(t, "both are kept", func() bool { return b.mq.Ready(t, "ackq.delay.dlq") == 2 })

	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}))
	kept, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: "ackq.delay"})
	b.must(err)
	n, err := kept.Replay(b.ctx, dlx.Filter{AllQueues: true, Match: func(l *dlx.Letter) bool { return l.Queue == b.queue && strings.Contains(l.Error, "had been deleted") }})
	if b.must(err); n != 2 {
		t.Errorf("%d were replayed", n)
	}
	b.scheduleAll(pub, b.queue, 1, time.Millisecond)
	b.mq.Take(t, b.queue, 3)
}

func TestDeletedSharedQueuesComeBack(t *testing.T) {
	b := newPolicyBed(t)
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}))
	pub, ch := b.publisherTo(publisher.Config{}), b.mq.Channel(t)
	for _, remove := range []func(){
		func() {},
		func() { b.mq.Delete(t, "ackq.delay.retry.1s") },
		func() { b.mq.Delete(t, delay.QueueExit(b.queue).Name) },
		func() { b.must(ch.ExchangeDelete("ackq.delay.in", false, false)) },
	} {
		remove()
		at := time.Now().Add(1100 * time.Millisecond)
		b.must(pub.PublishAt(b.ctx, b.queue, envelope.Message{}, at))
		if b.mq.Take(t, b.queue, 1); time.Now().Before(at) {
			t.Errorf("it was %v early", time.Until(at))
		}
	}
	b.logged("a delay queue was deleted")
}

func TestDeletingEmptyDelayQueuesLosesNothingAndMakesNothingEarly(t *testing.T) {
	b := newPolicyBed(t)
	b.must(retry.Declare(b.ctx, b.conn, b.queue, 8*time.Second))
	b.mq.Declare(t, "plain", "classic", nil)
	c, pub := b.consumer(), b.publisherTo(publisher.Config{})
	b.scheduleAll(pub, "plain", 1, time.Millisecond) // declares, which may take long
	b.mq.Take(t, "plain", 1)
	b.send("retried")
	// The time until a message is sent counts toward its delay. Anything from 6 s up to this uses the levels of 4 s and 2 s.
	const wait = 7875 * time.Millisecond
	e, due := b.next(c), time.Now().Add(wait)
	b.must(errors.Join(e.RetryAfter(wait, errBoom), e.Commit(b.ctx)))
	b.must(pub.PublishAt(b.ctx, "plain", envelope.Message{}, time.Now().Add(wait)))
	b.mq.Delete(t, "ackq.delay.retry.2s")
	b.mq.Delete(t, delay.QueueExit(b.queue).Name)
	if e = b.next(c); e.Attempt != 2 || time.Until(due) > time.Millisecond {
		t.Errorf("attempt %d came %v early", e.Attempt, time.Until(due))
	}
	mq.DeadLetterRetry(t)
	b.must(retry.Declare(b.ctx, b.conn, b.queue, 8*time.Second))
	if d := b.mq.Take(t, "plain", 1)[0]; !strings.Contains(fmt.Sprint(d.Headers["x-death"]), "queue:ackq.delay.retry.2s") {
		t.Errorf("the scheduled message skipped a level: %v", d.Headers["x-death"])
	}
}

func TestAPolicyMakesNoScheduledMessageEarly(t *testing.T) {
	b := newPolicyBed(t)
	mq.SetPolicy(t, b.vhost, rig.Policy{Pattern: `\.retry\.`, Definition: definition{"message-ttl": 200}})
	c, at := b.consumer(), time.Now().Add(4*time.Second)
	b.must(b.publisherTo(publisher.Config{}).PublishAt(b.ctx, b.queue, envelope.Message{}, at))
	if e := b.next(c); time.Until(at) > time.Millisecond || e.Attempt != 1 || e.Exchange != "" || e.RoutingKey != b.queue {
		t.Errorf("%v before it was due came %+v", time.Until(at), e)
	}
}

func TestWithoutTheSharedQueuesRetriesUseTiers(t *testing.T) {
	t.Parallel()
	for _, why := range []string{"NoDeclare", "ACCESS_REFUSED"} {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			b.fill(3)
			if b.cfg.NoDeclare = why == "NoDeclare"; b.cfg.NoDeclare {
				b.must(retry.Declare(b.ctx, b.conn, b.queue, 2*time.Second))
			} else {
				user, names := mq.AddUser(t, "pw"), `^(amq\.default|`+regexp.QuoteMeta(b.queue)+`(\.(dlx|dlq|suspects|retry\..*))?)$`
				mq.SetPermissions(t, mq.Vhost(t), user, names, names, names)
				b.conn = b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t)))
				b.must(retry.Declare(b.ctx, b.conn, b.queue, time.Second))
				err := b.publisherTo(publisher.Config{}).PublishAt(b.ctx, b.queue, envelope.Message{}, time.Now().Add(time.Hour))
				if !errors.Is(err, publisher.ErrRefused) || !strings.Contains(err.Error(), `^ackq\.delay\.`) {
					t.Errorf("PublishAt returned %v", err)
				}
			}
			b.cfg.Retry = every(1500*time.Millisecond, 2)
			w := b.run(func(context.Context, *envelope.Envelope) error { return errBoom })
			b.holds(b.dlq, 3)
			b.must(w.stop(t))
			if b.logs.Count("own delay queues") != 1 || !strings.Contains(b.logs.String(), map[bool]string{true: "NoDeclare is set", false: "ackq.delay.in"}[b.cfg.NoDeclare]) || b.logs.Count("level=ERROR") > 0 || !mq.Exists(t, b.queue+".retry.2s") || b.sharedDelays(b.queue).Name != "" {
				t.Errorf("the log is\n%s", b.logs)
			}
			b.must(b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{KeepDeadLetters: true}))
		})
	}
}
