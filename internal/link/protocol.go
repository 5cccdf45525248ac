package link

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// firstReplyTimeout is how long to wait for an AMQP reply on a port that usually
// serves another protocol.
const firstReplyTimeout = 3 * time.Second

const streamPlugin = "the stream plugin"

// A protocolDetector is a connection that fails if the other side is not an AMQP 0-9-1 broker.
type protocolDetector struct {
	net.Conn
	received atomic.Bool
}

func (d *protocolDetector) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	if n == 0 || d.received.Load() {
		return n, err
	}
	d.received.Store(true)
	const methodFrame, heartbeatFrame = 1, 8
	switch first := p[:n]; {
	case p[0] == methodFrame, p[0] == heartbeatFrame, p[0] == tlsAlert: // the socket reports the TLS alert
		return n, err
	case bytes.HasPrefix(first, []byte("HTTP")):
		return 0, wrongPort("the port speaks HTTP, as the management UI does")
	case bytes.HasPrefix(first, []byte("AMQP")):
		return 0, permanentError{errors.New("the broker speaks another version of AMQP; ackq needs 0-9-1, as RabbitMQ has")}
	}
	return 0, wrongPort("what the port speaks is not AMQP")
}

func wrongPort(why string) error {
	return permanentError{fmt.Errorf("%s; use the broker's AMQP port, which is usually 5672, or 5671 with amqps://", why)}
}

// watch sets a short timeout on a port that RabbitMQ uses for another protocol, since those
// send no reply. The returned function stops the timeout, and adds the likely cause to err.
func (d *protocolDetector) watch(addr string, raw net.Conn) (end func(err error) error) {
	service := usualService(addr)
	if service == "" {
		return func(err error) error { return err }
	}
	var timedOut atomic.Bool
	timer := time.AfterFunc(firstReplyTimeout, func() {
		if !d.received.Load() {
			timedOut.Store(true)
			_ = raw.Close()
		}
	})
	return func(err error) error {
		timer.Stop()
		if err == nil || d.received.Load() {
			return err
		}
		why := "no AMQP greeting came, and this port is usually that of " + service
		if timedOut.Load() || service == streamPlugin { // the plugin may close the connection instead
			return wrongPort(why)
		}
		return fmt.Errorf("%w (%s)", err, why) // a mapped port also closes the connection while its broker starts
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
