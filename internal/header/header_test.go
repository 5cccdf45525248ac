package header_test

import (
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
)

var failedAt = time.Date(2024, 3, 9, 14, 5, 6, 789e6, time.UTC)

// fresh returns a first delivery with every property set.
func fresh() *amqp.Delivery {
	return &amqp.Delivery{
		Exchange: "shop", RoutingKey: "order.new", Body: []byte("body"), MessageId: "id",
		ContentType: "text/plain", ContentEncoding: "gzip", CorrelationId: "corr", ReplyTo: "replies",
		Type: "order", AppId: "till", UserId: "alice", Expiration: "1500",
		Timestamp: time.Unix(1700000000, 0), Priority: 3, DeliveryMode: amqp.Persistent,
		Headers: amqp.Table{"tenant": "acme", "CC": []any{"audit"}, "x-delivery-count": int64(2)},
	}
}

// storedHeaders are those of fresh after its second failure. Queues hold
// messages in this format, so the names, types and values must not change.
func storedHeaders() amqp.Table {
	return amqp.Table{
		"tenant":                         "acme",
		"ackq-queue":                     "orders",
		"ackq-attempt":                   int64(2),
		"ackq-exchange":                  "shop",
		"ackq-routing-key":               "order.new",
		"ackq-error":                     "boom",
		"ackq-failed-at":                 "2024-03-09T14:05:06.789Z",
		"ackq-original-cc":               []any{"audit"},
		"ackq-original-x-delivery-count": int64(2),
		"ackq-original-expiration":       "1500",
		"ackq-original-user-id":          "alice",
	}
}

func storedHistory() header.History {
	return header.History{Queue: "orders", Exchange: "shop", RoutingKey: "order.new", Attempts: 2, Error: "boom", FailedAt: failedAt}
}

// retried returns fresh as it comes back from a delay queue.
func retried() *amqp.Delivery {
	d := fresh()
	d.Exchange, d.RoutingKey, d.UserId, d.Expiration, d.Headers = "", "orders", "", "", storedHeaders()
	d.Headers["x-death"] = []any{amqp.Table{"queue": "orders.retry.2s", "reason": "expired"}}
	d.Headers["x-first-death-queue"], d.Headers["x-last-death-reason"] = "orders.retry.2s", "expired"
	return d
}

func opened(d *amqp.Delivery, queue string) (e envelope.Envelope) {
	header.FillEnvelope(&e, d, queue)
	return e
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestOpen(t *testing.T) {
	want := envelope.Envelope{
		Queue: "orders", Exchange: "shop", RoutingKey: "order.new", OriginalUserID: "alice", Attempt: 1,
		Message: envelope.Message{
			ID: "id", Body: []byte("body"), ContentType: "text/plain", ContentEncoding: "gzip",
			CorrelationID: "corr", ReplyTo: "replies", Type: "order", AppID: "till", UserID: "alice",
			Timestamp: time.Unix(1700000000, 0), Priority: 3, TTL: 1500 * time.Millisecond,
			Headers: map[string]any{"tenant": "acme"},
		},
	}
	wantEqual(t, "a first delivery", opened(fresh(), "orders"), want)

	want.Attempt, want.UserID = 3, ""
	wantEqual(t, "a retry", opened(retried(), "orders"), want)

	wantEqual(t, "a bare message", opened(&amqp.Delivery{Redelivered: true, Expiration: "soon"}, "orders"),
		envelope.Envelope{Queue: "orders", Attempt: 1, Redelivered: true, Message: envelope.Message{Transient: true}})
}

func TestAnotherQueuesHistoryDoesNotCount(t *testing.T) {
	d := retried()
	wantEqual(t, "the owner", header.Owner(d), "orders")
	wantEqual(t, "the history", header.Read(d, "audit"), header.History{Queue: "audit", RoutingKey: "orders"})
	if e := opened(d, "audit"); e.Attempt != 1 || e.TTL != 0 || e.OriginalUserID != "" || len(e.Headers) != 1 {
		t.Errorf("it shows in the Envelope: %+v", e)
	}
}

func TestAHandlerCannotChangeTheDeliverysHeaders(t *testing.T) {
	headers := func() amqp.Table { return amqp.Table{"a": amqp.Table{"b": []any{[]byte("c")}}} }
	d := &amqp.Delivery{Headers: headers()}
	e := opened(d, "orders")
	e.Headers["a"].(map[string]any)["b"].([]any)[0].([]byte)[0] = 'x'
	e.Headers["new"] = true
	wantEqual(t, "the delivery's headers", d.Headers, headers())
}

func TestReadToleratesAnyValue(t *testing.T) {
	asDelivered := func(h *header.History) { h.Exchange, h.RoutingKey = "", "orders" }
	for name, tc := range map[string]struct {
		key   string
		value any
		want  func(*header.History)
	}{
		"narrow attempt":   {"ackq-attempt", uint8(4), func(h *header.History) { h.Attempts = 4 }},
		"text attempt":     {"ackq-attempt", "4", func(h *header.History) { h.Attempts = 0 }},
		"nil attempt":      {"ackq-attempt", nil, func(h *header.History) { h.Attempts = 0 }},
		"negative attempt": {"ackq-attempt", int64(-4), func(h *header.History) { h.Attempts = 0 }},
		"huge attempt":     {"ackq-attempt", int64(math.MaxInt64), func(h *header.History) { h.Attempts = math.MaxInt32 - 1 }},
		"queue as bytes":   {"ackq-queue", []byte("orders"), func(*header.History) {}},
		"queue as number":  {"ackq-queue", int32(1), func(h *header.History) { *h = header.History{Queue: "orders", RoutingKey: "orders"} }},
		"no key":           {"ackq-routing-key", nil, asDelivered},
		"overlong key":     {"ackq-routing-key", strings.Repeat("k", 256), asDelivered},
		"error as table":   {"ackq-error", amqp.Table{}, func(h *header.History) { h.Error = "" }},
		"unreadable time":  {"ackq-failed-at", "noon", func(h *header.History) { h.FailedAt = time.Time{} }},
	} {
		d, want := retried(), storedHistory()
		d.Headers[tc.key] = tc.value
		tc.want(&want)
		wantEqual(t, name, header.Read(d, "orders"), want)
	}
}

func TestLastDeath(t *testing.T) {
	at := time.Unix(1700000100, 0)
	deaths := []any{
		amqp.Table{"queue": "orders", "reason": "rejected", "time": at, "exchange": "hop", "routing-keys": []any{"first", "cc"}},
		amqp.Table{"queue": "older", "reason": "expired"},
	}
	ours := storedHistory()
	ours.FailedAt = at
	for name, tc := range map[string]struct {
		d    *amqp.Delivery
		want header.History
	}{
		"the broker's record alone": {fresh(), header.History{Queue: "orders", Exchange: "hop", RoutingKey: "first", FailedAt: at}},
		"after retries":             {retried(), ours},
	} {
		tc.d.Headers["x-death"] = deaths
		got, ok := header.LastDeath(tc.d)
		if !ok || got.Reason != "rejected" {
			t.Errorf("%s: got %+v, %v", name, got, ok)
		}
		wantEqual(t, name, got.History, tc.want)
	}
	for _, v := range []any{nil, "text", []any{}, []any{"text"}, []any{amqp.Table{"queue": int32(1)}}} {
		if got, ok := header.LastDeath(&amqp.Delivery{Headers: amqp.Table{"x-death": v}}); ok {
			t.Errorf("x-death %#v reads as %+v", v, got)
		}
	}
}
