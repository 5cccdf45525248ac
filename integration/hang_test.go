package integration_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

var (
	queueBind    = []byte{0, 50, 0, 20}
	basicConsume = []byte{0, 60, 0, 20}
)

// A snag keeps calls back, as a node does that is waiting on a lost leader.
type snag struct {
	mu     sync.Mutex
	method []byte
	left   int
	delay  time.Duration // 0 is until release
	held   []func()
}

// snagged gives the bed a Conn whose calls can be kept back.
func snagged(b *bed) *snag {
	s := new(snag)
	conn, err := broker.Dialer{Logger: b.logs.Logger(), NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return snaggedSocket{conn, s}, err
	}}.Dial(b.ctx, b.url)
	b.must(err)
	b.t.Cleanup(func() { _ = conn.Close() })
	b.conn = conn
	return s
}

func (s *snag) hold(method []byte, times int, delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.method, s.left, s.delay = method, times, delay
}

// release lets the calls land after all, and returns how many there were.
func (s *snag) release() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, send := range s.held {
		send()
	}
	return len(s.held)
}

type snaggedSocket struct {
	net.Conn
	*snag
}

func (s snaggedSocket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left == 0 || len(p) < 12 || p[0] != 1 || !bytes.Equal(p[7:11], s.method) {
		return s.Conn.Write(p)
	}
	s.left--
	frame := bytes.Clone(p)
	send := func() { _, _ = s.Conn.Write(frame) }
	if s.delay > 0 {
		time.AfterFunc(s.delay, send)
	} else {
		s.held = append(s.held, send)
	}
	return len(p), nil
}

func TestCallsThatHangAfterAReconnectAreMadeAgain(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]byte{"bind": queueBind, "consume": basicConsume} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			snag := snagged(b)
			var seen rig.Ledger
			w := b.run(acker(&seen))
			b.await(w.Consumer, health.Subscribed)

			snag.hold(method, 2, 0)
			b.proxy.Cut()
			b.logged("slow to answer")
			seen.Sent(mq.Fill(t, b.queue, 20)...)
			seen.Wait(t)

			seen.Sent(mq.Fill(t, b.queue, 200)...)
			if held := snag.release(); held != 2 {
				t.Fatalf("%d calls were kept back, want 2", held)
			}
			seen.Wait(t)
			rig.Eventually(t, "only one subscription is left", func() bool { return mq.Consumers(t, b.queue) == 1 })
			if b.must(w.stop(t)); len(seen.Duplicates()) > 0 {
				t.Error(seen.String())
			}
		})
	}
}

func TestABrokerThatIsAlwaysSlowGetsItsTime(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]byte{"bind": queueBind, "consume": basicConsume} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			snag := snagged(b)
			w := b.run(acker(new(rig.Ledger)))
			b.await(w.Consumer, health.Subscribed)

			snag.hold(method, 1000, 2500*time.Millisecond)
			b.proxy.Cut()
			b.logged("slow to answer")
			b.await(w.Consumer, health.Subscribed)
		})
	}
}
