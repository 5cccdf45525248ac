package transact

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/record"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact/internal/driver"
)

func TestARowForAPartition(t *testing.T) {
	for _, headers := range []map[string]any{nil, {"tenant": "a"}} {
		s := newStore(t)
		out := Outgoing{Exchange: "orders", RoutingKey: "3", Partitions: 12, Message: envelope.Message{ID: "a", Body: []byte("b"), Headers: headers}}
		enqueue(t, s, out)

		// This is all that a relay of the first release does with a row before it sends it.
		var text []byte
		var stored record.Record
		wantError(t, s.native().QueryRowContext(t.Context(), "SELECT message FROM ackq_outbox").Scan(&text), nil)
		wantError(t, json.Unmarshal(text, &stored), nil)
		old := Outgoing{Message: stored.Message(), Exchange: string(stored.Exchange), RoutingKey: string(stored.RoutingKey)}
		wantError(t, old.prepare(new(amqp.Publishing), defaultFrameMax), publisher.ErrInvalid)
		if want := `"routing_key":"3","headers":{"ackq-partitions":12`; !bytes.Contains(text, []byte(want)) {
			t.Errorf("the row is %s, want %s in it", text, want)
		}

		exec(t, s.native(), "UPDATE ackq_outbox SET attempts = 1")
		var got []Outgoing
		for m, err := range s.Undeliverable(t.Context()) {
			wantError(t, err, nil)
			got = append(got, m.Outgoing)
		}
		if out.Key = "3"; !reflect.DeepEqual(got, []Outgoing{out}) {
			t.Errorf("it shows %+v, want %+v", got, out)
		}
	}
}

func TestEnqueueRefusesPartitionsThatCannotBe(t *testing.T) {
	s := newStore(t)
	for _, out := range []Outgoing{
		{RoutingKey: "orders", Partitions: 2}, {Exchange: "orders", Partitions: -1}, {Exchange: "orders", Partitions: 1025},
		{Exchange: "orders", Partitions: 2, Message: envelope.Message{Headers: map[string]any{"ackq-key": "k"}}},
		{Exchange: "orders", Message: envelope.Message{Headers: map[string]any{countHeader: 2}}},
	} {
		wantError(t, inTx(t.Context(), s.db, func(tx driver.Querier) error { return s.enqueue(t.Context(), tx, out) }), publisher.ErrInvalid)
	}
}
