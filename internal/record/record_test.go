package record

import (
	"encoding/json"
	"math"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

var everything = envelope.Message{
	ID: "id\x00\xff", Body: []byte{0, 0xfe, '\n'}, ContentType: "a/b", ContentEncoding: "gzip", CorrelationID: "c", ReplyTo: "r", Type: "t",
	AppID: "é", UserID: "u", Timestamp: time.Unix(1700000000, 0), Priority: 7, TTL: 1500 * time.Millisecond, Transient: true,
	Headers: map[string]any{
		"string": "<é>", "raw": "\xc3", "\xff": true, "base64:x": nil, "int64": int64(-5), "huge": int64(math.MinInt64),
		"widths": []any{int8(-1), uint8(255), int16(-2), uint16(2), int32(-3), uint32(math.MaxUint32), float32(0.1), 2.0},
		"bytes":  []byte{}, "decimal": amqp.Decimal{Scale: 2, Value: 199}, "time": time.Unix(1, 0), "millis": time.Unix(1700000000000, 0),
		"nested": map[string]any{"table": map[string]any{"bytes": []byte("b")}, "empty": []any{}},
	},
}

func TestTheStoredFormatReadsAndIsWrittenAsItWas(t *testing.T) {
	written, err := json.Marshal(New("x", "k", &everything))
	if err != nil {
		t.Fatal(err)
	}
	stored, err := os.ReadFile("testdata/v1.json")
	if err != nil || strings.TrimSpace(string(stored)) != string(written) {
		t.Fatalf("%v; it now writes\n%s", err, written)
	}
	var r Record
	if err := json.Unmarshal(stored, &r); err != nil || !reflect.DeepEqual(r.Message(), everything) || r.Exchange != "x" || r.RoutingKey != "k" {
		t.Errorf("read %#v, %v", r, err)
	}
}

func TestBadRecordsAreErrors(t *testing.T) {
	for text, want := range map[string]string{
		`{"body": {"a": 1}}`:                          "neither a string",
		`{"headers": {"h": {"a": 1}}}`:                `header "h": {"a": 1} names no type`,
		`{"headers": {"h": {"int8": 1, "int16": 1}}}`: "names no type",
		`{"headers": {"h": {"int8": 300}}}`:           "300",
		`{"timestamp": "yesterday"}`:                  "yesterday",
		`{"headers": {"h": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}}`: "nested more than",
	} {
		if err := json.Unmarshal([]byte(text), new(Record)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gave %v, want %q", text, err, want)
		}
	}
}
