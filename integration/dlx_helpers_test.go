package integration_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/topology"
)

var dlxFailedAt = time.Date(2025, 3, 4, 5, 6, 7, 8e6, time.UTC)

// A dlxScene is a classic work queue and its dead-letter queue, which dead
// reaches through a proxy.
type dlxScene struct {
	t          *testing.T
	ctx        context.Context
	queue, dlq string
	proxy      *proxy.Proxy
	conn       *broker.Conn
	dead       *dlx.Queue
}

// dlxSetup makes t parallel. kind is the type of the dead-letter queue.
func dlxSetup(t *testing.T, kind string) *dlxScene {
	t.Helper()
	t.Parallel()
	s := &dlxScene{t: t, queue: mq.Queue(t)}
	s.dlq = s.queue + ".dlq"
	mq.Declare(t, s.queue, "classic", nil)
	if kind == "quorum" {
		mq.Declare(t, s.dlq, kind, topology.QuorumArgs(false))
	} else {
		mq.Declare(t, s.dlq, kind, nil)
	}
	ctx, cancel := context.WithTimeout(context.Background(), rig.Timeout)
	t.Cleanup(cancel)
	p, url := mq.Proxy(t)
	conn, err := broker.Dialer{Logger: rig.NewLogs(t).Logger()}.Dial(ctx, url)
	s.must(err)
	t.Cleanup(func() { _ = conn.Close() })
	s.ctx, s.proxy, s.conn = ctx, p, conn
	s.dead = s.open(dlx.Config{Queue: s.queue})
	return s
}

func (s *dlxScene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *dlxScene) open(cfg dlx.Config) *dlx.Queue {
	s.t.Helper()
	dead, err := dlx.New(s.ctx, s.conn, cfg)
	s.must(err)
	return dead
}

// park adds n letters, numbered from 0, and returns their IDs.
func (s *dlxScene) park(n int) []string {
	s.t.Helper()
	ids, letters := make([]string, n), make([]amqp.Publishing, n)
	for i := range n {
		ids[i] = strconv.Itoa(i)
		letters[i] = dlxLetter(s.queue, ids[i], []byte(ids[i]))
	}
	mq.Publish(s.t, "", s.dlq, letters...)
	return ids
}

func (s *dlxScene) browse(f dlx.Filter) (letters []*dlx.Letter) {
	s.t.Helper()
	for l, err := range s.dead.Browse(s.ctx, f) {
		s.must(err)
		letters = append(letters, l)
	}
	return letters
}

// wantLetters checks the IDs that f selects, and their order.
func (s *dlxScene) wantLetters(f dlx.Filter, want []string) {
	s.t.Helper()
	var got []string
	for _, l := range s.browse(f) {
		got = append(got, l.ID)
	}
	s.wantIDs(got, want)
}

// wantMessages empties a queue and checks its IDs, and their order.
func (s *dlxScene) wantMessages(queue string, want []string) {
	s.t.Helper()
	s.wantReady(queue, len(want))
	s.wantIDs(s.takeIDs(queue, len(want)), want)
}

func (s *dlxScene) takeIDs(queue string, n int) (ids []string) {
	s.t.Helper()
	if n > 0 {
		for _, d := range mq.Take(s.t, queue, n) {
			ids = append(ids, d.MessageId)
		}
	}
	return ids
}

func (s *dlxScene) wantIDs(got, want []string) {
	s.t.Helper()
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got %d IDs, want %d; from position %d got %q, want %q",
			len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
	}
}

// wantReady does not wait: the letters must be back when an operation returns.
func (s *dlxScene) wantReady(queue string, want int) {
	s.t.Helper()
	if got := mq.Ready(s.t, queue); got != want {
		s.t.Fatalf("%s has %d messages, want %d", queue, got, want)
	}
}

func (s *dlxScene) awaitReady(queue string, want int) {
	s.t.Helper()
	rig.Eventually(s.t, queue+" has "+strconv.Itoa(want)+" messages", func() bool { return mq.Ready(s.t, queue) == want })
}

// wantN runs an operation that must succeed and return want.
func (s *dlxScene) wantN(op func(context.Context, dlx.Filter) (int, error), f dlx.Filter, want int) {
	s.t.Helper()
	if n, err := op(s.ctx, f); n != want || err != nil {
		s.t.Fatalf("got %d, %v; want %d, nil", n, err, want)
	}
}

// dlxLetter returns what a consumer of queue would park.
func dlxLetter(queue, id string, body []byte) amqp.Publishing {
	return dlxCopy(queue, amqp.Delivery{MessageId: id, Body: body, DeliveryMode: amqp.Persistent})
}

func dlxCopy(queue string, d amqp.Delivery) amqp.Publishing {
	p, _ := header.Copy(&d, header.History{
		Queue: queue, Exchange: "shop", RoutingKey: "order.paid", Attempts: 5, Error: "card declined", FailedAt: dlxFailedAt,
	}, 131072-header.QueueRoom)
	return p
}

// dlxWhere selects the letters of park by their number.
func dlxWhere(match func(i int) bool) dlx.Filter {
	return dlx.Filter{Match: func(l *dlx.Letter) bool {
		i, _ := strconv.Atoi(l.ID)
		return match(i)
	}}
}

func dlxSplit(ids []string, match func(i int) bool) (selected, rest []string) {
	for i, id := range ids {
		if match(i) {
			selected = append(selected, id)
		} else {
			rest = append(rest, id)
		}
	}
	return selected, rest
}
