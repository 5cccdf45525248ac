package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/record"
	"github.com/ackq/ackq/stream"
)

// The fixture is a broker as version 1 of the formats leaves it. Add another
// beside it for a later version; never change this one.
func TestWhatVersion1LeftOnTheBrokerOpens(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	text, err := os.ReadFile("testdata/broker-v1.json")
	b.must(err)
	var stored struct {
		Queues   map[string]record.Table
		Messages map[string]record.Record
	}
	b.must(json.Unmarshal(bytes.ReplaceAll(text, []byte("NAME"), []byte(b.queue)), &stored))
	for name, args := range stored.Queues {
		mq.Declare(t, name, "", amqp.Table(args))
	}
	for name, m := range stored.Messages {
		mq.Publish(t, "", name, amqp.Publishing{MessageId: string(m.ID), Headers: amqp.Table(m.Headers)})
	}

	var seen journal[string]
	b.cfg.Retry = every(100*time.Millisecond, 5)
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if seen.add(fmt.Sprint(e.Attempt, " ", e.Exchange, " ", e.RoutingKey, " ", e.OriginalUserID, " ", e.TTL, e.Headers)); e.Attempt == 3 {
			return errBoom
		}
		return e.Ack()
	})
	if got := fmt.Sprint(seen.wait(t, 2)); got != "[3 shop order.new alice 1.5s map[tenant:acme] 4 shop order.new alice 1.5s map[tenant:acme]]" {
		t.Errorf("the retry ran as %s", got)
	}
	b.must(w.stop(t))

	log := *b
	log.queue += "-log"
	t.Cleanup(func() { mq.Delete(t, log.queue) })
	c := newCreekOn(&log, stream.Options{MaxAge: time.Hour, MaxBytes: 1_000_000, SegmentBytes: 100_000})
	c.cfg.Group = "g"
	if e := c.take(c.reader(), 1)[0]; e.RoutingKey != "ann" || len(e.Headers) > 0 || e.Ack() != nil {
		t.Errorf("the stream gave %+v", e)
	}
	dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: log.queue + "@g"})
	b.must(err)
	n, err := dead.Count(b.ctx, dlx.Filter{Match: func(l *dlx.Letter) bool {
		return l.Stream == log.queue && l.Offset == 41 && l.Attempts == 5 && l.Error == "boom" && l.FailedAt.UnixMilli() == 1709993106789
	}})
	if b.must(err); n != 1 || b.logs.Count("other arguments") > 0 {
		t.Errorf("%d letters read as they were written, and the log is\n%s", n, b.logs)
	}
}
