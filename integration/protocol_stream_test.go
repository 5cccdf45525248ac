package integration_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

const (
	rawOffset  = "x-stream-offset"
	rawSegment = "x-stream-max-segment-size-bytes"
)

func newRawStream(t *testing.T, args ...any) *raw {
	r := newRaw(t, "stream")
	r.must(r.declare(args...))
	return r
}

// fill sends messages of which three fill a segment of 25000 bytes.
func (r *raw) fill(words string) {
	r.t.Helper()
	for _, id := range strings.Fields(words) {
		mq.Publish(r.t, "", r.q, amqp.Publishing{MessageId: id, Body: make([]byte, 10000)})
	}
}

// startsAt waits until a stream's first message is that one.
func (r *raw) startsAt(id string) {
	r.t.Helper()
	rig.Eventually(r.t, "the stream starts at "+id, func() bool {
		first := rig.Receive(r.t, "the first message", r.consume("first", 1, rawOffset, "first"))
		r.must(r.Cancel("first", false))
		return first.MessageId == id
	})
}

func TestProtocolStreamErrors(t *testing.T) {
	t.Parallel()
	const (
		q            = "queue 'Q' in vhost '/'"
		refused      = "406 PRECONDITION_FAILED - "
		invalid      = refused + "invalid arg "
		inequivalent = refused + "inequivalent arg "
		crash        = "541 INTERNAL_ERROR"
	)
	fresh := func(args ...any) func(*raw) error { return func(r *raw) error { return r.declare(args...) } }
	then := func(f func(*raw) error) func(*raw) error {
		return func(r *raw) error { r.must(r.declare()); return f(r) }
	}
	flags := func(durable, autoDelete, exclusive bool) func(*raw) error {
		return func(r *raw) error {
			return second(r.QueueDeclare(r.q, durable, autoDelete, exclusive, false, pairs("x-queue-type", r.kind)))
		}
	}
	consume := func(prefetch int, autoAck bool, args ...any) func(*raw) error {
		return then(func(r *raw) error {
			r.must(r.Qos(prefetch, 0, false))
			return second(r.Consume(r.q, "", autoAck, false, false, false, pairs(args...)))
		})
	}
	on := func(kind string) func(*raw) error {
		return func(r *raw) error { r.kind = kind; return consume(1, false, rawOffset, "first")(r) }
	}

	for name, c := range map[string]struct {
		do   func(*raw) error
		want string // the start of the reply
	}{
		"transient":    {flags(false, false, false), refused + "invalid property 'non-durable' for " + q},
		"auto-delete":  {flags(true, true, false), refused + "invalid property 'auto-delete' for " + q},
		"exclusive":    {flags(true, false, true), refused + "invalid property 'exclusive-owner' for " + q},
		"age unit":     {fresh("x-max-age", "1h2m"), invalid + "'x-max-age' for " + q + ": invalid_max_age"},
		"age zero":     {fresh("x-max-age", "0s"), invalid + "'x-max-age' for " + q + ": invalid_max_age"},
		"age type":     {fresh("x-max-age", 5), invalid + "'x-max-age' for " + q + ": {unacceptable_type,signedint}"},
		"age sign":     {fresh("x-max-age", "-1s"), crash},
		"segment sign": {fresh(rawSegment, -1), invalid + "'" + rawSegment + "' for " + q + ": {value_negative,-1}"},
		"segment size": {fresh(rawSegment, int64(3e9+1)), refused + "Exceeded max value for " + rawSegment},
		"no replicas":  {fresh("x-initial-cluster-size", 0), invalid + "'x-initial-cluster-size' for " + q + ": {value_zero,0}"},
		"filter size":  {fresh("x-stream-filter-size-bytes", 5), refused + "Invalid value for  x-stream-filter-size-bytes"},
		"locator":      {fresh("x-queue-leader-locator", "x"), invalid + "'x-queue-leader-locator' for " + q + ": invalid_queue_locator_arg"},
		"ttl":          {fresh("x-message-ttl", 1), invalid + "'x-message-ttl' for " + q + " of queue type rabbit_stream_queue"},

		"bytes first": {then(fresh("x-max-length-bytes", 9, "x-queue-type", "quorum")), inequivalent + "'x-max-length-bytes'"},
		"type next":   {then(fresh("x-queue-type", "quorum", "x-max-age", "1h")), inequivalent + "'x-queue-type'"},
		"age next":    {then(fresh("x-max-age", "1h", rawSegment, 9)), inequivalent + "'x-max-age'"},
		"size next":   {then(fresh(rawSegment, 9, "x-initial-cluster-size", 1)), inequivalent + "'" + rawSegment + "'"},

		"no prefetch":  {consume(0, true), refused + "consumer prefetch count is not set for "},
		"auto-ack":     {consume(1, true), "540 NOT_IMPLEMENTED - automatic acknowledgement not supported by stream "},
		"priority":     {consume(1, false, "x-priority", 1), invalid + "'x-priority' for " + q + " of queue type rabbit_stream_queue"},
		"offset text":  {consume(1, false, rawOffset, "5"), invalid + "'x-stream-offset' for " + q + `: {invalid_stream_offset_arg,{longstr,<<"5">>}}`},
		"offset word":  {consume(1, false, rawOffset, "bogus"), crash},
		"offset float": {consume(1, false, rawOffset, 1.5), crash},
		"on classic":   {on("classic"), invalid + "'x-stream-offset' for " + q + " of queue type rabbit_classic_queue"},
		"on quorum":    {on("quorum"), invalid + "'x-stream-offset' for " + q + " of queue type rabbit_quorum_queue"},

		"get":   {then(func(r *raw) error { _, _, err := r.Get(r.q, false); return err }), "540 NOT_IMPLEMENTED - basic.get not supported by stream queues"},
		"purge": {then(func(r *raw) error { return second(r.QueuePurge(r.q, false)) }), "540 NOT_IMPLEMENTED - queue.purge not supported by stream queues"},
		"decimal": {then(func(r *raw) error {
			return r.Publish("", r.q, false, false, amqp.Publishing{Headers: pairs("d", amqp.Decimal{Value: 1})})
		}), crash},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaw(t, "stream")
			if mq.AtLeast(t, 4, 3) && name == "transient" {
				c.want = transientRefused
			}
			_ = c.do(r) // the reply comes as a close
			r.closedWith(c.want)
		})
	}
}

