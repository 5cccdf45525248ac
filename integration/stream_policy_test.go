package integration_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/stream"
)

// A streamPolicyCase is a row of the table in docs/streams.md.
type streamPolicyCase struct {
	policy    definition
	operator  bool
	loses     string // the key to blame, if messages are lost
	from      string // the queue that loses them
	endangers string // a key with which only other clients lose letters
}

const (
	policyStream    = "orders"
	policyPartition = "orders-1"
	policyLetters   = "orders@g.dlq"
)

var streamPolicyCases = []streamPolicyCase{
	{policy: definition{"max-age": "1s"}, loses: "max-age", from: policyPartition},
	{policy: definition{"max-length-bytes": 10_000}, loses: "max-length-bytes", from: policyPartition},
	{policy: definition{"max-length-bytes": 10_000}, operator: true, loses: "max-length-bytes", from: policyPartition},
	{policy: definition{"max-length-bytes": 10_000, "max-length": 1000}}, // a stream passes over the whole policy
	{policy: definition{"max-length-bytes": 10_000, "max-length": 1000}, operator: true},
	{policy: definition{"stream-max-segment-size-bytes": 1000, "stream-filter-size-bytes": 32, "initial-cluster-size": 1}},
	{policy: definition{"consumer-timeout": 500, "queue-leader-locator": "balanced"}},
	{policy: definition{"expires": 3000}, loses: "expires", from: policyLetters},
	{policy: definition{"expires": 3000}, operator: true, loses: "expires", from: policyLetters},
	{policy: definition{"message-ttl": 2000}, loses: "message-ttl", from: policyLetters},
	{policy: definition{"max-length": 3}},
	{policy: definition{"max-length": 3}, operator: true},
	{policy: definition{"max-length": 3, "overflow": "drop-head"}, loses: "max-length", from: policyLetters},
	{policy: definition{"delivery-limit": 2}, endangers: "delivery-limit"},
	{policy: definition{"dead-letter-exchange": "nowhere", "dead-letter-routing-key": "nobody", "dead-letter-strategy": "at-most-once"}},
	{policy: definition{"max-in-memory-length": 1, "max-in-memory-bytes": 1, "target-group-size": 1}},
	{policy: definition{"queue-mode": "lazy", "queue-version": 2, "queue-master-locator": "client-local"}},
	{policy: definition{"alternate-exchange": "amq.fanout"}},
}

func (c streamPolicyCase) String() string {
	name := strings.Join(slices.Sorted(maps.Keys(c.policy)), "+")
	if c.operator {
		name += ",operator"
	}
	return name
}

// A streamPolicyBed is a super stream whose own retention keeps everything, and a
// group that has read its first message and stopped.
type streamPolicyBed struct {
	*policyBed
	creek *creek
	pub   *stream.Publisher
}

func newStreamPolicyBed(t *testing.T, policy definition, operator bool) *streamPolicyBed {
	t.Helper()
	b := &streamPolicyBed{policyBed: newPolicyBed(t)}
	p := rig.Policy{Pattern: ".*", ApplyTo: "all", Operator: operator, Definition: policy}
	if operator {
		p.ApplyTo = "queues"
	}
	mq.SetPolicy(t, b.vhost, p)
	opts := stream.Options{Partitions: 2, MaxAge: time.Hour, MaxBytes: 1 << 30, SegmentBytes: 4000}
	b.creek = &creek{bed: b.bed, cfg: stream.Config{
		Stream: policyStream, Options: opts, Group: "g", Store: &memStore{kept: map[string]int64{}}, Prefetch: prefetch.Fixed(4),
	}}
	var err error
	b.pub, err = stream.NewPublisher(b.ctx, b.conn, stream.PublisherConfig{Stream: policyStream, Options: opts})
	b.must(err)
	b.publish(1)
	r := b.creek.reader()
	b.creek.expect(r, 0)
	b.must(r.Close(b.ctx))
	return b
}

// publish appends to policyPartition.
func (b *streamPolicyBed) publish(n int) {
	b.t.Helper()
	key := "k"
	for stream.Partition(key, 2) != 1 {
		key += "k"
	}
	for range n {
		b.must(b.pub.Publish(b.ctx, key, envelope.Message{ID: strconv.Itoa(b.creek.sent), Body: make([]byte, 1000)}))
		b.creek.sent++
	}
}

// work runs a member of the group.
func (b *streamPolicyBed) work(h envelope.Handler) *stream.Reader {
	r := b.creek.reader()
	go func() { _ = r.Run(b.ctx, h) }()
	return r
}

func (b *streamPolicyBed) foretells(t *testing.T, key, queue string, level check.Level) {
	t.Helper()
	report, _ := check.Run(b.ctx, check.Config{
		ManagementURL: mq.ManagementURL(t), URL: b.url,
		Streams: []check.Stream{{Name: policyStream, Group: "g", Options: b.creek.cfg.Options}},
	})
	if len(report.Version) == 0 {
		t.Fatal("the check could not read the broker")
	}
	found := slices.ContainsFunc(report.Findings, func(f check.Finding) bool {
		return f.Level == level && (key == "" || f.Key == key && (f.Queue == queue || slices.Contains(f.Others, queue)))
	})
	if found != (key != "") {
		t.Errorf("want a %s for %q on %q, or with no key none; the check found %v", level, key, queue, report.Findings)
	}
}

