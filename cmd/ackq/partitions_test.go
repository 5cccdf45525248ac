package main

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/stream"
)

// newOrders adds the queue "orders", with 4 partitions.
func newOrders(t *testing.T) *scene {
	s := newScene(t)
	s.must(s.conn.DeclarePartitions(s.ctx, "orders", 4, broker.QueueOptions{}))
	return s
}

func ordersPartition(key string) string { return "orders-" + strconv.Itoa(stream.Partition(key, 4)) }

func TestPublishToPartitionsByKey(t *testing.T) {
	s := newOrders(t)
	for _, key := range []string{"alice", "0", "1", "2", "3", "3/4", "12345"} {
		for _, args := range [][]string{{"orders", "--partition-key", key}, {key, "--exchange=orders"}, {key, "--exchange=orders", "--partitions=4"}} {
			before := len(s.messages(ordersPartition(key)))
			s.start(input("a\nb\n"), append([]string{"publish"}, args...)...).exits(exitOK).prints("published 2 messages")
			if got := s.messages(ordersPartition(key))[before:]; len(got) != 2 || got[0].RoutingKey != key || string(got[0].Body) != "a" {
				t.Errorf("%q put in %s: %+v", args, ordersPartition(key), got)
			}
		}
	}
	s.ackq("publish", "orders").exits(exitUsage).says("partitioned queue; pass --partition-key")
	s.ackq("publish", "k", "--exchange=orders", "--partitions=5").exits(exitFailed).says("has 4 partitions, not 5; pass --partitions 4")
	s.ackq("publish", "k", "--exchange=ordres", "--partitions=4").exits(exitNotFound)
	s.ackq("publish", "orders", "--partitions=4", "--binding-keys=eu").exits(exitUsage)
	s.start(input("a\n"), "publish", "k", "--exchange=amq.direct").exits(exitNotFound)
}

func TestWorkAndDeadLettersWithPartitions(t *testing.T) {
	s := newOrders(t)
	s.ackq("work", "orders", "--", "true").exits(exitFailed).says("pass --partitions 4")
	s.ackq("work", "orders", "--no-declare", "--", "true").exits(exitFailed).says("pass --partitions 4")
	s.ackq("work", "orders", "--partitions=2000", "--", "true").exits(exitFailed).says("--partitions is 2000")
	s.ackq("tail", "orders").exits(exitFailed).says("is a partitioned queue")

	s.start(input("a\n"), "publish", "orders", "--partition-key=alice").exits(exitOK)
	w := s.ackq("work", "orders", "--partitions=4", "--", "sh", "-c", `echo "$ACKQ_QUEUE $ACKQ_ROUTING_KEY"; exit 65`)
	s.until("it is dead-lettered", func() bool { return len(s.messages("orders.dlq")) == 1 })
	w.signal()
	w.exits(exitOK).prints("orders alice")

	export := s.ackq("dlq", "export", "orders", "--routing-key=alice").exits(exitOK).prints(`"queue":"orders"`).stdout.String()
	s.start(input(export), "publish", "orders", "--from-export").exits(exitOK)
	s.ackq("dlq", "replay", "orders").exits(exitOK).prints("replayed 1")
	if got := s.messages(ordersPartition("alice")); len(got) != 2 || slices.ContainsFunc(got, func(m ackqtest.Message) bool { return m.RoutingKey != "alice" }) {
		t.Errorf("the partition holds %+v", got)
	}
}

func TestStatusByPartition(t *testing.T) {
	s := newOrders(t)
	s.must(s.conn.DeclareQueue(s.ctx, "orders-1.retry.1s", broker.QueueOptions{}))
	s.must(s.conn.DeclareQueue(s.ctx, "orders-2.suspects", broker.QueueOptions{}))
	for _, queue := range []string{"orders-1", "orders-1", "orders-1.retry.1s", "orders-2.suspects", "orders.dlq"} {
		s.send(queue, envelope.Message{})
	}
	s.must(s.conn.DeleteQueue(s.ctx, "orders-3", broker.DeleteQueueOptions{}))
	s.ackq("status", "orders").exits(exitOK).prints("ready 2+? orders (4 partitions, 0 members)", "retrying 1 orders-*.retry.*", "suspect 1 orders-*.suspects",
		"dead 1 orders.dlq", "orders-1 2 2 1 0 -", "orders-2 0 0 0 1 -", "orders-3 (does not exist) ? ?")
	s.ackq("status", "orders", "--json", "--skip-retries").exits(exitOK).prints(`"ready":2,"consumers":0,"retrying":null`, `"members":[]`,
		`{"number":1,"queue":"orders-1","owner":"","ready":2,"backlog":2,"consumers":0,"retrying":null,"suspects":0}`)

	s.must(s.conn.DeclareQueue(s.ctx, "orders", broker.QueueOptions{}))
	s.ackq("status", "orders").exits(exitOK).prints("ready 0 orders (0 consumers)")
	s.ackq("status", "orders", "--partitioned", "--skip-retries").exits(exitOK).prints("4 partitions")
	s.ackq("status", "q", "--partitioned").exits(exitNotFound)
}

func TestStatusShowsOwners(t *testing.T) {
	s := newScene(t)
	c, err := consumer.New(s.ctx, s.conn, consumer.Config{Queue: "orders", Partitions: 1})
	s.must(err)
	go func() { _ = c.Run(s.ctx, func(context.Context, *envelope.Envelope) error { return nil }) }()
	defer func() { s.must(c.Close(s.ctx)) }()
	s.until("it has the partition", func() bool { g := c.Status().Group; return g != nil && g.Partitions[0].Mine })
	s.until("status names it", func() bool {
		return strings.Contains(s.ackq("status", "orders").exits(exitOK).stdout.String(), c.Status().Group.Members[0])
	})
}

// Any client that may publish to the group can choose a member's name.
func TestAnOwnersNameStaysText(t *testing.T) {
	var printed bytes.Buffer
	status := &queues.Status{Members: []string{nasty}, Partitions: []queues.Partition{{Owner: nasty}}}
	for _, asJSON := range []bool{false, true} {
		r := &statusRun{app: &app{out: newOutput(t.Context(), &printed)}}
		if r.json = asJSON; r.print(status) != nil || r.out.Flush() != nil || strings.ContainsAny(printed.String(), "\x1b\u009b\u202e\r") {
			t.Errorf("it printed %q", printed.String())
		}
	}
}

func TestCheckAQueueWithPartitions(t *testing.T) {
	s := newScene(t)
	s.ackq("check", "q", "--partitions=2", s.management(policyOn("^q-1$", `{"expires":5}`))).exits(exitDanger).prints(`"q-1"`)
}
