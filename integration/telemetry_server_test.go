package integration_test

import (
	"net"
	"testing"

	"go.opentelemetry.io/otel/attribute"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

func TestTelemetryNamesTheServerInUse(t *testing.T) {
	t.Parallel()
	s := newScope(newBed(t, "classic"))
	second, secondURL := mq.Proxy(t)
	conn, err := broker.Dialer{Logger: s.logs.Logger(), Hooks: s.hooks}.Dial(s.ctx, s.url, secondURL)
	s.must(err)
	defer conn.Close()
	s.conn = conn
	s.pub, err = publisher.New(s.ctx, conn, publisher.Config{})
	s.must(err)
	s.run(acker(new(rig.Ledger)))

	for i, addr := range []string{s.proxy.Addr(), second.Addr()} {
		if i > 0 {
			s.proxy.Refuse(true)
			s.proxy.Cut()
			rig.Eventually(t, "both sockets have moved", func() bool { return conn.Status().Reconnects == 2 })
		}
		s.must(s.pub.Publish(s.ctx, s.queue, envelope.Message{}))
		host, port, _ := net.SplitHostPort(addr)
		for _, name := range []string{"messaging.client.sent.messages", "messaging.process.duration"} {
			rig.Eventually(t, name+" has "+addr, func() bool { return s.value(name, "server.address="+host+",server.port="+port) > 0 })
		}
	}
	for _, span := range s.spans.Ended() {
		if attrs := attribute.NewSet(span.Attributes()...); !attrs.HasValue("server.address") || !attrs.HasValue("server.port") {
			t.Errorf("%s has no server", span.Name())
		}
	}
}