func TestEachPolicyKeepsAStreamsMessagesOrIsReported(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../docs/streams.md")
	dialMust(t, err)
	for _, c := range streamPolicyCases {
		t.Run(c.String(), func(t *testing.T) {
			if c.loses != "" && !strings.Contains(string(docs), "`"+c.loses+"`") {
				t.Errorf("docs/streams.md does not name %s", c.loses)
			}
			b := newStreamPolicyBed(t, c.policy, c.operator)
			t.Run("foretold", func(t *testing.T) { b.foretells(t, c.loses+c.endangers, cmp.Or(c.from, policyLetters), check.Danger) })
			switch c.from {
			case policyPartition:
				b.outrunTheGroup()
				b.reportsLoss(b.work(acker(new(rig.Ledger))), c)
			case policyLetters:
				b.publish(8)
				b.reportsLoss(b.work(func(_ context.Context, e *envelope.Envelope) error { return e.DeadLetter(errBoom) }), c)
			default:
				b.keepsAll(c)
				if c.policy["consumer-timeout"] != nil && !mq.AtLeast(t, 4, 3) && mq.ChannelTick(t) > 0 {
					b.logged("timed out") // so the case has shown something
				}
			}
		})
	}
}

func (b *streamPolicyBed) reportsLoss(r *stream.Reader, c streamPolicyCase) {
	b.t.Helper()
	rig.Eventually(b.t, "a loss is reported with "+c.loses, func() bool {
		s := r.Status()
		loss := fmt.Sprint(s.LastLoss)
		return s.Losses > 0 && strings.Contains(loss, c.loses) && strings.Contains(loss, c.from) && b.logs.Count(c.loses) > 0
	})
}

// outrunTheGroup publishes until retention has removed messages that the group has not read.
func (b *streamPolicyBed) outrunTheGroup() {
	b.t.Helper()
	rig.Eventually(b.t, "retention has caught up", func() bool {
		b.publish(8)
		probe, err := stream.New(b.ctx, b.conn, stream.Config{Stream: policyPartition, NoDeclare: true})
		b.must(err)
		e := b.creek.take(probe, 1)[0]
		_ = e.Ack()
		b.must(probe.Close(b.ctx))
		return e.Offset > 3
	})
}

// keepsAll has a member stand still with a full window, beside a standby, and then dead-letter some messages.
func (b *streamPolicyBed) keepsAll(c streamPolicyCase) {
	b.t.Helper()
	var handled, parked rig.Ledger
	isDead := func(id string) bool { return len(id) == 1 && id <= "6" }
	for i := range 30 {
		id := strconv.Itoa(b.creek.sent + i)
		if handled.Sent(id); isDead(id) {
			parked.Sent(id)
		}
	}
	b.publish(30)
	h := func(_ context.Context, e *envelope.Envelope) error {
		if e.ID == "1" {
			time.Sleep(2 * time.Second) // longer than any time in the policies
		}
		if handled.Handled(e.ID); isDead(e.ID) {
			return e.DeadLetter(errBoom)
		}
		return e.Ack()
	}
	b.creek.cfg.Assign = []int{1} // one partition, so that the second member gets none
	r := b.work(h)
	b.creek.becomes(r, health.Subscribed)
	standby := b.work(h)
	// On a busy broker, a channel that times out can take its connection with it, and so the lock.
	lockLost := func() bool { return c.policy["consumer-timeout"] != nil && b.conn.Status().Reconnects > 0 }
	rig.Eventually(b.t, "the second member stands by", func() bool { return standby.Status().State == health.Standby || lockLost() })

	dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: "orders@g"})
	b.must(err)
	b.mq.Declare(b.t, "orders@g", "classic", nil)
	rig.Eventually(b.t, "a letter is parked", func() bool { return b.mq.Ready(b.t, policyLetters) > 0 })
	// A consumer-timeout can end an operation on a busy broker, which must lose no letter either.
	mustOrTimeOut := func(err error) {
		b.t.Helper()
		if c.policy["consumer-timeout"] == nil || !strings.Contains(fmt.Sprint(err), "took the letters back") {
			b.must(err)
		}
	}
	for range 4 {
		for _, err := range dead.Browse(b.ctx, dlx.Filter{}) {
			mustOrTimeOut(err)
		}
	}
	rig.Eventually(b.t, "every letter has been replayed", func() bool {
		_, err := dead.Replay(b.ctx, dlx.Filter{Limit: 1})
		mustOrTimeOut(err)
		for range b.mq.Ready(b.t, "orders@g") {
			parked.Handled(b.mq.Take(b.t, "orders@g", 1)[0].MessageId)
		}
		return len(parked.Lost()) == 0
	})
	handled.Wait(b.t)
	if s := r.Status(); s.Losses > 0 || (len(handled.Duplicates()) > 0 || standby.Status().HandedOut > 0) && !lockLost() {
		b.t.Errorf("%v; the standby had %d; %d losses, the last: %v", &handled, standby.Status().HandedOut, s.Losses, s.LastLoss)
	}
}

func TestAlternateExchangeTakesADeletedPartitionsMessages(t *testing.T) {
	b := newStreamPolicyBed(t, definition{"alternate-exchange": "amq.fanout"}, false)
	t.Run("foretold", func(t *testing.T) { b.foretells(t, "alternate-exchange", policyStream, check.Warning) })
	b.mq.Declare(t, "unrouted", "classic", nil)
	b.must(b.mq.Channel(t).QueueBind("unrouted", "", "amq.fanout", false, nil))
	b.mq.Delete(t, policyPartition)
	b.publish(1)
	if d := b.mq.Take(t, "unrouted", 1)[0]; d.MessageId != "1" {
		t.Errorf("message %s went there", d.MessageId)
	}
	b.reportsLoss(b.work(acker(new(rig.Ledger))), streamPolicyCase{loses: "deleted and made again", from: policyPartition})
}
