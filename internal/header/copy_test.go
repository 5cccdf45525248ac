package header_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
)

const roomyFrame = 131072

func TestCopyWritesTheStoredFormat(t *testing.T) {
	d, h := fresh(), storedHistory()
	h.FailedAt = h.FailedAt.In(time.FixedZone("east", 3600))
	got, whole := header.Copy(d, h, roomyFrame)
	wantEqual(t, "whole", whole, true)
	wantEqual(t, "the copy", got, amqp.Publishing{
		Body: []byte("body"), MessageId: "id", ContentType: "text/plain", ContentEncoding: "gzip",
		CorrelationId: "corr", ReplyTo: "replies", Type: "order", AppId: "till",
		Timestamp: time.Unix(1700000000, 0), Priority: 3, DeliveryMode: amqp.Persistent,
		Headers: storedHeaders(),
	})
	wantEqual(t, "the delivery afterwards", d, fresh())
}

func TestALaterCopyKeepsOnlyTheFirstOriginals(t *testing.T) {
	h, want := storedHistory(), storedHeaders()
	h.Attempts, h.Error = 3, "again"
	want["ackq-attempt"], want["ackq-error"] = int64(3), "again"
	got, _ := header.Copy(retried(), h, roomyFrame)
	wantEqual(t, "the headers", got.Headers, want)
}

func TestCopyDropsAnotherQueuesHistory(t *testing.T) {
	got, _ := header.Copy(&amqp.Delivery{Headers: storedHeaders()}, header.History{Queue: "audit", RoutingKey: "audit"}, roomyFrame)
	wantEqual(t, "the headers", got.Headers, amqp.Table{
		"tenant": "acme", "ackq-queue": "audit", "ackq-attempt": int64(0), "ackq-exchange": "", "ackq-routing-key": "audit",
	})
}

func TestCopyRenamesTheBrokersHeaders(t *testing.T) {
	for _, key := range []string{
		"CC", "BCC", "x-death", "x-first-death-queue", "x-last-death-reason", "x-delivery-count", "x-acquired-count", "x-stream-offset",
	} {
		got, _ := header.Copy(&amqp.Delivery{Headers: amqp.Table{key: "v", "x-mine": "v"}}, storedHistory(), roomyFrame)
		if h := got.Headers; h[key] != nil || h["ackq-original-"+strings.ToLower(key)] != "v" || h["x-mine"] != "v" {
			t.Errorf("%s: the headers are %v", key, h)
		}
	}
}

func TestCopyBoundsTheOriginals(t *testing.T) {
	d := &amqp.Delivery{Headers: amqp.Table{
		"CC": []any{strings.Repeat("k", 1024)},
		"x-first-death-" + strings.Repeat("a", 240): "its new name would pass 255 bytes",
	}}
	for i := range 40 {
		d.Headers[fmt.Sprint("x-last-death-", i)] = "v"
	}
	got, _ := header.Copy(d, storedHistory(), roomyFrame)
	kept := 0
	for key := range got.Headers {
		if strings.HasPrefix(key, "ackq-original-x-last-death-") {
			kept++
		} else if strings.HasPrefix(key, "ackq-original-") {
			t.Errorf("it kept %s", key)
		}
	}
	if kept == 0 || kept > 16 {
		t.Errorf("it kept %d values, want 1 to 16", kept)
	}
}

func TestCopyTrimsTheError(t *testing.T) {
	for name, tc := range map[string]struct{ text, want string }{
		"at the limit":  {strings.Repeat("e", 2048), strings.Repeat("e", 2048)},
		"a megabyte":    {strings.Repeat("e", 1<<20), strings.Repeat("e", 2045) + "..."},
		"within a rune": {strings.Repeat("€", 1000), strings.Repeat("€", 681) + "..."},
		"not UTF-8":     {"a\xffb", "a\uFFFDb"},
	} {
		h := storedHistory()
		h.Error = tc.text
		got, _ := header.Copy(fresh(), h, roomyFrame)
		wantEqual(t, name, got.Headers["ackq-error"], any(tc.want))
	}
}

// A frame that is a byte too large closes the connection, so try every limit.
func TestACopyFitsItsLimit(t *testing.T) {
	h := storedHistory()
	h.Error = strings.Repeat("é", 2000)
	for name, d := range map[string]*amqp.Delivery{"bare": {}, "fresh": fresh(), "retried": retried()} {
		least, _ := header.Copy(d, h, 0)
		wholes := 0
		for limit := field.FrameSize(&least); limit < 3000; limit++ {
			p, whole := header.Copy(d, h, limit)
			if size := field.FrameSize(&p); size > limit {
				t.Fatalf("%s: %d bytes in a limit of %d", name, size, limit)
			}
			if p.Headers["tenant"] != d.Headers["tenant"] {
				t.Fatalf("%s: a limit of %d cut the sender's header", name, limit)
			}
			back := header.Read(&amqp.Delivery{Headers: p.Headers}, h.Queue)
			if readable := back.Attempts == h.Attempts && back.Exchange == h.Exchange && back.RoutingKey == h.RoutingKey; whole != readable {
				t.Fatalf("%s: with a limit of %d, whole is %v and the history is %+v", name, limit, whole, back)
			}
			if whole {
				wholes++
			}
		}
		if wholes < 2700 {
			t.Errorf("%s: only %d limits gave a whole copy", name, wholes)
		}
	}
}

func TestCopyAddsNothingToAFullTable(t *testing.T) {
	d := &amqp.Delivery{Headers: amqp.Table{}}
	for i := range field.MaxEntries - 2 {
		d.Headers[fmt.Sprint(i)] = nil
	}
	if got, whole := header.Copy(d, storedHistory(), roomyFrame); whole || len(got.Headers) != len(d.Headers) {
		t.Errorf("%d headers became %d, and whole is %v", len(d.Headers), len(got.Headers), whole)
	}
}
