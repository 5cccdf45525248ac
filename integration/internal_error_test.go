package integration_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
)

// RabbitMQ closes the whole connection for one call's internal error, and every other call gets that error too.
func TestACallIsRepeatedAfterAnInternalError(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		code     int
		reason   string
		failures int
		calls    int
	}{
		{amqp.InternalError, "INTERNAL_ERROR", 1, 2},
		{amqp.InternalError, "INTERNAL_ERROR", 3, 2}, // so it is the cause
		{amqp.InternalError, "INTERNAL_ERROR - Could not add binding due to timeout", 2, 3},
		{amqp.CommandInvalid, "COMMAND_INVALID - unknown exchange type", 1, 1},
	} {
		p, through := mq.Proxy(t)
		conn, err := broker.Dialer{Logger: rig.NewLogs(t).Logger()}.Dial(t.Context(), through)
		if err != nil {
			t.Fatal(err)
		}
		calls := 0
		_, err = link.Do(t.Context(), handle.Link(conn).Consume, func(s *link.Session) (bool, error) {
			if calls++; calls > c.failures {
				return true, nil
			}
			p.Cut()
			_ = s.With(func(ch *amqp.Channel) error { return ch.Qos(1, 0, false) }) // it returns once the loss is known
			return false, &amqp.Error{Code: c.code, Reason: c.reason, Server: true}
		})
		if conn.Close(); calls != c.calls || (err == nil) != (calls > c.failures) {
			t.Errorf("with %d times %q, there were %d calls: %v", c.failures, c.reason, calls, err)
		}
	}
}
