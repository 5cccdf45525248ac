package link

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// greetWithin is how long another protocol's usual port gets to show that it has AMQP after all.
const greetWithin = 3 * time.Second

const streamPlugin = "the stream plugin"

// A greeter is a connection that notices when the other side is no AMQP 0-9-1 broker.
type greeter struct {
	net.Conn
	heard atomic.Bool
}

func (g *greeter) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	if n == 0 || g.heard.Load() {
		return n, err
	}
	g.heard.Store(true)
	const methodFrame, heartbeatFrame = 1, 8
	switch first := p[:n]; {
	case p[0] == methodFrame, p[0] == heartbeatFrame, p[0] == tlsAlert: // the socket explains the last
		return n, err
	case bytes.HasPrefix(first, []byte("HTTP")):
		return 0, wrongPort("the port speaks HTTP, as the management UI does")
	case bytes.HasPrefix(first, []byte("AMQP")):
		return 0, refusal{errors.New("the broker speaks another version of AMQP; ackq needs 0-9-1, as RabbitMQ has")}
	}
	return 0, wrongPort("what the port speaks is not AMQP")
}

func wrongPort(why string) error {
	return refusal{fmt.Errorf("%s; use the broker's AMQP port, which is usually 5672, or 5671 with amqps://", why)}
}

// watch gives up early on a port that RabbitMQ has for something else, since those
// wait in silence. The function that it returns ends the watch, and explains err.
func (g *greeter) watch(addr string, raw net.Conn) (end func(err error) error) {
	service := usualService(addr)
	if service == "" {
		return func(err error) error { return err }
	}
	var silent atomic.Bool
	timer := time.AfterFunc(greetWithin, func() {
		if !g.heard.Load() {
			silent.Store(true)
			_ = raw.Close()
		}
	})
	return func(err error) error {
		timer.Stop()
		if err == nil || g.heard.Load() {
			return err
		}
		why := "no AMQP greeting came, and this port is usually that of " + service
		if silent.Load() || service == streamPlugin { // which may hang up instead
			return wrongPort(why)
		}
		return fmt.Errorf("%w (%s)", err, why) // a mapped port also hangs up while its broker starts
	}
}

func usualService(addr string) string {
	switch _, port, _ := net.SplitHostPort(addr); port {
	case "15672", "15671":
		return "the management UI"
	case "5552", "5551":
		return streamPlugin
	case "15692", "15691":
		return "the Prometheus plugin"
	case "1883", "8883":
		return "MQTT"
	case "61613", "61614":
		return "STOMP"
	case "4369", "25672":
		return "clustering"
	}
	return ""
}
