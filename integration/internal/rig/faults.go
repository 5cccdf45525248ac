package rig

import (
	"net"
	"net/url"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/proxy"
)

type crasher interface {
	kill() error
	start() error // does nothing if the broker is running
}

type alarmer interface {
	raiseAlarm() (clearAlarm func() error, err error)
}

// Kill ends the broker as kill -9 does, and keeps its data. Unless the test
// calls Start, its cleanup does. The test must not be parallel.
//
// The signal arrives about a second after the call, so a scenario that wants it mid-traffic
// must keep traffic going until Kill returns. A quorum queue that is first declared during the
// call may not survive it.
func (r *Rig) Kill(t testing.TB) {
	t.Helper()
	c := need[crasher](t, r, "be killed")
	t.Cleanup(func() { r.Start(t) })
	must(t, "kill the broker", c.kill())
	r.closeAdmin()
}

// Start starts the broker after Kill, and returns once it takes connections.
// Quorum queues may need a moment more to elect a leader.
func (r *Rig) Start(t testing.TB) {
	t.Helper()
	must(t, "start the broker", need[crasher](t, r, "be restarted").start())
}

// Alarm raises a memory alarm, and returns once it is in force: from then on the
// broker stops reading from any connection that publishes. The alarm lasts until
// clearAlarm is called or the test ends. The test must not be parallel.
func (r *Rig) Alarm(t testing.TB) (clearAlarm func()) {
	t.Helper()
	restore, err := need[alarmer](t, r, "raise a memory alarm without ACKQ_TEST_CTL").raiseAlarm()
	must(t, "raise a memory alarm", err)
	clearAlarm = sync.OnceFunc(func() {
		if err := restore(); err != nil {
			t.Errorf("clear the memory alarm: %v", err)
		}
	})
	t.Cleanup(clearAlarm)
	return clearAlarm
}

// Proxy returns a proxy to the broker that lasts as long as the test, and the
// broker's URL through it.
func (r *Rig) Proxy(t testing.TB) (p *proxy.Proxy, through string) {
	t.Helper()
	return ProxyTo(t, r.URL(t))
}

// ProxyTo is like Rig.Proxy for any AMQP URL, such as the TLS listener's.
func ProxyTo(t testing.TB, target string) (p *proxy.Proxy, through string) {
	t.Helper()
	uri, err := amqp.ParseURI(target)
	must(t, "parse the broker's URL", err)
	p, err = proxy.New(net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	must(t, "start a proxy", err)
	t.Cleanup(p.Close)
	return p, editURL(t, target, func(u *url.URL) { u.Host = p.Addr() })
}
