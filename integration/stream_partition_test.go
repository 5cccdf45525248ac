package integration_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

func TestStreamKeysGoWhereTheOfficialClientSendsThem(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 3, MaxAge: time.Hour})
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue})
	c.must(err)
	for i := range 60 {
		c.must(pub.Publish(c.ctx, strings.Repeat("é", i%7)+fmt.Sprint(i), envelope.Message{Headers: map[string]any{"n": i}}))
	}
	for _, bad := range []any{[]string{"a"}, map[string]any{}, amqp.Decimal{}} {
		if err := pub.Publish(c.ctx, "k", envelope.Message{Headers: map[string]any{"h": bad}}); !errors.Is(err, publisher.ErrInvalid) {
			t.Errorf("a header of %T gave %v", bad, err)
		}
	}
	c.must(pub.Close(c.ctx))

	c.cfg.Options = stream.Options{}
	partitions := []string{c.partition(0), c.partition(1), c.partition(2)}
	for _, e := range c.take(c.reader(), 60) {
		theirs := official.NewHashRoutingStrategy(func(message.StreamMessage) string { return e.RoutingKey })
		want, err := theirs.Route(streamamqp.NewMessage(nil), partitions)
		if c.must(err); e.Stream != want[0] || e.Stream != partitions[e.Partition] || e.Queue != c.queue || len(e.Headers) != 1 {
			t.Errorf("got %+v, want it from %s", e, want)
		}
	}
}

func TestSuperStreamsAreThoseOfTheOfficialClient(t *testing.T) {
	t.Parallel()
	env, err := official.NewEnvironment(official.NewEnvironmentOptions().SetUri(mq.StreamURL(t)))
	if err != nil {
		t.Fatal(err)
	}
	defer env.Close() //nolint:errcheck // it never fails
	for _, theirsFirst := range []bool{true, false} {
		b := newBed(t, "stream")
		if theirsFirst {
			b.must(env.DeclareSuperStream(b.queue, official.NewPartitionsOptions(3)))
		}
		c := newCreekOn(b, stream.Options{Partitions: 3})
		got, err := env.QueryPartitions(b.queue)
		if b.must(err); !slices.Equal(got, []string{c.partition(0), c.partition(1), c.partition(2)}) {
			t.Errorf("the official client sees the partitions %q", got)
		}
	}
}

func TestStreamThatDiffersIsAnError(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2, MaxAge: time.Hour})
	queue := mq.Queue(t)
	mq.Declare(t, queue, "classic", nil)
	mq.Fill(t, queue, 1)
	for want, cfg := range map[string]stream.Config{
		"has 2 partitions, not 3": {Stream: c.queue, Options: stream.Options{Partitions: 3}},
		"has 2 partitions, not 1": {Stream: c.queue, Options: stream.Options{Partitions: 1}},
		"x-max-age":               {Stream: c.queue, Options: stream.Options{MaxAge: time.Minute}},
		"is no super stream":      {Stream: c.partition(0), Options: stream.Options{Partitions: 2}},
		"x-queue-type":            {Stream: queue},
		"a queue, not a stream":   {Stream: queue, NoDeclare: true},
		"no such queue or stream": {Stream: c.partition(7), NoDeclare: true},
	} {
		if _, err := stream.New(c.ctx, c.conn, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	c.holds(queue, 1)
}

func TestStreamAssignAndUnassign(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 3})
	c.append(c.partition(0), 3, 0)
	c.append(c.partition(1), 3, 0)
	c.cfg.Assign, c.cfg.Store = []int{0}, nil
	r := c.reader()
	c.expect(r, 0)
	held := c.take(r, 2)
	c.must(r.Assign(c.ctx, 1, 1, 0))
	other := c.take(r, 1)[0]

	for i, err := range []error{r.Assign(c.ctx, 3), r.Assign(c.ctx, -1), r.Unassign(c.ctx, 2), r.Rewind(c.ctx, stream.First(), 2)} {
		if !errors.Is(err, stream.ErrUnknownPartition) {
			t.Errorf("call %d returned %v", i, err)
		}
	}
	if err := r.Unassign(c.ctx, 0, 1); !errors.Is(err, stream.ErrLastPartition) {
		t.Errorf("removing all returned %v", err)
	}
	c.must(r.Unassign(c.ctx, 0))
	if err := held[0].Ack(); !errors.Is(err, envelope.ErrStale) {
		t.Errorf("Ack returned %v", err)
	}
	c.ack(other)
	c.expect(r, 4, 5)
	c.must(r.Assign(c.ctx, 0))
	c.expect(r, 1, 2)
	c.must(r.Rewind(c.ctx, stream.AtOffset(2), 1))
	c.expect(r, 5)
	if got := r.Progress(); len(got) != 2 || got[0] != (stream.Progress{Stream: c.partition(0), Reading: true, Position: 2}) {
		t.Errorf("the positions are %+v", got)
	}
}

func TestStreamGroupReadsEachPartitionOneAtATime(t *testing.T) {
	for _, conns := range []string{"one connection", "two"} {
		t.Run(conns, func(t *testing.T) {
			c := newCreek(t, stream.Options{Partitions: 2})
			c.append(c.partition(0), 4, 0)
			c.cfg.Group, c.cfg.Assign = "g", []int{0}
			first := c.reader()
			c.expect(first, 0, 1)
			c.becomes(first, health.Subscribed)
			if conns == "two" {
				c.conn = c.dial(c.url)
			}
			second := c.reader()
			c.start(second, health.Standby)
			if err := second.Rewind(c.ctx, stream.End()); !errors.Is(err, stream.ErrStandby) {
				t.Errorf("a standby's Rewind returned %v", err)
			}
			c.must(first.Assign(c.ctx, 1))
			c.must(first.Unassign(c.ctx, 0))
			c.expect(second, 2, 3)
			c.append(c.partition(1), 2, 0)
			c.expect(first, 4)
			c.must(second.Assign(c.ctx, 1))
			c.must(first.Close(c.ctx))
			c.expect(second, 5)
		})
	}
}

func TestStreamMemberThatLostItsLockTakesTheOthersPosition(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(10)
	c.cfg.Group, c.cfg.FlushInterval = "g", time.Hour
	first := c.reader()
	c.storedIs(-99)
	held := c.take(first, 5)
	c.storedBecomes(-1)
	c.ack(held...)
	c.proxy.Refuse(true)
	c.proxy.Cut()
	rig.Eventually(t, "the first has seen the cut", func() bool { return !first.Progress()[0].Reading })

	c.conn = c.dial(mq.URL(t))
	second := c.reader()
	c.expect(second, 0, 1)
	c.must(second.Close(c.ctx))
	c.proxy.Refuse(false)
	rig.Eventually(t, "the first has the lock again", func() bool { return first.Progress()[0].Reading })
	c.expect(first, 2)
}
