package copier

import (
	"context"
	"net"

	"github.com/ackq/ackq/internal/server"
)

const brokerURL = "amqp://" + server.User + ":" + server.Password + "@localhost:1/"

// A testBroker is the embedded broker, in memory. Package ackqtest imports this one, so it cannot be used here.
type testBroker struct{ *server.Server }

func (b testBroker) NetDial(context.Context, string, string) (net.Conn, error) { return b.Connect() }

// A storedCopy is a message's body, and the history in its headers.
type storedCopy struct {
	Body                        []byte
	Exchange, RoutingKey, Error string
	Attempts                    int
}

func readCopy(m *server.Message) storedCopy {
	text := func(name string) string { s, _ := m.Properties.Headers.Get(name).Text(); return s }
	attempts, _ := m.Properties.Headers.Get("ackq-attempt").Int()
	return storedCopy{m.Body, text("ackq-exchange"), text("ackq-routing-key"), text("ackq-error"), int(attempts)}
}
