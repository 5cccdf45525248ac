package integration_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	connhandle "github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
)

// topoExisting is a queue that another program has declared.
type topoExisting struct {
	args                  amqp.Table
	transient, autoDelete bool
}

// declare gives the queue a name of exactly size bytes, which decides where the
// broker's replies are cut short.
func (e topoExisting) declare(t *testing.T, size int) string {
	t.Helper()
	queue := fmt.Sprintf("t-%012x", rand.Int64N(1<<48))
	queue += strings.Repeat("x", size-len(queue))
	ch := mq.Channel(t)
	t.Cleanup(func() {
		mq.Delete(t, queue)
		mq.Delete(t, queue+".dlq")
		_ = ch.ExchangeDelete(queue+".dlx", false, false)
	})
	if e.transient && mq.AtLeast(t, 4, 3) {
		t.Skip("the broker has no transient queues")
	}
	_, err := ch.QueueDeclare(queue, !e.transient, e.autoDelete, false, false, e.args)
	dialMust(t, err)
	return queue
}

func topoFind(t *testing.T, conn *broker.Conn, queue string) topology.Found {
	t.Helper()
	q, err := topology.NewQueue(queue, topology.Options[broker.QueueType, broker.Binding]{})
	dialMust(t, err)
	c := connhandle.Link(conn)
	found, err := link.Do(dialCtx(t, rig.Timeout), c.Consume, func(s *link.Session) (topology.Found, error) {
		return (&topology.Declarer{Log: c.Log}).Queue(s, &q)
	})
	dialMust(t, err)
	return found
}

const (
	topoShort = 16
	topoLong  = topology.MaxQueueName
)

func topoQuorum(args amqp.Table) topoExisting {
	all := amqp.Table{"x-queue-type": "quorum"}
	maps.Copy(all, args)
	return topoExisting{args: all}
}

func TestExistingQueueIsFoundOut(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		topoExisting
		says       string
		unreadable bool // when its name is long
	}{
		"plain classic": {says: "x-queue-type"},
		"plain quorum":  {topoExisting: topoQuorum(nil), says: "x-delivery-limit is none"},
		"transient":     {topoExisting: topoExisting{transient: true}, says: "durable is false"},
		"auto-delete":   {topoExisting: topoExisting{autoDelete: true}, says: "auto_delete is true"},
		"single active": {topoExisting: topoQuorum(amqp.Table{"x-single-active-consumer": true}), says: "x-single-active-consumer is true"},
		"drop-head":     {topoExisting: topoExisting{args: amqp.Table{"x-overflow": "drop-head"}}, says: "x-overflow"},
		"another DLX": {
			topoQuorum(amqp.Table{"x-dead-letter-exchange": "it's", "x-dead-letter-routing-key": "42"}), "x-dead-letter-exchange", true,
		},
		"limits": {
			topoExisting{args: amqp.Table{"x-message-ttl": int64(600000), "x-max-length": int64(9), "x-max-priority": int64(3)}}, "x-message-ttl", true,
		},
	} {
		for _, size := range []int{topoShort, topoLong} {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				t.Parallel()
				queue := c.declare(t, size)
				ids := mq.Fill(t, queue, 1)
				conn, logs := dialConn(t, broker.Dialer{}, mq.URL(t))
				for range 2 {
					dialMust(t, conn.DeclareQueue(dialCtx(t, rig.Timeout), queue, broker.QueueOptions{}))
				}
				pubNew(t, conn, publisher.Config{}) // its socket declares too
				verified := size == topoShort || !c.unreadable
				n, most := logs.Warnings(), 1+logs.Count("has not answered") // a declaration that is begun again can warn again
				if n < 1 || n > most || logs.Count("risk=") != n || verified && logs.Count(c.says) != n {
					t.Errorf("want one warning, with %q", c.says)
				}

				want := amqp.Table{"x-queue-type": "classic"}
				maps.Copy(want, c.args)
				found := topoFind(t, conn, queue)
				if found.Verified != verified || verified && (!maps.Equal(found.Args, want) || found.Durable == c.transient || found.AutoDelete != c.autoDelete) {
					t.Errorf("found %+v, want %v, verified: %t", found, want, verified)
				}
				pubWantIDs(t, queue, ids...)
			})
		}
	}
}

func TestExistingQueueMustMatchWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	foreign := topoQuorum(amqp.Table{"x-dead-letter-exchange": "theirs", "x-max-length": int64(5)})
	for name, c := range map[string]struct {
		topoExisting
		opts broker.QueueOptions
		says string
	}{
		"quorum":             {opts: broker.QueueOptions{Type: broker.Quorum}, says: "x-queue-type"},
		"classic":            {topoQuorum(nil), broker.QueueOptions{Type: broker.Classic}, "x-queue-type"},
		"single active":      {opts: broker.QueueOptions{SingleActiveConsumer: true}, says: "x-single-active-consumer"},
		"behind another DLX": {foreign, broker.QueueOptions{SingleActiveConsumer: true}, "x-single-active-consumer"},
		"length":             {foreign, broker.QueueOptions{MaxLength: 6}, "x-max-length"},
		"TTL":                {opts: broker.QueueOptions{MessageTTL: time.Hour}, says: "x-message-ttl"},
		"priority":           {opts: broker.QueueOptions{Type: broker.Classic, MaxPriority: 2}, says: "x-max-priority"},
		"DLX":                {foreign, broker.QueueOptions{DeadLetterExchange: "mine"}, "x-dead-letter-exchange"},
		"auto-delete":        {opts: broker.QueueOptions{AutoDelete: true}, says: "auto_delete"},
		"exclusive":          {opts: broker.QueueOptions{Exclusive: true}, says: "RESOURCE_LOCKED"},
		"quorum's argument":  {opts: broker.QueueOptions{Args: map[string]any{"x-delivery-limit": 4}}, says: "x-delivery-limit"},
		"stream":             {topoExisting{args: amqp.Table{"x-queue-type": "stream"}}, broker.QueueOptions{}, "neither a quorum nor a classic"},
	} {
		for _, size := range []int{topoShort, topoLong} {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				t.Parallel()
				if name == "stream" {
					size = min(size, 150) // its directory's name is longer still
				}
				queue := c.declare(t, size)
				conn, _ := dialConn(t, broker.Dialer{}, mq.URL(t))
				dialWantErr(t, conn.DeclareQueue(dialCtx(t, rig.Timeout), queue, c.opts), c.says)
				if !mq.Exists(t, queue) {
					t.Error("the queue is gone")
				}
			})
		}
	}
}

func TestExistingQueueWithWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	queue := topoQuorum(amqp.Table{"x-single-active-consumer": true, "x-max-length": int32(5)}).declare(t, topoLong)
	conn, _ := dialConn(t, broker.Dialer{}, mq.URL(t))
	dialMust(t, conn.DeclareQueue(dialCtx(t, rig.Timeout), queue, broker.QueueOptions{Type: broker.Quorum, SingleActiveConsumer: true, MaxLength: 5}))
}
