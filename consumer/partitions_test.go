package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// replicas are the consumers of the queue "q", which has 4 partitions, on virtual time.
type replicas struct {
	*ackqtest.Broker
	t   *testing.T
	pub *publisher.Publisher
}

func withReplicas(t *testing.T, f func(t *testing.T, r *replicas)) {
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		r := &replicas{Broker: ackqtest.NewInMemoryBroker(), t: t}
		defer r.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r.pub = must(publisher.New(ctx, r.dial(ctx), publisher.Config{Exchange: "q", Partitions: 4}))
		f(t, r)
	})
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// dial returns a connection that lasts until ctx ends.
func (r *replicas) dial(ctx context.Context) *broker.Conn {
	conn := must(broker.Dialer{NetDial: r.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, r.URL))
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn
}

// add starts a replica, which runs h unless that is nil, and lets the group settle.
func (r *replicas) add(ctx context.Context, h envelope.Handler) *consumer.Consumer {
	c := must(consumer.New(ctx, r.dial(ctx), consumer.Config{Queue: "q", Partitions: 4, Workers: 4}))
	if h != nil {
		go func() { _ = c.Run(context.WithoutCancel(ctx), h) }()
	}
	time.Sleep(time.Second)
	return c
}

// send publishes a message to each of these partitions.
func (r *replicas) send(id string, partitions ...int) {
	for _, p := range partitions {
		check(r.pub.Publish(r.t.Context(), keyOf(p, "k"), envelope.Message{ID: id}))
	}
}

// keyOf returns a key of that partition.
func keyOf(partition int, prefix string) string {
	for stream.Partition(prefix, 4) != partition {
		prefix += "k"
	}
	return prefix
}

func ackAll(_ context.Context, e *envelope.Envelope) error { return e.Ack() }

func mine(c *consumer.Consumer) (numbers string) {
	for _, p := range c.Status().Group.Partitions {
		if p.Mine {
			numbers += fmt.Sprint(p.Number)
		}
	}
	return numbers
}

// The alarm may last until those partitions are drained.
func TestThePartitionsOfAMemberThatDiesInAMemoryAlarmAreDrained(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		dying, kill := context.WithCancel(ctx)
		defer kill()
		first, second := r.add(ctx, ackAll), r.add(ctx, ackAll)
		third := r.add(dying, func(ctx context.Context, _ *envelope.Envelope) error { <-ctx.Done(); return nil })
		if len(mine(third)) != 1 {
			t.Fatalf("the third has %q", mine(third))
		}
		r.send("m", 0, 1, 2, 3)
		r.BlockPublishers(true)
		kill()
		time.Sleep(5 * time.Second)
		if a, b := first.Status(), second.Status(); a.Acked+b.Acked != 4 || !a.Ready() || !strings.Contains(fmt.Sprint(a.Err), "blocked publishing") {
			t.Errorf("in the alarm they are\n%+v\n%+v", a, b)
		}
		r.BlockPublishers(false)
		if time.Sleep(5 * time.Second); len(mine(first)) != 2 || len(mine(second)) != 2 || first.Status().Err != nil {
			t.Errorf("afterwards they have %q and %q: %v", mine(first), mine(second), first.Status().Err)
		}
	})
}

func TestAShutdownHandsOverEachPartitionAsItsHandlersFinish(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		old := r.add(ctx, func(_ context.Context, e *envelope.Envelope) error { time.Sleep(20 * time.Second); return e.Ack() })
		next := r.add(ctx, ackAll)
		r.send("slow", 0)
		time.Sleep(time.Second)
		closed := make(chan error)
		go func() { closed <- old.Close(ctx) }()
		if time.Sleep(time.Second); mine(old) != "0" || mine(next) != "123" {
			t.Errorf("they have %q and %q", mine(old), mine(next))
		}
		check(<-closed)
		if time.Sleep(time.Second); mine(next) != "0123" || next.Status().HandedOut != 0 || len(next.Status().Group.Members) != 1 {
			t.Errorf("the next one has %q, and is %+v", mine(next), next.Status())
		}
	})
}

func TestAnEnvelopeWithNoVerdictHoldsUpAHandoverOnlyForTheDrain(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		old := r.add(ctx, nil)
		r.send("kept", 3)
		kept := must(old.Next(ctx))
		next := r.add(ctx, ackAll)
		if time.Sleep(20 * time.Second); mine(next) != "2" || old.Status().WaitingFor != "handover" {
			t.Errorf("the next one has %q, and the old one is %+v", mine(next), old.Status())
		}
		if time.Sleep(6 * time.Second); next.Status().Acked != 1 || kept.Ack() == nil {
			t.Errorf("after the drain, the next one is %+v", next.Status())
		}
	})
}

