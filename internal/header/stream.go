package header

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/field"
)

// KeyStreamOffset is where a subscription starts, and a delivery's offset.
const KeyStreamOffset = "x-stream-offset"

// ForStream returns a copy of a sender's headers with the key added, or says
// which of them a stream would not keep.
func ForStream(headers map[string]any, key string) (map[string]any, error) {
	if err := field.CheckName("the key", key); err != nil {
		return nil, err
	}
	encoded, err := field.Encode("Headers", headers, 1<<30) // the publisher checks the size
	if err != nil {
		return nil, err
	}
	for name, v := range encoded {
		switch v.(type) {
		case amqp.Table, []any:
			if !strings.HasPrefix(name, "x-") {
				return nil, fmt.Errorf(`Headers[%q] is a slice or a map, which a stream would drop; start its name with "x-", or encode it as a string`, name) //nolint:staticcheck // the name of a field
			}
		}
	}
	if err := amqp10.CheckHeaders(encoded); err != nil {
		return nil, err
	} else if key == "" {
		return headers, nil
	}
	return WithKey(headers, key), nil
}

// FromStream returns the offset of d, and puts back the key that it was published
// with. It reports false if d does not come from a stream.
func FromStream(d *amqp.Delivery) (offset int64, ok bool) {
	RestoreKey(d)
	offset, ok = d.Headers[KeyStreamOffset].(int64)
	return offset, ok
}
