package integration_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
)

// from43 skips the test on an earlier version.
func from43(t *testing.T, reason string) {
	t.Helper()
	if !mq.AtLeast(t, 4, 3) {
		t.Skipf("%s from RabbitMQ 4.3 on", reason)
	}
}

// refusedWith checks that the broker closes the channel with a 406 that has this text.
func (r *raw) refusedWith(text string) {
	r.t.Helper()
	if got := rig.Receive(r.t, "the channel closes", r.closes); got == nil || got.Code != 406 || !strings.Contains(got.Reason, text) {
		r.t.Fatalf("closed with %v, want 406 and %q", got, text)
	}
}

func returnCounts(d amqp.Delivery) string {
	return fmt.Sprintf("acquired %v, delivery %v", d.Headers["x-acquired-count"], d.Headers["x-delivery-count"])
}

func TestProtocolTimeoutArguments(t *testing.T) {
	t.Parallel()
	for _, arg := range []string{"x-consumer-timeout", "x-consumer-disconnected-timeout"} {
		for _, kind := range []string{"classic", "quorum", "stream"} {
			t.Run(arg+"/"+kind, func(t *testing.T) {
				r := newRaw(t, kind)
				err := r.declare(arg, 600_000)
				switch {
				case !mq.AtLeast(t, 4, 3):
					r.must(errors.Join(err, r.declare(arg, 700_000), r.declare()))
				case kind != "quorum":
					r.refusedWith("invalid arg '" + arg + "'")
				default:
					r.must(errors.Join(err, r.declare(arg, 600_000)))
					_ = r.declare(arg, 700_000)
					r.refusedWith("inequivalent arg '" + arg + "'")
					r.reopen()
					_ = r.declare()
					r.refusedWith("inequivalent arg '" + arg + "'")
				}
			})
		}
	}
}

func TestProtocolWhichReturnsCount(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		giveBack func(*raw) error
		failure  bool // on 4.3; before, every return is one
	}{
		"reject":  {func(r *raw) error { return r.Reject(1, true) }, true},
		"close":   {func(r *raw) error { return r.Close() }, true},
		"nack":    {func(r *raw) error { return r.Nack(1, false, true) }, false},
		"recover": {func(r *raw) error { return r.Recover(true) }, false}, //nolint:staticcheck // other clients send it
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaw(t, "quorum")
			r.deadLettering("x-delivery-limit", 1)
			r.send("a")
			giveBack := func() amqp.Delivery {
				d := r.expect(r.consume("t", 1), "a")[0]
				r.must(errors.Join(r.Cancel("t", false), c.giveBack(r)))
				rig.Eventually(t, "it is back or dead", func() bool { return mq.Ready(t, r.q)+mq.Ready(t, r.d) == 1 })
				r.reopen()
				return d
			}
			if got := returnCounts(giveBack()); got != "acquired <nil>, delivery <nil>" {
				t.Errorf("at first: %s", got)
			}
			want, endsIn := "acquired <nil>, delivery 1", r.d
			if mq.AtLeast(t, 4, 3) && c.failure {
				want = "acquired 1, delivery 1"
			} else if mq.AtLeast(t, 4, 3) {
				want, endsIn = "acquired 1, delivery <nil>", r.q
			}
			if got := returnCounts(giveBack()); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			r.holds(endsIn, "a")
		})
	}
}

func TestProtocolATimeoutPromotesTheStandby(t *testing.T) {
	mq.ChannelTick(t)
	r := newRaw(t, "quorum")
	r.must(r.declare("x-single-active-consumer", true, "x-consumer-timeout", 6000, "x-delivery-limit", 10))
	cancels := r.NotifyCancel(make(chan string, 1))
	active := r.consume("active", 2)
	other := *r
	other.reopen()
	standby := other.consume("standby", 5)
	r.send("a")
	r.expect(active, "a")
	time.Sleep(3 * time.Second) // so that b has a later deadline
	r.send("b c")
	r.expect(active, "b")

	if !mq.AtLeast(t, 4, 3) {
		r.refusedWith("timed out. Timeout value used: 6000 ms")
		r.expect(standby, "a b c")
		return
	}
	if got := returnCounts(r.expect(standby, "a c")[0]); got != "acquired 1, delivery <nil>" {
		t.Errorf("the overdue message has %s", got)
	}
	if tag := rig.Receive(t, "the broker's cancel", cancels); tag != "active" {
		t.Errorf("cancelled %q", tag)
	}
	// The tag is cancelled by now, so the next deadline closes the channel.
	r.refusedWith("timed out. Timeout value used: 6000 ms")
	r.expect(standby, "b")
}

func TestProtocolAConsumerSetsItsOwnTimeout(t *testing.T) {
	from43(t, "a consumer has a timeout of its own")
	eachRaw(t, func(t *testing.T, r *raw) {
		if r.kind == "classic" { // which has no timeout at all
			r.must(r.declare())
			r.send("a")
			held := r.expect(r.consume("t", 1, "x-consumer-timeout", 20), "a")[0]
			time.Sleep(300 * time.Millisecond)
			r.must(errors.Join(held.Ack(false), r.Close()))
			r.holds(r.q, "")
			return
		}
		r.must(r.declare("x-consumer-timeout", 600_000, "x-delivery-limit", 1))
		r.send("a")
		cancels := r.NotifyCancel(make(chan string, 1))
		for i := range 4 { // timeouts do not count toward the limit
			r.expect(r.consume(fmt.Sprint(i), 1, "x-consumer-timeout", 20), "a")
			rig.Receive(t, "the broker's cancel", cancels)
		}
		r.must(errors.Join(r.Ack(4, true), r.Qos(0, 0, false))) // too late, and harmless
		if got := returnCounts(r.holds(r.q, "a")[0]); got != "acquired 4, delivery <nil>" {
			t.Errorf("it has %s", got)
		}
	})
}

func TestProtocolAnOverdueGetClosesTheChannel(t *testing.T) {
	mq.ChannelTick(t)
	r := newRaw(t, "quorum")
	r.must(r.declare("x-consumer-timeout", 200))
	r.send("a")
	_, _, err := r.Get(r.q, false)
	r.must(err)
	r.refusedWith("timed out. Timeout value used: 200 ms")
	r.holds(r.q, "a")
}
