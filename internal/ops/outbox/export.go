package outbox

import (
	"encoding/json"
	"time"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/record"
	"github.com/ackq/ackq/transact"
)

// Letter returns m in the form that exports and redaction take. It shares the body and the headers of m.
func Letter(m *transact.Undeliverable) *dlx.Letter {
	return &dlx.Letter{Message: m.Message, Exchange: m.Exchange, RoutingKey: m.RoutingKey, Attempts: m.Attempts, Error: m.Error}
}

// Export returns all of m: the export line of a dead letter, with the fields that only an outbox has before it.
func Export(m *transact.Undeliverable) (json.RawMessage, error) {
	own, err := json.Marshal(struct {
		Seq        int64       `json:"seq"`
		EnqueuedAt time.Time   `json:"enqueued_at"`
		Key        record.Text `json:"key,omitempty"`
		Partitions int         `json:"partitions,omitempty"`
	}{m.Seq, m.EnqueuedAt.UTC(), record.Text(m.Key), m.Partitions})
	if err != nil {
		return nil, err
	}
	line, err := Letter(m).MarshalJSON()
	if err != nil {
		return nil, err
	}
	own[len(own)-1] = ',' // joins the two objects
	return append(own, line[1:]...), nil
}
