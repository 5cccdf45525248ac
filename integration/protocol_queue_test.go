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

func eachRaw(t *testing.T, f func(t *testing.T, r *raw)) {
	t.Parallel()
	rig.EachQueueType(t, func(t *testing.T, kind string) { f(t, newRaw(t, kind)) })
}

// deadLettering declares both queues, the first dead-lettering to the second.
func (r *raw) deadLettering(args ...any) {
	r.t.Helper()
	mq.Declare(r.t, r.d, "classic", nil)
	r.must(r.declare(append(args, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", r.d)...))
}

func TestProtocolRouting(t *testing.T) {
	t.Parallel()
	keys := []string{"", "a", "b", "a.b", "a.b.c", "a..c", "b.a"}
	for _, c := range []struct {
		kind, key string
		args      amqp.Table
		want      string // indexes of keys
	}{
		{"direct", "a", nil, "1"}, {"direct", "", nil, "0"}, {"fanout", "a", nil, "0 1 2 3 4 5 6"},
		{"topic", "#", nil, "0 1 2 3 4 5 6"}, {"topic", "*", nil, "1 2"}, {"topic", "a.#", nil, "1 3 4 5"},
		{"topic", "a.*.c", nil, "4 5"}, {"topic", "#.b.#", nil, "2 3 4 6"}, {"topic", "#.*.#.a", nil, "6"}, {"topic", "", nil, "0"},
		{"headers", "", pairs("odd", true, "n", int64(3)), "3"}, {"headers", "", pairs("x-match", "any", "odd", true, "n", 2), "1 2 3 5"},
		{"headers", "", pairs("x-n", 2), "0 1 2 3 4 5 6"}, {"headers", "", pairs("x-match", "all-with-x", "x-n", 2), "2"},
		{"headers", "", pairs("x-match", "any"), ""},
	} {
		t.Run(fmt.Sprint(c.kind, " ", c.key, c.args), func(t *testing.T) {
			r := newRaw(t, "classic")
			r.must(errors.Join(r.declare(), r.ExchangeDeclare(r.x, c.kind, true, false, false, false, nil), r.Confirm(false)))
			r.must(errors.Join(r.QueueBind(r.q, c.key, r.x, false, c.args), r.QueueBind(r.q, c.key, r.x, false, c.args)))
			returns := r.NotifyReturn(make(chan amqp.Return, 2*len(keys)))
			publish := func() {
				for i, key := range keys {
					confirm, err := r.PublishWithDeferredConfirm(r.x, key, true, false,
						amqp.Publishing{MessageId: fmt.Sprint(i), Headers: pairs("n", i, "x-n", i, "odd", i%2 == 1)})
					if err != nil || !confirm.Wait() {
						t.Fatalf("not confirmed: %v", err)
					}
				}
			}
			publish()
			routed := len(r.holds(r.q, c.want))
			r.must(r.QueueUnbind(r.q, c.key, r.x, c.args))
			if publish(); len(returns) != 2*len(keys)-routed {
				t.Errorf("%d were returned", len(returns))
			} else if back := <-returns; back.ReplyCode != 312 || back.ReplyText != "NO_ROUTE" || back.Exchange != r.x {
				t.Errorf("returned as %+v", back)
			}
		})
	}
}

func TestProtocolExchangeChains(t *testing.T) {
	r := newRaw(t, "classic")
	inner, spare := mq.Exchange(t), mq.Exchange(t)
	mq.Declare(t, r.d, "classic", nil)
	r.must(errors.Join(r.declare(),
		r.ExchangeDeclare(spare, "fanout", true, true, false, false, nil), r.QueueBind(r.d, "", spare, false, nil),
		r.ExchangeDeclare(r.x, "direct", true, false, false, false, pairs("alternate-exchange", spare)),
		r.ExchangeDeclare(inner, "fanout", true, false, true, false, nil), r.QueueBind(r.q, "", inner, false, nil),
		r.ExchangeBind(inner, "k", r.x, false, nil), r.ExchangeBind(r.x, "", inner, false, nil), r.QueueBind(r.q, "k", r.x, false, nil)))
	mq.Publish(t, r.x, "k", amqp.Publishing{MessageId: "once"})
	mq.Publish(t, r.x, "other", amqp.Publishing{MessageId: "spare"})
	mq.Publish(t, "", r.d, amqp.Publishing{MessageId: "bcc", Headers: pairs("BCC", []any{r.q}, "CC", []any{"none"})})
	if d := r.holds(r.q, "once bcc")[1]; d.RoutingKey != r.d || !reflect.DeepEqual(d.Headers, pairs("CC", []any{"none"})) {
		t.Errorf("the blind copy has key %q and headers %v", d.RoutingKey, d.Headers)
	}
	r.holds(r.d, "spare bcc")

	mq.Delete(t, r.d) // the last binding of an auto-delete exchange
	if r.ExchangeDeclarePassive(spare, "fanout", true, true, false, false, nil) == nil {
		t.Error("the auto-delete exchange outlived its bindings")
	}
}

func TestProtocolPrefetchIsPerSubscription(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		r.must(r.declare())
		r.send("a b c d e f g h")
		first := r.consume("1", 2)
		r.expect(first, "a b")
		r.must(errors.Join(r.Qos(5, 0, false), r.Ack(1, false))) // too late for this subscription
		r.expect(first, "c")
		r.must(r.Cancel("1", false))
		r.expect(r.consume("2", 3), "d e f") // b and c do not count
		r.must(errors.Join(r.Cancel("2", false), r.Ack(5, true), r.Qos(0, 0, false), r.Close()))
		if got := r.holds(r.q, "f g h"); !got[0].Redelivered || got[1].Redelivered {
			t.Error("the redelivered flags are wrong")
		}
	})
}

func TestProtocolRequeueAndGet(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		if r.kind == "quorum" {
			r.must(r.declare("x-delivery-limit", 10))
		} else {
			r.must(r.declare())
		}
		r.send("a b c")
		for i, id := range []string{"a", "b"} {
			if d, ok, err := r.Get(r.q, false); !ok || d.MessageId != id || int(d.MessageCount) != 2-i || d.Headers != nil {
				t.Fatalf("got %+v: %v", d, err)
			}
		}
		r.must(r.Nack(2, true, true))
		d := r.holds(r.q, "a b c")[1]
		var want amqp.Table
		if r.kind == "quorum" && mq.AtLeast(t, 4, 3) { // a nack is not a failure
			want = pairs("x-acquired-count", int64(1))
		} else if r.kind == "quorum" {
			want = pairs("x-delivery-count", int64(1))
		}
		if !d.Redelivered || !reflect.DeepEqual(d.Headers, want) {
			t.Errorf("came back as %+v", d)
		}
		if _, ok, err := r.Get(r.q, true); ok || err != nil {
			t.Errorf("an empty queue gave a message or %v", err)
		}
		r.send("d e")
		if n, err := r.QueuePurge(r.q, false); n != 2 {
			t.Errorf("purged %d: %v", n, err)
		}
	})
}

