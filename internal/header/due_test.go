package header

import (
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/field"
)

func TestEarly(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		written := amqp.Table{}
		WriteDue(written, time.Minute)
		if size := field.Size(written); size > DueRoom {
			t.Errorf("the headers take %d bytes", size)
		}
		time.Sleep(20 * time.Second)
		const future = "2999-01-01T00:00:00.000Z"
		for name, c := range map[string]struct {
			queue      string
			due, delay any
			want       time.Duration
		}{
			"as written":       {"q", written[keyDue], written[keyDelay], 40 * time.Second},
			"of another queue": {"other", written[keyDue], written[keyDelay], 0},
			"overdue":          {"q", "1999-01-01T00:00:00.000Z", int64(5), 0},
			"a wrong clock":    {"q", future, int64(5), 5 * time.Millisecond},
			"no due time":      {"q", nil, int64(5), 0},
			"no delay":         {"q", future, nil, 0},
			"a negative delay": {"q", future, int64(-5), 0},
			"a huge delay":     {"q", written[keyDue], int64(math.MaxInt64), 40 * time.Second},
		} {
			d := amqp.Delivery{Headers: amqp.Table{keyQueue: c.queue, keyDue: c.due, keyDelay: c.delay}}
			if got := RemainingDelay(&d, "q"); got != c.want {
				t.Errorf("%s: %v early, want %v", name, got, c.want)
			}
		}
	})
}
