package integration_test

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// The protocol scenarios use plain amqp091-go, and say what RabbitMQ does. They
// are what keeps the embedded broker honest.

// A raw is a plain channel, with names of its own for a queue, a second queue
// and an exchange.
type raw struct {
	*amqp.Channel
	t             *testing.T
	conn          *amqp.Connection
	kind, q, d, x string
	closes        chan *amqp.Error
}

func newRaw(t *testing.T, kind string) *raw {
	t.Parallel()
	r := &raw{t: t, kind: kind, q: mq.Queue(t), d: mq.Queue(t), x: mq.Exchange(t)}
	r.conn = mq.Dial(t)
	r.reopen()
	return r
}

func (r *raw) reopen() {
	var err error
	r.Channel, err = r.conn.Channel()
	r.must(err)
	r.closes = r.NotifyClose(make(chan *amqp.Error, 1))
}

func (r *raw) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// declare declares the queue, durable, with arguments given as names and values.
func (r *raw) declare(args ...any) error {
	table := amqp.Table{"x-queue-type": r.kind}
	maps.Copy(table, pairs(args...))
	return second(r.QueueDeclare(r.q, true, false, false, false, table))
}

func pairs(args ...any) amqp.Table {
	table := amqp.Table{}
	for i := 0; i < len(args); i += 2 {
		table[args[i].(string)] = args[i+1]
	}
	return table
}

func second[T any](_ T, err error) error { return err }

// send publishes a message for each word, with the word as its ID.
func (r *raw) send(words string) {
	r.t.Helper()
	for _, id := range strings.Fields(words) {
		mq.Publish(r.t, "", r.q, amqp.Publishing{MessageId: id})
	}
}

func (r *raw) consume(tag string, prefetch int, args ...any) <-chan amqp.Delivery {
	r.t.Helper()
	r.must(r.Qos(prefetch, 0, false))
	deliveries, err := r.Consume(r.q, tag, false, false, false, false, pairs(args...))
	r.must(err)
	return deliveries
}

// expect receives a delivery for each word, and checks that they are those.
func (r *raw) expect(deliveries <-chan amqp.Delivery, words string) (got []amqp.Delivery) {
	r.t.Helper()
	for _, id := range strings.Fields(words) {
		d := rig.Receive(r.t, id, deliveries)
		if got = append(got, d); d.MessageId != id {
			r.t.Fatalf("delivery %d of %q is %q", len(got), words, d.MessageId)
		}
	}
	return got
}

// holds checks that a queue comes to hold exactly these messages, and takes them.
func (r *raw) holds(queue, words string) (got []amqp.Delivery) {
	r.t.Helper()
	want := strings.Fields(words)
	rig.Eventually(r.t, fmt.Sprintf("the queue holds %q", words), func() bool { return mq.Ready(r.t, queue) == len(want) })
	if len(want) > 0 {
		got = mq.Take(r.t, queue, len(want))
	}
	for i, d := range got {
		if d.MessageId != want[i] {
			r.t.Fatalf("message %d of %q is %q", i+1, words, d.MessageId)
		}
	}
	return got
}

