package integration_test

import (
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// These say what changed in RabbitMQ 4.3, beside ack timeouts.

const transientRefused = "541 INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated"

func TestProtocolTransientQueues(t *testing.T) {
	r := newRaw(t, "classic")
	r.must(second(r.QueueDeclare(r.d, false, false, true, false, nil)))
	if err := second(r.QueueDeclare(r.q, false, false, false, false, nil)); mq.AtLeast(t, 4, 3) {
		r.closedWith(transientRefused)
	} else {
		r.must(err)
	}
}

func TestProtocolGlobalQosIsOff(t *testing.T) {
	from43(t, "global qos is off")
	eachRaw(t, func(t *testing.T, r *raw) {
		r.must(errors.Join(r.declare(), r.Qos(1, 0, true)))
		r.send("a b c")
		for _, id := range []string{"a", "b"} { // the limit is each subscription's
			deliveries, err := r.Consume(r.q, id, false, false, false, false, nil)
			r.must(err)
			r.expect(deliveries, id)
		}
		r.holds(r.q, "c")
	})
}

func TestProtocolTopicBindingWithThreeHashes(t *testing.T) {
	r := newRaw(t, "classic")
	r.must(r.declare())
	if err := r.QueueBind(r.q, "#.a.#.b.#", "amq.topic", false, nil); mq.AtLeast(t, 4, 3) {
		r.closedWith("406 PRECONDITION_FAILED")
	} else {
		r.must(err)
	}
}

func TestProtocolWhereAReturnedMessageGoes(t *testing.T) {
	r := newRaw(t, "quorum")
	if mq.AtLeast(t, 4, 0) {
		r.must(r.declare("x-delivery-limit", -1))
	} else {
		r.must(r.declare())
	}
	r.send("a b")
	r.expect(r.consume("t", 1), "a")
	r.must(errors.Join(r.Cancel("t", false), r.Nack(1, false, true)))
	if mq.AtLeast(t, 4, 3) {
		r.holds(r.q, "a b")
	} else { // with no delivery limit, to the back
		r.holds(r.q, "b a")
	}
}

func TestProtocolAClosingChannelReturnsBySubscription(t *testing.T) {
	from43(t, "the order does not depend on the tags")
	r := newRaw(t, "quorum")
	r.must(r.declare())
	r.send("a b c d")
	r.expect(r.consume("t-9", 2), "a b")
	r.expect(r.consume("t-10", 2), "c d")
	mq.Publish(t, "", r.q, amqp.Publishing{MessageId: "urgent", Priority: 9})
	r.must(r.Close())
	r.holds(r.q, "a b c d urgent")
}

func TestProtocolEachPriorityExpiresOnItsOwn(t *testing.T) {
	r := newRaw(t, "quorum")
	r.deadLettering()
	mq.Publish(t, "", r.q, amqp.Publishing{MessageId: "long", Priority: 9, Expiration: "2000"})
	mq.Publish(t, "", r.q, amqp.Publishing{MessageId: "short", Expiration: "200"})
	if mq.AtLeast(t, 4, 3) {
		r.holds(r.d, "short long")
	} else {
		r.holds(r.d, "long short")
	}
}

func TestProtocolDelayedRetry(t *testing.T) {
	from43(t, "a quorum queue can delay what comes back")
	t.Parallel()
	for kind, want := range map[string]string{"disabled": "nacked rejected closed", "all": "", "failed": "nacked", "returned": "rejected closed"} {
		t.Run(kind, func(t *testing.T) {
			r := newRaw(t, "quorum")
			r.policy(rig.Policy{}, "delayed-retry-type", kind, "delayed-retry-min", 600_000)
			r.must(r.declare("x-delayed-retry-type", "all"))
			r.send("nacked rejected closed")
			r.expect(r.consume("t", 0), "nacked rejected closed")
			r.must(errors.Join(r.Cancel("t", false), r.Nack(1, false, true), r.Reject(2, true), r.Close()))
			r.holds(r.q, want)
		})
	}
	t.Run("the delay grows", func(t *testing.T) {
		r := newRaw(t, "quorum")
		r.must(r.declare("x-delayed-retry-type", "failed", "x-delayed-retry-min", 100, "x-delayed-retry-max", 250))
		r.send("a")
		deliveries := r.consume("t", 0)
		d := r.expect(deliveries, "a")[0]
		for _, ms := range []time.Duration{100, 200, 250} {
			began := time.Now()
			r.must(d.Reject(true))
			if d = r.expect(deliveries, "a")[0]; time.Since(began) < (ms-2)*time.Millisecond {
				t.Errorf("it came back after %v, want %d ms", time.Since(began), ms)
			}
		}
	})
}