func TestProtocolDeadLetterReasons(t *testing.T) {
	for reason, cause := range map[string]func(r *raw){
		"rejected": func(r *raw) {
			r.deadLettering()
			r.send("a")
			r.must(r.expect(r.consume("t", 0), "a")[0].Reject(false))
		},
		"expired": func(r *raw) { r.deadLettering("x-message-ttl", 20); r.send("a") },
		"maxlen":  func(r *raw) { r.deadLettering("x-max-length", 1); r.send("a b") },
		"delivery_limit": func(r *raw) {
			r.deadLettering("x-delivery-limit", 2)
			r.send("a")
			for deliveries, n := r.consume("t", 0), 0; n < 3; n++ {
				r.must(r.expect(deliveries, "a")[0].Reject(true))
			}
		},
	} {
		for _, kind := range []string{"classic", "quorum"} {
			if kind == "classic" && reason == "delivery_limit" {
				continue
			}
			t.Run(reason+"/"+kind, func(t *testing.T) {
				r := newRaw(t, kind)
				cause(r)
				d := r.holds(r.d, "a")[0]
				death := d.Headers["x-death"].([]any)[0].(amqp.Table)
				if at, _ := death["time"].(time.Time); time.Since(at) > time.Hour {
					t.Errorf("died at %v", death["time"])
				}
				delete(death, "time")
				want := pairs("x-death", []any{pairs("count", int64(1), "reason", reason, "queue", r.q, "exchange", "", "routing-keys", []any{r.q})})
				for _, prefix := range []string{"x-first-death-", "x-last-death-"} {
					want[prefix+"queue"], want[prefix+"reason"], want[prefix+"exchange"] = r.q, reason, ""
				}
				delete(d.Headers, "x-delivery-count") // 3.13 leaves it on
				if !reflect.DeepEqual(d.Headers, want) || d.RoutingKey != r.d {
					t.Errorf("got  %v\nwant %v", d.Headers, want)
				}
				marked := kind == "quorum" && mq.AtLeast(t, 4, 3)
				if marked && reason == "delivery_limit" {
					return // no run of 4.3 has shown its flag
				}
				if d.Redelivered != (marked && reason == "rejected") {
					t.Errorf("redelivered is %v", d.Redelivered)
				}
			})
		}
	}
}

func TestProtocolDeathsAreCounted(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		mq.Declare(t, r.d, "classic", pairs("x-message-ttl", 1, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", r.q))
		r.must(r.declare("x-dead-letter-exchange", "", "x-dead-letter-routing-key", r.d))
		r.send("a")
		deliveries := r.consume("t", 0)
		for range 3 {
			r.must(r.expect(deliveries, "a")[0].Reject(false))
		}
		var got []string
		for _, death := range r.expect(deliveries, "a")[0].Headers["x-death"].([]any) {
			got = append(got, fmt.Sprint(death.(amqp.Table)["reason"], death.(amqp.Table)["count"]))
		}
		if strings.Join(got, " ") != "expired3 rejected3" {
			t.Errorf("x-death says %v", got)
		}
	})
}

