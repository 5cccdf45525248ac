package integration_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

// A heartbeatSocket passes only heartbeats to the broker once ignored is set. That is how a
// connection looks while RabbitMQ waits for its channels to end, after a binding has timed out.
type heartbeatSocket struct {
	net.Conn
	ignored atomic.Bool
}

func (s *heartbeatSocket) Write(p []byte) (int, error) {
	const heartbeat = "\x08\x00\x00\x00\x00\x00\x00\xce"
	if !s.ignored.Load() {
		return s.Conn.Write(p)
	}
	_, err := s.Conn.Write([]byte(heartbeat)) // in place of p, since the client sends none while it has other frames
	return len(p), err
}

func TestAConnectionWithOnlyHeartbeatsIsReportedAndReplaced(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.must(b.conn.Close())
	var first atomic.Pointer[heartbeatSocket]
	b.conn, b.logs = dialConn(t, broker.Dialer{NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		socket := &heartbeatSocket{Conn: conn}
		first.CompareAndSwap(nil, socket)
		return socket, err
	}}, b.url+"?heartbeat=4")
	b.fill(1)
	c := b.consumer()
	b.must(b.next(c).Ack())
	b.await(c, health.Subscribed)

	first.Load().ignored.Store(true)
	called := make(chan error, 1)
	go func() {
		_, err := b.conn.Inspect(b.ctx, b.queue)
		called <- err
	}()
	rig.Eventually(t, "the idle consumer says that the broker does not answer", func() bool {
		s := c.Status()
		return s.State == health.Stalled && s.WaitingFor == "broker" && strings.Contains(s.Err.Error(), "does not answer")
	})

	b.must(rig.Receive(t, "the call is repeated on a new connection", called))
	b.logged("nothing but heartbeats")
	b.await(c, health.Subscribed)
	want := b.fill(1)[0]
	for e := b.next(c); ; e = b.next(c) { // the first ack may have been dropped
		if b.must(e.Ack()); e.ID == want {
			break
		}
	}
}