// closedWith checks the start of the reply that closes the channel.
func (r *raw) closedWith(want string) {
	r.t.Helper()
	reason := rig.Receive(r.t, "the broker's reply", r.closes)
	got := strings.NewReplacer(r.q, "Q", "'"+mq.Vhost(r.t)+"'", "'/'").Replace(fmt.Sprint(reason.Code, " ", reason.Reason))
	if cut, ok := strings.CutSuffix(got, "..."); !strings.HasPrefix(got, want) && (!ok || !strings.HasPrefix(want, cut)) {
		r.t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestProtocolStreamOffsets(t *testing.T) {
	r := newRawStream(t)
	r.send("a b c")
	cases := []struct {
		offset any
		want   string
	}{
		{"next", "d e"}, {"first", "a b c d e"}, {"last", "c d e"}, {int8(1), "b c d e"}, {int64(4), "e"}, {-5, "a b c d e"},
		{"1h", "a b c d e"}, {time.Now().Add(-time.Hour), "a b c d e"}, {time.Now().Add(time.Hour), "d e"},
	}
	r.expect(r.consume("written", 10, rawOffset, 0), "a b c")
	plain := r.consume("plain", 10)
	var readers []<-chan amqp.Delivery
	for i, c := range cases {
		readers = append(readers, r.consume(fmt.Sprint(i), 10, rawOffset, c.offset))
	}
	r.send("d e")
	r.expect(plain, "d e")
	for i, c := range cases {
		t.Log("from", c.offset)
		for _, d := range r.expect(readers[i], c.want) {
			if d.Headers[rawOffset] != int64(d.MessageId[0]-'a') {
				t.Errorf("%s has headers %v", d.MessageId, d.Headers)
			}
		}
	}
}

func TestProtocolStreamSettlingOnlyGivesCredit(t *testing.T) {
	r := newRawStream(t)
	r.send("a b c d e f")
	deliveries := r.consume("t", 1, rawOffset, "first")
	r.must(r.expect(deliveries, "a")[0].Nack(false, true))
	r.must(r.expect(deliveries, "b")[0].Reject(true))
	r.must(r.expect(deliveries, "c")[0].Reject(false))
	r.must(r.expect(deliveries, "d")[0].Ack(false))
	held := r.expect(deliveries, "e")[0]
	r.must(r.Cancel("t", false))
	if d, more := <-deliveries; more && mq.AtLeast(t, 4, 0) { // 3.13 overshoots
		t.Errorf("%s came without credit", d.MessageId)
	}
	r.must(held.Ack(false))
	r.expect(r.consume("u", 1, rawOffset, 5), "f")
	r.must(r.Close())

	r.reopen()
	for _, d := range r.expect(r.consume("t", 10, rawOffset, "first"), "a b c d e f") {
		if d.Redelivered {
			t.Errorf("%s is redelivered", d.MessageId)
		}
	}
}

func TestProtocolStreamConvertsMessages(t *testing.T) {
	r := newRawStream(t)
	r.must(errors.Join(r.ExchangeDeclare(r.x, "fanout", true, false, false, false, nil), r.QueueBind(r.q, "", r.x, false, nil)))
	when := time.Unix(5, 0)
	mq.Publish(t, r.x, "k", amqp.Publishing{
		MessageId: "a", ContentType: "ct", ContentEncoding: "ce", Priority: 3, CorrelationId: "c", ReplyTo: "r",
		Expiration: "1", Timestamp: when, Type: "t", AppId: "app", Body: []byte("body"),
		Headers: pairs("array", []any{"x"}, "table", pairs("k", "v"), "bytes", []byte{255}, "small", int16(1), "time", when, "void", nil,
			"x-array", []any{"x", []byte("y")}, "x-table", pairs("k", []byte("v")), rawOffset, "mine", "x-exchange", "mine", "x-routing-key", "mine"),
	})
	got := r.expect(r.consume("t", 1, rawOffset, 0), "a")[0]
	want := amqp.Delivery{
		Acknowledger: got.Acknowledger, ConsumerTag: "t", DeliveryTag: 1, Exchange: r.x, RoutingKey: "k", DeliveryMode: amqp.Transient,
		MessageId: "a", ContentType: "ct", ContentEncoding: "ce", Priority: 3, CorrelationId: "c", ReplyTo: "r",
		Expiration: "1", Timestamp: when, Type: "t", AppId: "app", Body: []byte("body"),
		Headers: pairs("bytes", "\xff", "small", int16(1), "time", when, "void", nil,
			"x-array", []any{"x", "y"}, "x-table", pairs("k", "v"), rawOffset, int64(0)),
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestProtocolStreamTakesDeadLetters(t *testing.T) {
	r := newRawStream(t)
	mq.Declare(t, r.d, "classic", pairs("x-dead-letter-exchange", "", "x-dead-letter-routing-key", r.q))
	mq.Publish(t, "", r.d, amqp.Publishing{MessageId: "a", Expiration: "1"})
	d := r.expect(r.consume("t", 1, rawOffset, 0), "a")[0]
	if d.RoutingKey != r.q || d.Headers["x-first-death-queue"] != r.d || d.Headers["x-death"] == nil || d.Expiration != "1" {
		t.Errorf("got %+v", d)
	}
}

func TestProtocolStreamDeletionCancels(t *testing.T) {
	r := newRawStream(t)
	cancels := r.NotifyCancel(make(chan string, 1))
	r.send("a")
	r.expect(r.consume("t", 1, rawOffset, 0), "a")
	r.must(second(mq.Channel(t).QueueDelete(r.q, true, true, false))) // neither condition counts
	if tag := rig.Receive(t, "the cancel", cancels); tag != "t" {
		t.Errorf("%q was cancelled", tag)
	}
}

func TestProtocolStreamRetainsBySize(t *testing.T) {
	r := newRawStream(t, rawSegment, 25000, "x-max-length-bytes", 60000)
	slow := r.consume("slow", 1)
	r.fill("a b c d e f g h i j")
	r.startsAt("g")
	if d := r.expect(r.consume("late", 10, rawOffset, 1), "g h i j"); d[0].Headers[rawOffset] != int64(8) || d[3].Headers[rawOffset] != int64(12) {
		t.Errorf("each segment should skip an offset: %v, %v", d[0].Headers, d[3].Headers)
	}
	for _, id := range strings.Fields("a b c g h i j") { // it finishes the segment that it has open
		r.must(r.expect(slow, id)[0].Ack(false))
	}
}

func TestProtocolStreamRetainsByAge(t *testing.T) {
	r := newRawStream(t, rawSegment, 25000, "x-max-age", "4s")
	r.fill("a b c d")
	written := time.Now()
	rig.Eventually(t, "the first segment is old", func() bool { return time.Since(written) > 4100*time.Millisecond })
	r.startsAt("a") // nothing looks until a segment fills
	r.fill("e f g")
	r.startsAt("d")
}