func TestProtocolOnlyTheHeadExpires(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		r.deadLettering("x-message-ttl", 400)
		began := time.Now()
		mq.Publish(t, "", r.q, amqp.Publishing{MessageId: "long", Expiration: "600000"}, amqp.Publishing{MessageId: "short", Expiration: "1"})
		d := r.holds(r.d, "long short")[1]
		if death := d.Headers["x-death"].([]any)[0].(amqp.Table); time.Since(began) < 398*time.Millisecond || d.Expiration != "" || death["original-expiration"] != "1" {
			t.Errorf("after %v: %+v", time.Since(began), d)
		}
	})
}

func TestProtocolFullQueueNacks(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		r.must(errors.Join(r.declare("x-max-length", 2, "x-overflow", "reject-publish"), r.Confirm(false)))
		accepted := 0
		for ; accepted < 100; accepted++ {
			confirm, err := r.PublishWithDeferredConfirm("", r.q, true, false, amqp.Publishing{})
			if r.must(err); !confirm.Wait() {
				break
			}
		}
		// A quorum queue tells its publishers a moment after it has overflowed.
		if r.kind == "classic" && accepted != 2 || r.kind == "quorum" && (accepted < 3 || accepted == 100) || r.IsClosed() {
			t.Errorf("it took %d", accepted)
		}
	})
}

func TestProtocolPriorities(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		want := "9 5 7 6 8 4 0"
		if r.kind == "classic" {
			r.must(r.declare("x-max-priority", 5))
		} else if r.must(r.declare()); mq.AtLeast(t, 4, 3) {
			want = "9 8 7 6 5 0 4" // 0 is not sent, and none means 4
		} else if mq.AtLeast(t, 4, 0) {
			want = "9 5 0 7 6 4 8"
		} else {
			want = "0 4 9 5 7 6 8"
		}
		for _, priority := range []uint8{0, 4, 9, 5, 7, 6, 8} {
			mq.Publish(t, "", r.q, amqp.Publishing{MessageId: fmt.Sprint(priority), Priority: priority})
		}
		r.holds(r.q, want)
	})
}

func TestProtocolSingleActiveAndPreferredConsumers(t *testing.T) {
	eachRaw(t, func(t *testing.T, r *raw) {
		r.must(r.declare("x-single-active-consumer", true))
		active := r.consume("1", 1)
		other := *r
		other.reopen()
		standby := other.consume("2", 5)
		if n := mq.Consumers(t, r.q); n != map[string]int{"classic": 2, "quorum": 1}[r.kind] {
			t.Errorf("it counts %d consumers", n)
		}
		r.send("a b")
		r.must(r.expect(active, "a")[0].Ack(false))
		r.expect(active, "b")
		r.must(r.Cancel("1", false))
		r.send("c") // afterwards: on 3.13 a cancel alone does not wake a classic queue's standby
		r.expect(standby, "c")

		r.q = r.d
		r.must(r.declare())
		low, high := r.consume("3", 5), r.consume("4", 2, "x-priority", 5)
		r.send("d e f")
		r.expect(high, "d e")
		r.expect(low, "f")
	})
}

func TestProtocolQueueLifetimes(t *testing.T) {
	r := newRaw(t, "classic")
	gone := func(queue string) {
		rig.Eventually(t, "the queue is gone", func() bool { return !mq.Exists(t, queue) })
	}

	r.must(second(r.QueueDeclare(r.q, true, true, false, false, nil)))
	r.consume("t", 0)
	r.must(r.Cancel("t", false))
	gone(r.q)

	r.must(r.declare("x-expires", 1))
	rig.Eventually(t, "the unused queue is gone", func() bool { time.Sleep(20 * time.Millisecond); return !mq.Exists(t, r.q) })

	r.must(r.declare())
	r.send("a")
	cancels := r.NotifyCancel(make(chan string, 1))
	held := r.expect(r.consume("t", 0), "a")[0]
	mq.Delete(t, r.q)
	if tag := rig.Receive(t, "the broker's cancel", cancels); tag != "t" {
		t.Errorf("cancelled %q", tag)
	}
	r.must(errors.Join(held.Ack(false), r.Qos(0, 0, false)))

	private, err := r.QueueDeclare("", false, false, true, false, nil)
	if r.must(err); !strings.HasPrefix(private.Name, "amq.gen-") || !mq.Exists(t, private.Name) {
		t.Errorf("the server named it %q", private.Name)
	}
	r.must(r.conn.Close())
	gone(private.Name)
}
