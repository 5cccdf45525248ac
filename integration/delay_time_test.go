package integration_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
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
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

var longDelays = flag.Bool("long-delays", false, "delay 10,000 messages by up to 120 s, and hold them to their stated times; for a machine with nothing else to do")

// A timetable has random delays, longest first, and notes when each message is due and when it first arrives.
type timetable struct {
	delays []time.Duration

	mu           sync.Mutex
	due, arrived []time.Time
	distinct     int
	duplicates   int
}

func newTimetable() *timetable {
	n, longest := 300, 9*time.Second
	if *longDelays {
		n, longest = 10_000, 120*time.Second
	}
	const shortest = 100 * time.Millisecond
	tt := &timetable{due: make([]time.Time, n), arrived: make([]time.Time, n)}
	for range n {
		tt.delays = append(tt.delays, shortest+rand.N(longest-shortest))
	}
	slices.Sort(tt.delays)
	slices.Reverse(tt.delays)
	return tt
}

func (tt *timetable) start(i int) time.Time {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.due[i].IsZero() {
		tt.due[i] = time.Now().Add(tt.delays[i])
	}
	return tt.due[i]
}

func (tt *timetable) arrive(id string) {
	now := time.Now()
	i, _ := strconv.Atoi(id)
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.arrived[i].IsZero() {
		tt.arrived[i], tt.distinct = now, tt.distinct+1
	} else {
		tt.duplicates++
	}
}

func (tt *timetable) count() int {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return tt.distinct
}

// await waits for n messages, for as long as they keep coming.
func (tt *timetable) await(t *testing.T, n int) {
	t.Helper()
	for have := tt.count(); have < n; have = tt.count() {
		rig.Eventually(t, fmt.Sprintf("more than %d of %d have arrived", have, n), func() bool { return tt.count() > have })
	}
}

// check fails for a message that is lost or early. It returns how late 99% were at most.
func (tt *timetable) check(t *testing.T) time.Duration {
	t.Helper()
	tt.await(t, len(tt.delays))
	tt.mu.Lock()
	defer tt.mu.Unlock()
	late := make([]time.Duration, len(tt.delays))
	for i := range late {
		late[i] = tt.arrived[i].Sub(tt.due[i])
	}
	slices.Sort(late)
	n := len(late)
	t.Logf("%d arrived, with %d duplicates; late by at least %v, median %v, 99%% %v, at most %v", n, tt.duplicates, late[0], late[n/2], late[n*99/100], late[n-1])
	if late[0] < 0 {
		t.Errorf("one was %v early", -late[0])
	}
	return late[n*99/100]
}

func (tt *timetable) checkOnTime(t *testing.T) {
	t.Helper()
	// On a busy machine this only shows that none waited for a longer one. The tests on virtual time are exact.
	limit := tt.delays[0] / 3
	if *longDelays {
		limit = time.Second
	}
	if late := tt.check(t); late > limit {
		t.Errorf("1%% were more than %v late", late)
	}
}

// schedule sends every message, and closes conn.
func (tt *timetable) schedule(t *testing.T, conn *broker.Conn, queue string) {
	t.Helper()
	pub, err := publisher.New(t.Context(), conn, publisher.Config{})
	for i := 0; i < len(tt.delays) && err == nil; i++ {
		_, err = pub.SendAt(t.Context(), queue, envelope.Message{ID: strconv.Itoa(i), Body: make([]byte, 256)}, tt.start(i))
	}
	if err == nil {
		err = pub.Flush(t.Context())
	}
	if err != nil || conn.Close() != nil {
		t.Fatal(err)
	}
}

// consume notes the arrivals with a consumer that outlasts faults.
func (tt *timetable) consume(t *testing.T, conn *broker.Conn, queue string, h envelope.Handler) {
	t.Helper()
	c, err := consumer.New(t.Context(), conn, consumer.Config{Queue: queue})
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		_ = c.Run(t.Context(), h)
	}()
}

func (tt *timetable) note(_ context.Context, e *envelope.Envelope) error {
	tt.arrive(e.ID)
	return e.Ack()
}

// A plain consumer has no check of its own against early messages, and no ackq process runs meanwhile.
func TestScheduledMessagesKeepTime(t *testing.T) {
	if !*longDelays {
		t.Parallel()
	}
	b, tt := newBed(t, "quorum"), newTimetable()
	mq.Declare(t, b.queue, "quorum", nil)
	deliveries, err := mq.Channel(t).Consume(b.queue, "", true, false, false, false, nil)
	b.must(err)
	go func() {
		for d := range deliveries {
			tt.arrive(d.MessageId)
		}
	}()
	tt.schedule(t, b.dial(mq.URL(t)), b.queue)
	tt.checkOnTime(t)
}

func TestRetriesKeepTime(t *testing.T) {
	if !*longDelays {
		t.Parallel()
	}
	b, tt := newBed(t, "quorum"), newTimetable()
	b.must(b.consumer().Close(b.ctx))
	messages := make([]amqp.Publishing, len(tt.delays))
	for i := range messages {
		messages[i] = amqp.Publishing{MessageId: strconv.Itoa(i), Body: make([]byte, 256), DeliveryMode: amqp.Persistent}
	}
	mq.Publish(t, "", b.queue, messages...)
	var seen rig.Ledger
	tt.consume(t, b.dial(mq.URL(t)), b.queue, func(ctx context.Context, e *envelope.Envelope) error {
		if seen.Handled(e.ID) > 1 {
			return tt.note(ctx, e)
		}
		i, _ := strconv.Atoi(e.ID)
		if tt.start(i); i%2 == 0 {
			return e.Postpone(tt.delays[i])
		}
		return e.RetryAfter(tt.delays[i], errBoom)
	})
	tt.checkOnTime(t)
	if n := b.logs.Warnings() + b.logs.Count("level=ERROR"); n > 0 && *longDelays {
		t.Errorf("%d lines were logged", n)
	}
}

func TestScheduledMessagesOutlastARestart(t *testing.T) {
	b, tt := newBed(t, "quorum"), newTimetable()
	tt.consume(t, b.conn, b.queue, tt.note)
	tt.schedule(t, b.dial(mq.URL(t)), b.queue)
	tt.await(t, len(tt.delays)/5)
	mq.Kill(t)
	mq.Start(t)
	tt.check(t)
}

func TestScheduledMessagesOutlastALeaderKill(t *testing.T) {
	if mq.SkipIfEmbedded(t, "it needs a cluster"); !*longDelays {
		t.Skip("it starts three nodes; pass -long-delays")
	}
	cluster, err := rig.StartCluster(3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Stop() })
	b, tt := &bed{t: t, ctx: t.Context(), logs: rig.NewLogs(t)}, newTimetable()
	dial := func(node int) *broker.Conn { return b.dial("amqp://guest:guest@" + cluster.Nodes[node].Addr()) }
	leader := cluster.Nodes[0] // of the queues that are declared through it
	tt.consume(t, dial(1), "reminders", tt.note)
	tt.schedule(t, dial(0), "reminders")
	leaders, err := leader.Ctl("-q", "list_queues", "name", "leader")
	if b.must(err); !strings.Contains(leaders, "ackq.delay.retry.32s\t"+leader.Name) {
		t.Fatalf("the leaders are\n%s", leaders)
	}
	tt.await(t, len(tt.delays)/4)
	b.must(leader.Kill())
	tt.await(t, len(tt.delays)/2)
	b.must(leader.Start())
	tt.check(t)
}