func TestProtocolErrors(t *testing.T) {
	const (
		inQ          = "for queue 'Q' in vhost '/'"
		invalid      = "406 PRECONDITION_FAILED - invalid arg "
		inequivalent = "406 PRECONDITION_FAILED - inequivalent arg "
	)
	fresh := func(args ...any) func(*raw) error { return func(r *raw) error { return r.declare(args...) } }
	then := func(f func(*raw) error, args ...any) func(*raw) error {
		return func(r *raw) error { r.must(r.declare(args...)); return f(r) }
	}
	flags := func(durable, autoDelete, exclusive bool) func(*raw) error {
		return func(r *raw) error {
			return second(r.QueueDeclare(r.q, durable, autoDelete, exclusive, false, pairs("x-queue-type", r.kind)))
		}
	}
	publish := func(p amqp.Publishing) func(*raw) error {
		return func(r *raw) error { return r.Publish("", r.q, false, false, p) }
	}
	exchange := func(kind string, durable, internal bool, args ...any) func(*raw) error {
		return func(r *raw) error {
			r.must(r.ExchangeDeclare(r.x, "direct", true, false, false, false, nil))
			return r.ExchangeDeclare(r.x, kind, durable, false, internal, false, pairs(args...))
		}
	}
	holding := func(f func(*raw) error) func(*raw) error {
		return then(func(r *raw) error { r.send("a b"); r.expect(r.consume("t", 0), "a b"); return f(r) })
	}

	for name, c := range map[string]struct {
		kind string // of the queue; empty is both
		do   func(*raw) error
		want string // the start of the reply; empty is success
	}{
		"negative ttl":    {"", fresh("x-message-ttl", -1), invalid + "'x-message-ttl' " + inQ + ": {value_negative,-1}"},
		"huge ttl":        {"", fresh("x-message-ttl", int64(315360000001)), invalid + "'x-message-ttl' " + inQ + ": {value_too_large"},
		"bad overflow":    {"", fresh("x-overflow", "x"), invalid + "'x-overflow' " + inQ + ": invalid_overflow"},
		"key without dlx": {"", fresh("x-dead-letter-routing-key", "k"), invalid + "'x-dead-letter-routing-key' " + inQ + ": routing_key_but_no_dlx"},
		"unknown arg":     {"", then(fresh("x-foo", 2), "x-foo", 1), ""},
		"quorum's arg":    {"classic", fresh("x-delivery-limit", 1), invalid + "'x-delivery-limit' " + inQ + " of queue type rabbit_classic_queue"},
		"classic's arg":   {"quorum", fresh("x-max-priority", 1), invalid + "'x-max-priority' " + inQ + " of queue type rabbit_quorum_queue"},
		"transient":       {"quorum", flags(false, false, false), "406 PRECONDITION_FAILED - invalid property 'non-durable' " + inQ},
		"auto-delete":     {"quorum", flags(true, true, false), "406 PRECONDITION_FAILED - invalid property 'auto-delete' " + inQ},
		"exclusive":       {"quorum", flags(true, false, true), "406 PRECONDITION_FAILED - invalid property 'exclusive-owner' " + inQ},

		"other value":   {"", then(fresh("x-max-length", int64(9)), "x-max-length", 5), inequivalent + "'x-max-length' " + inQ + ": received '9' but current is '5'"},
		"other width":   {"", then(fresh("x-max-length", int64(5)), "x-max-length", int16(5)), ""},
		"one arg more":  {"", then(fresh("x-max-length", 3)), inequivalent + "'x-max-length' " + inQ + ": received the value '3' of type 'signedint' but current is none"},
		"one arg less":  {"", then(fresh(), "x-dead-letter-exchange", "e"), inequivalent + "'x-dead-letter-exchange' " + inQ + ": received none but current is the value 'e' of type 'longstr'"},
		"other type":    {"quorum", then(fresh("x-queue-type", "classic")), inequivalent + "'x-queue-type' " + inQ + ": received 'classic' but current is 'quorum'"},
		"not durable":   {"", then(flags(false, false, false)), inequivalent + "'durable' " + inQ + ": received 'false' but current is 'true'"},
		"not exclusive": {"classic", then(flags(true, false, true)), "405 RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'Q'"},
		"another's": {"classic", func(r *raw) error {
			r.must(second(mq.Channel(r.t).QueueDeclare(r.q, false, false, true, false, nil)))
			return second(r.QueuePurge(r.q, false))
		}, "405 RESOURCE_LOCKED - cannot obtain exclusive access to locked queue 'Q'"},
		"reserved name": {"classic", func(r *raw) error { r.q = "amq." + r.q; return r.declare() }, "403 ACCESS_REFUSED - queue name 'Q' contains reserved prefix"},
		"no queue":      {"classic", func(r *raw) error { return second(r.Consume(r.q, "", false, false, false, false, nil)) }, "404 NOT_FOUND - no queue 'Q' in vhost '/'"},
		"delete none":   {"classic", func(r *raw) error { return second(r.QueueDelete(r.q, false, false, false)) }, ""},
		"in use":        {"classic", holding(func(r *raw) error { return second(r.QueueDelete(r.q, true, false, false)) }), "406 PRECONDITION_FAILED - queue 'Q' in vhost '/' in use"},
		"not empty":     {"classic", then(func(r *raw) error { r.send("a"); return second(r.QueueDelete(r.q, false, true, false)) }), "406 PRECONDITION_FAILED - queue 'Q' in vhost '/' not empty"},
		"if empty":      {"quorum", then(func(r *raw) error { return second(r.QueueDelete(r.q, false, true, false)) }), "540 NOT_IMPLEMENTED - cannot delete queue 'Q'"},

		"exchange type":     {"classic", exchange("topic", true, false), inequivalent + "'type' for exchange 'X' in vhost '/': received 'topic' but current is 'direct'"},
		"exchange durable":  {"classic", exchange("direct", false, false), inequivalent + "'durable' for exchange 'X'"},
		"exchange internal": {"classic", exchange("direct", true, true), inequivalent + "'internal' for exchange 'X'"},
		"exchange args":     {"classic", exchange("direct", true, false, "alternate-exchange", "a"), inequivalent + "'alternate-exchange' for exchange 'X'"},
		"system exchange":   {"classic", func(r *raw) error { return r.ExchangeDelete("amq.topic", false, false) }, "403 ACCESS_REFUSED - deletion of system exchange"},
		"bind to default":   {"classic", then(func(r *raw) error { return r.QueueBind(r.q, "k", "", false, nil) }), "403 ACCESS_REFUSED - operation not permitted on the default exchange"},
		"bind to none":      {"classic", then(func(r *raw) error { return r.QueueBind(r.q, "k", r.x, false, nil) }), "404 NOT_FOUND - no exchange 'X' in vhost '/'"},
		"unbind none":       {"classic", func(r *raw) error { return r.QueueUnbind(r.q, "k", r.x, nil) }, ""},
		"bad x-match":       {"classic", then(func(r *raw) error { return r.QueueBind(r.q, "", "amq.headers", false, pairs("x-match", "some")) }), "406 PRECONDITION_FAILED - Invalid x-match"},

		"no exchange": {"classic", func(r *raw) error { return r.Publish(r.x, "", false, false, amqp.Publishing{}) }, "404 NOT_FOUND - no exchange 'X' in vhost '/'"},
		"internal": {"classic", func(r *raw) error {
			return errors.Join(r.ExchangeDeclare(r.x, "fanout", true, false, true, false, nil), r.Publish(r.x, "", false, false, amqp.Publishing{}))
		}, "403 ACCESS_REFUSED - cannot publish to internal exchange 'X'"},
		"immediate":   {"classic", func(r *raw) error { return r.Publish("", r.q, false, true, amqp.Publishing{}) }, "540 NOT_IMPLEMENTED - immediate=true"},
		"expiration":  {"classic", publish(amqp.Publishing{Expiration: "-1"}), "406 PRECONDITION_FAILED - invalid expiration '-1'"},
		"user id":     {"classic", publish(amqp.Publishing{UserId: "alice"}), "406 PRECONDITION_FAILED - user_id property set to 'alice'"},
		"CC":          {"classic", publish(amqp.Publishing{Headers: pairs("CC", "a")}), `406 PRECONDITION_FAILED - invalid message: {unacceptable_type_in_header,"CC",longstr}`},
		"huge header": {"classic", publish(amqp.Publishing{Headers: pairs("h", strings.Repeat("x", 131072))}), "501 FRAME_ERROR - type 2"},

		"double ack":       {"", holding(func(r *raw) error { return errors.Join(r.Ack(1, false), r.Ack(1, false)) }), "406 PRECONDITION_FAILED - unknown delivery tag 1"},
		"ack ahead":        {"", holding(func(r *raw) error { return r.Ack(3, true) }), "406 PRECONDITION_FAILED - unknown delivery tag 3"},
		"multiple, acked":  {"", holding(func(r *raw) error { return errors.Join(r.Ack(2, false), r.Ack(2, true)) }), "406 PRECONDITION_FAILED - unknown delivery tag 2"},
		"multiple, gap":    {"", holding(func(r *raw) error { return errors.Join(r.Ack(1, false), r.Ack(2, true), r.Ack(0, true)) }), ""},
		"same tag":         {"", holding(func(r *raw) error { return second(r.Consume(r.q, "t", false, false, false, false, nil)) }), "530 NOT_ALLOWED - attempt to reuse consumer tag 't'"},
		"exclusive use":    {"classic", holding(func(r *raw) error { return second(r.Consume(r.q, "u", false, true, false, false, nil)) }), "403 ACCESS_REFUSED - queue 'Q' in vhost '/' in exclusive use"},
		"exclusive quorum": {"quorum", holding(func(r *raw) error { return second(r.Consume(r.q, "u", false, true, false, false, nil)) }), ""},
		"flow":             {"classic", func(r *raw) error { return r.Flow(false) }, "540 NOT_IMPLEMENTED - active=false"},
		"tx and confirm":   {"classic", func(r *raw) error { r.must(r.Confirm(false)); return r.Tx() }, "406 PRECONDITION_FAILED - cannot switch from confirm to tx mode"},
	} {
		for _, kind := range []string{"classic", "quorum"} {
			if c.kind != "" && c.kind != kind {
				continue
			}
			t.Run(name+"/"+kind, func(t *testing.T) {
				r := newRaw(t, kind)
				if !mq.AtLeast(t, 4, 0) && (name == "other type" || name == "quorum's arg" || name == "classic's arg") {
					c.want, _, _ = strings.Cut(c.want, " "+inQ) // 3.13 words these otherwise
				}
				if mq.AtLeast(t, 4, 3) && name == "transient" {
					c.want = transientRefused
				}
				got := ""
				if c.do(r) != nil || r.Qos(0, 0, false) != nil || c.want != "" {
					reason := rig.Receive(t, "the broker's reply", r.closes)
					got = strings.NewReplacer(r.q, "Q", r.x, "X", "'"+mq.Vhost(t)+"'", "'/'").Replace(fmt.Sprint(reason.Code, " ", reason.Reason))
					if hard := reason.Code >= 500; hard != (second(r.conn.Channel()) != nil) {
						t.Errorf("after %s the connection is closed: %v", got, !hard)
					}
				}
				// Replies stop at 255 bytes, which a long queue name can reach.
				if cut, ok := strings.CutSuffix(got, "..."); !strings.HasPrefix(got, c.want) && (!ok || !strings.HasPrefix(c.want, cut)) || c.want == "" && got != "" {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			})
		}
	}
}
