package dlx_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

func ExampleLetter_MarshalJSON() {
	line, err := json.Marshal(dlx.Letter{
		Message: envelope.Message{ID: "order-42", Body: []byte{0xff}},
		Queue:   "payments", Reason: dlx.Expired,
	})
	check(err)
	fmt.Println(string(line))
	// Output: {"version":1,"queue":"payments","reason":"expired","id":"order-42","body":{"base64":"/w=="}}
}

func ExampleLetter_UnmarshalJSON() {
	var l dlx.Letter
	check(json.Unmarshal([]byte(`{"version":1,"error":"card declined","headers":{"shard":{"int32":7}}}`), &l))
	fmt.Printf("%s, %T\n", l.Error, l.Headers["shard"])
	// Output: card declined, int32
}

func TestExportsOfVersion1StayReadable(t *testing.T) {
	want := []dlx.Letter{{
		Message: envelope.Message{
			ID: "order-42", ContentType: "application/json", Timestamp: time.Unix(1741064400, 0), Priority: 3, Body: []byte(`{"order":42}`),
			Headers: map[string]any{"raw": []byte{0, 0xff}, "shard": int32(7), "tags": []any{"a", int64(1)}},
		},
		Queue: "payments", Exchange: "orders", RoutingKey: "order.paid", OriginalUserID: "shop",
		Reason: dlx.Failed, Attempts: 5, Error: "card declined", FailedAt: time.Date(2025, 3, 4, 5, 6, 7, 8e6, time.UTC),
	}, {
		Message: envelope.Message{Body: []byte{0, 0xff, 0xfe}},
		Queue:   "events@billing", Stream: "events-2", Reason: dlx.Failed, Attempts: 1, Error: "\xff", FailedAt: time.Unix(3e11, 0),
	}, {
		Message: envelope.Message{Body: []byte{}}, Reason: dlx.Unknown,
	}}
	fixture, err := os.ReadFile("testdata/export-v1.jsonl")
	check(err)
	var got dlx.Letter // shared, since a line must leave nothing of the one before
	for i, line := range bytes.Split(bytes.TrimSpace(fixture), []byte("\n")) {
		if err := json.Unmarshal(line, &got); err != nil || !reflect.DeepEqual(got, want[i]) {
			t.Errorf("line %d was read as %+v: %v", i+1, got, err)
		}
		if again, err := json.Marshal(want[i]); err != nil || !bytes.Equal(again, bytes.TrimSpace(line)) {
			t.Errorf("line %d was written as %s: %v", i+1, again, err)
		}
	}
}

func TestOtherJSONIsNoLetter(t *testing.T) {
	for line, want := range map[string]string{
		`{"id":"a"}`: `no "version"`, `null`: `no "version"`, `[1]`: "not an export line",
		`{"version":2}`: "upgrade", `{"version":1,"body":7}`: "not an export line",
	} {
		if err := json.Unmarshal([]byte(line), new(dlx.Letter)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}
