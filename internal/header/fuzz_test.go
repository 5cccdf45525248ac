package header

import (
	"encoding/json"
	"math"
	"reflect"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/record"
)

// FuzzHeaders takes headers in the form of a record, which can name every type. What is
// read from them must be in range, and a copy must fit its frame and carry the same history.
func FuzzHeaders(f *testing.F) {
	first := &amqp.Delivery{Expiration: "5", UserId: "u", Headers: amqp.Table{"own": int8(1), "CC": []any{"a"}, keyPartitionKey: "k"}}
	retry, _ := Copy(first, History{"q", "x", "k", 3, "failed", time.Unix(1e9, 0), "s", 7}, 4096)
	WriteDue(retry.Headers, time.Minute)
	Crashes{"id", RunningAlone, 2, 1, 100}.Write(retry.Headers)
	var scheduled amqp.Publishing
	if err := Schedule(&scheduled, "x", "k", time.Hour, 1<<17); err != nil {
		f.Fatal(err)
	}
	death := func(key string) amqp.Table {
		return amqp.Table{keyDeath: []any{amqp.Table{"queue": "q", "reason": "maxlen", "exchange": key, "routing-keys": []any{key}, "time": time.Unix(1, 0)}}}
	}
	for _, headers := range []amqp.Table{
		retry.Headers, scheduled.Headers, death("k"), death(string(make([]byte, 256))),
		{keyQueue: []byte("q"), keyAttempt: int64(math.MaxInt64), keyDelay: int64(math.MaxInt64), keyDue: "9999-01-01T00:00:00Z", keyCrashes: int8(-1)},
		{keyDeliveryCount: int64(math.MaxInt64)}, {keyDeliveryCount: int8(-1), keyAcquiredCount: int8(-1)},
	} {
		text, _ := json.Marshal(record.Table(headers))
		f.Add(text, "60000", uint16(4096))
		f.Add(text, "99999999999999999999", uint16(150))
	}
	f.Fuzz(func(t *testing.T, text []byte, expiration string, limit uint16) {
		var table record.Table
		if json.Unmarshal(text, &table) != nil {
			return
		}
		headers, err := field.Encode("Headers", table, 1<<17)
		if err != nil {
			return
		}
		d := &amqp.Delivery{Headers: headers, Exchange: "x", RoutingKey: "k", Expiration: expiration, Redelivered: true}
		checkRanges(t, d)
		checkCopy(t, d, Read(d, "q"), int(limit))
		if death, ok := LastDeath(d); ok {
			checkCopy(t, d, death.History, int(limit))
		}
	})
}

func checkRanges(t *testing.T, d *amqp.Delivery) {
	var e envelope.Envelope
	FillEnvelope(&e, d, "q")
	if e.Attempt < 1 || e.Attempt > math.MaxInt32 || e.TTL < 0 {
		t.Errorf("the attempt is %d, and the TTL %v", e.Attempt, e.TTL)
	}
	for name := range d.Headers {
		if _, shown := e.Headers[name]; shown != isSenderHeader(name) {
			t.Errorf("header %q is shown: %v", name, shown)
		}
	}
	if left := RemainingDelay(d, "q"); left < 0 || left > Delay(d) {
		t.Errorf("%v is left of %v", left, Delay(d))
	}
	c := ReadCrashes(d)
	for _, n := range []int64{c.Total, c.Alone, c.TimeoutScore, DeliveryCount(d)} {
		if n < 0 || n > math.MaxInt32 { // they are added up
			t.Errorf("a count is %d", n)
		}
	}
	written := &amqp.Delivery{Headers: amqp.Table{}}
	if c.Write(written.Headers); ReadCrashes(written) != c {
		t.Errorf("%+v came back as %+v", c, ReadCrashes(written))
	}
	if queue, full := LeftEarly(d); (queue != "" || full) && d.Headers[keyDeath] == nil {
		t.Errorf("it left %q, with no record of that", queue)
	}
}

func checkCopy(t *testing.T, d *amqp.Delivery, h History, limit int) {
	if len(h.Exchange) > field.MaxName || len(h.RoutingKey) > field.MaxName {
		t.Fatalf("the origin in %+v does not fit a short string", h)
	}
	bare, _ := Copy(d, h, 0)
	p, complete := Copy(d, h, limit)
	if size := field.FrameSize(&p); size > max(limit, field.FrameSize(&bare)) {
		t.Errorf("the copy has %d bytes, for a limit of %d", size, limit)
	}
	for name, v := range d.Headers {
		if isSenderHeader(name) && !reflect.DeepEqual(p.Headers[name], v) {
			t.Errorf("header %q is %v in the copy, and was %v", name, p.Headers[name], v)
		}
	}
	got := Read(&amqp.Delivery{Headers: p.Headers}, h.Queue)
	if complete && (got.Attempts != h.Attempts || got.Exchange != h.Exchange || got.RoutingKey != h.RoutingKey) ||
		!utf8.ValidString(got.Error) || len(got.Error) > maxError {
		t.Errorf("%+v came back as %+v", h, got)
	}
}
