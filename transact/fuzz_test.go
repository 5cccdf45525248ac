package transact

import (
	"errors"
	"os"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/publisher"
)

// FuzzRow checks that a row of the outbox is either set aside as invalid, or is stored again as the same message.
func FuzzRow(f *testing.F) {
	stored, err := os.ReadFile("../internal/record/testdata/v1.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(stored))
	partitioned, err := Outgoing{Exchange: "orders", RoutingKey: "k", Partitions: 4}.encode()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(partitioned.message)
	f.Add(`{"exchange":"x","headers":{"ackq-partitions":1025}}`)
	f.Add(`{"ttl_ms":9223372036854775807}`)
	f.Add("{\"routing_key\":\"\xff\"}")
	f.Add("null")
	f.Fuzz(func(t *testing.T, message string) {
		out, err := columns{message: message, body: []byte("body")}.decode()
		if err == nil && (!utf8.ValidString(message) || message == "null") || out.Partitions < 0 || out.Partitions > partition.Max {
			t.Fatalf("it is read as %+v", out)
		}
		var c columns
		if err == nil {
			c, err = out.encode()
		}
		if err != nil {
			if !errors.Is(err, publisher.ErrInvalid) {
				t.Errorf("the relay would try it again, after: %v", err)
			}
			return
		}
		again, err := c.decode()
		for _, o := range []*Outgoing{&out, &again} {
			if o.Key, o.Timestamp = "", o.Timestamp.UTC(); len(o.Headers) == 0 { // the key has a column of its own
				o.Headers = nil
			}
		}
		if err != nil || !reflect.DeepEqual(again, out) {
			t.Errorf("%#v came back as %#v: %v", out, again, err)
		}
	})
}