func TestAHandoverIsCalledOffIfThePartitionComesBack(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		c := r.add(ctx, func(ctx context.Context, e *envelope.Envelope) error {
			if e.ID == "long" {
				time.Sleep(2 * time.Minute)
			}
			return errors.Join(ctx.Err(), e.Ack())
		})
		r.send("long", 3)
		time.Sleep(time.Second)
		c.Pause()
		time.Sleep(time.Minute) // a pause sets no limit
		c.Resume()
		check(r.add(ctx, ackAll).Close(ctx)) // a replica that comes and goes
		check(r.pub.Publish(ctx, keyOf(3, "other"), envelope.Message{}))
		if time.Sleep(2 * time.Second); c.Status().Acked != 1 || mine(c) != "0123" {
			t.Errorf("another key does not run: %+v", c.Status())
		}
		if time.Sleep(2 * time.Minute); c.Status().Acked != 2 || c.Status().HandedOut != 2 {
			t.Errorf("the long job was interrupted: %+v", c.Status())
		}
	})
}

func TestOnePartitionWhoseWindowIsFullOfOneKeyIsStalled(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		c := r.add(ctx, func(_ context.Context, e *envelope.Envelope) error {
			if e.ID == "fails" && e.Attempt == 1 {
				return e.RetryAfter(time.Minute, errDeclined)
			}
			return e.Ack()
		})
		r.send("fails", 2)
		for range 100 {
			r.send("next", 1, 2)
		}
		time.Sleep(3 * time.Second)
		if s := c.Status(); s.State != health.Stalled || s.Acked != 100 || !strings.HasPrefix(fmt.Sprint(s.Err), `partition "q-2": `) || s.WaitingFor != "key" {
			t.Errorf("the status is %+v", s)
		}
		if time.Sleep(time.Minute); c.Status().State != health.Subscribed || c.Status().Acked != 201 {
			t.Errorf("after the retry it is %+v", c.Status())
		}
	})
}

func TestMoreReplicasThanPartitionsStandBy(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first := r.add(ctx, ackAll)
		for range 3 {
			r.add(ctx, ackAll)
		}
		extra := r.add(ctx, ackAll)
		if s := extra.Status(); s.State != health.Standby || s.WaitingFor != "standby" || len(s.Group.Members) != 5 {
			t.Errorf("the fifth is %+v", s)
		}
		check(first.Close(ctx))
		if time.Sleep(time.Second); extra.Status().State != health.Subscribed || len(mine(extra)) != 1 {
			t.Errorf("it has not taken over: %+v", extra.Status())
		}
	})
}

// Replicas with different windows can reorder a key.
func TestADeployThatChangesWorkersKeepsTheWindow(t *testing.T) {
	withReplicas(t, func(t *testing.T, r *replicas) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for _, workers := range []int{1, 64} {
			c := must(consumer.New(ctx, r.dial(ctx), consumer.Config{Queue: "q", Partitions: 4, Workers: workers}))
			go func() { _ = c.Run(ctx, ackAll) }()
			if time.Sleep(time.Second); c.Status().Window != 96*len(mine(c)) || mine(c) == "" {
				t.Errorf("with %d workers it has %q, and a window of %d", workers, mine(c), c.Status().Window)
			}
		}
	})
}

func TestValidateNamesWhatPartitionsRuleOut(t *testing.T) {
	for want, change := range map[string]func(*consumer.Config){
		"Config.Partitions is -1":       func(c *consumer.Config) { c.Partitions = -1 },
		"use 1 to 1024":                 func(c *consumer.Config) { c.Partitions = 1025 },
		"the limit is 233":              func(c *consumer.Config) { c.Queue = strings.Repeat("q", 234) },
		"needs Manual mode":             func(c *consumer.Config) { c.Acking = acking.Auto },
		"Config.NoSingleActiveConsumer": func(c *consumer.Config) { c.NoSingleActiveConsumer = true },
		"cannot be Exclusive":           func(c *consumer.Config) { c.QueueOptions.AutoDelete = true },
		"remove Bindings":               func(c *consumer.Config) { c.QueueOptions.Bindings = []broker.Binding{{Exchange: "x"}} },
		"cannot be adaptive":            func(c *consumer.Config) { c.Prefetch = prefetch.Adaptive(1, 9) },
	} {
		cfg := consumer.Config{Queue: "q", Partitions: 1024, UnorderedRetries: true}
		check(cfg.Validate())
		if change(&cfg); !strings.Contains(fmt.Sprint(cfg.Validate()), want) {
			t.Errorf("%v does not say %q", cfg.Validate(), want)
		}
	}
}
