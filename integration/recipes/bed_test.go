package recipes_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/transact"
)

const (
	workers = 4
	price   = 1250
)

// An outbox is the Store of either package.
type outbox interface {
	Relay(context.Context, *broker.Conn, transact.RelayConfig) error
	Backlog(context.Context) (transact.Backlog, error)
}

// A bed is an empty database and two queues, for one test.
type bed struct {
	*testing.T
	dsn                      string
	sql                      *sql.DB // apart from the recipe's pool, so it sees only what is committed
	conn                     *broker.Conn
	logs                     *rig.Logs
	orderQueue, invoiceQueue string
	outbox                   outbox
}

func newBed(t *testing.T, kind rig.DatabaseKind) *bed {
	t.Helper()
	b := &bed{T: t, dsn: rig.SharedDatabase(t, kind).Empty(t), logs: rig.NewLogs(t), orderQueue: mq.Queue(t), invoiceQueue: mq.Queue(t)}
	driver := "mysql"
	if kind == rig.PostgreSQL {
		driver = "pgx"
	}
	var err error
	b.sql, err = sql.Open(driver, b.dsn)
	must(t, err)
	t.Cleanup(func() { _ = b.sql.Close() })
	b.conn, err = broker.Dialer{Logger: b.logs.Logger()}.Dial(t.Context(), mq.URL(t))
	must(t, err)
	t.Cleanup(func() { b.conn.Close() })
	mq.Declare(t, b.invoiceQueue, "classic", nil) // a quorum queue's count can lag
	return b
}

// background runs f until the test ends.
func (b *bed) background(what string, f func(context.Context) error) {
	done := make(chan error, 1)
	go func() { done <- f(b.Context()) }()
	b.Cleanup(func() {
		if err := <-done; err != nil {
			b.Errorf("%s: %v", what, err)
		}
	})
}

func (b *bed) relay(o outbox) {
	b.outbox = o
	b.background("relay", func(ctx context.Context) error { return o.Relay(ctx, b.conn, transact.RelayConfig{}) })
}

// consume runs h on the orders, with no retries. It returns a function that waits until n runs have ended.
func (b *bed) consume(h envelope.Handler) (waitForRuns func(n int)) {
	b.Helper()
	c, err := consumer.New(b.Context(), b.conn, consumer.Config{Queue: b.orderQueue, Workers: workers, Retry: retry.Policy{MaxAttempts: 1}})
	must(b.T, err)
	var runs atomic.Int64
	b.background("consumer", func(ctx context.Context) error {
		return c.Run(ctx, func(ctx context.Context, e *envelope.Envelope) error {
			defer runs.Add(1)
			return h(ctx, e)
		})
	})
	return func(n int) {
		b.Helper()
		rig.Eventually(b, fmt.Sprint(n, " runs have ended"), func() bool { return runs.Load() >= int64(n) })
	}
}

// publish sends an order for each ID, which is also the message's ID.
func (b *bed) publish(ids ...string) {
	b.Helper()
	var messages []amqp.Publishing
	for _, id := range ids {
		messages = append(messages, amqp.Publishing{MessageId: id, Body: fmt.Appendf(nil, `{"ID": %q, "Cents": %d}`, id, price)})
	}
	mq.Publish(b, "", b.orderQueue, messages...)
}

func (b *bed) deadLetter() (id string) {
	b.Helper()
	return mq.Take(b, b.orderQueue+".dlq", 1)[0].MessageId
}

func (b *bed) wantRows(table, column string, want ...string) {
	b.Helper()
	rows, err := b.sql.QueryContext(b.Context(), fmt.Sprintf("SELECT %s FROM %s WHERE cents = %d ORDER BY 1", column, table, price))
	must(b.T, err)
	defer func() { _ = rows.Close() }()
	var got []string
	for rows.Next() {
		var value string
		must(b.T, rows.Scan(&value))
		got = append(got, value)
	}
	must(b.T, rows.Err())
	if !slices.Equal(got, want) {
		b.Fatalf("%s has rows for %q, want %q", table, got, want)
	}
}

// wantSent empties the queue of invoices once the relay has sent everything.
func (b *bed) wantSent(orders ...string) {
	b.Helper()
	rig.Eventually(b, "the outbox is empty", func() bool {
		backlog, err := b.outbox.Backlog(b.Context())
		must(b.T, err)
		return backlog.Messages == 0
	})
	var got []string
	if n := mq.Ready(b, b.invoiceQueue); n > 0 {
		for _, d := range mq.Take(b, b.invoiceQueue, n) {
			var invoice struct {
				ID, Cents int64
				OrderID   string
			}
			must(b.T, json.Unmarshal(d.Body, &invoice))
			if invoice.ID == 0 || invoice.Cents != price {
				b.Errorf("sent %s, want the row's ID and %d cents", d.Body, price)
			}
			got = append(got, invoice.OrderID)
		}
	}
	if slices.Sort(got); !slices.Equal(got, orders) {
		b.Fatalf("sent invoices for %q, want %q", got, orders)
	}
}

// wantBilled checks that these orders, and no others, have one row and one message each.
func (b *bed) wantBilled(orders ...string) {
	b.Helper()
	b.wantRows("invoices", "order_id", orders...)
	b.wantSent(orders...)
}
