package integration_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

var (
	queueBind    = []byte{0, 50, 0, 20}
	basicPublish = []byte{0, 60, 0, 40}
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
	b.must(b.conn.Close())
	conn, err := broker.Dialer{Logger: b.logs.Logger(), NetDial: s.around(new(net.Dialer).DialContext)}.Dial(b.ctx, b.url)
	b.must(err)
	b.t.Cleanup(func() { _ = conn.Close() })
	b.conn = conn
	return s
}

type netDial = func(ctx context.Context, network, addr string) (net.Conn, error)

func (s *snag) around(dial netDial) netDial {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		return &snaggedSocket{Conn: conn, snag: s, hung: map[uint16][]byte{}}, err
	}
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
	s.left = 0
	for _, send := range s.held {
		send()
	}
	return len(s.held)
}

func (s *snag) waits() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held) > 0
}

// releaseFirst lets the oldest call land, if at least n wait, and reports whether it has.
func (s *snag) releaseFirst(n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) < n {
		return false
	}
	s.held[0]()
	s.held = s.held[1:]
	return true
}

type snaggedSocket struct {
	net.Conn
	*snag
	partial []byte
	hung    map[uint16][]byte // by channel: the call, and all that came after it
}

func (s *snaggedSocket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if string(p) == "AMQP\x00\x00\x09\x01" {
		return s.Conn.Write(p)
	}
	var pass []byte
	for s.partial = append(s.partial, p...); len(s.partial) >= 8; {
		size := 8 + int(binary.BigEndian.Uint32(s.partial[3:]))
		if len(s.partial) < size {
			break
		}
		frame, channel := s.partial[:size], binary.BigEndian.Uint16(s.partial[1:])
		s.partial = s.partial[size:]
		switch {
		case s.hung[channel] != nil:
			s.hung[channel] = append(s.hung[channel], frame...)
		case s.left > 0 && frame[0] == 1 && bytes.Equal(frame[7:11], s.method):
			s.hang(channel, frame)
		default:
			pass = append(pass, frame...)
		}
	}
	_, err := s.Conn.Write(pass)
	return len(p), err
}

func (s *snaggedSocket) hang(channel uint16, call []byte) {
	s.left--
	s.hung[channel] = bytes.Clone(call)
	send := func() { _, _ = s.Conn.Write(s.hung[channel]); delete(s.hung, channel) }
	if s.delay == 0 {
		s.held = append(s.held, send)
		return
	}
	time.AfterFunc(s.delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		send()
	})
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

// The leader may be lost while the consumer's own node, and so its connection, stays up.
func TestCallsThatHangOnTheFirstConnectionAreMadeAgain(t *testing.T) {
	t.Parallel()
	for name, method := range map[string][]byte{"bind": queueBind, "consume": basicConsume} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "quorum")
			b.cfg.Key = func(*envelope.Envelope) string { return "one" }
			snag := snagged(b)
			c := b.consumer()
			want := mq.Fill(t, b.queue, 20)

			snag.hold(method, 1, 0)
			for i, id := range want {
				e, err := c.Next(b.ctx)
				if b.must(err); e.ID != id || e.Redelivered {
					t.Fatalf("got %s (redelivered: %v), want the first delivery of %s", e.ID, e.Redelivered, id)
				}
				if i == len(want)/2 && snag.release() != 1 {
					t.Fatal("no call was kept back")
				}
				b.must(e.Ack())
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

// One that was given up on would take messages and hand them back, which counts against them.
func TestASubscriptionThatWasSlowIsStillUsed(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key = func(e *envelope.Envelope) string { return e.ID }
	snag := snagged(b)
	var seen rig.Ledger
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if seen.Handled(e.ID); e.Redelivered {
			t.Errorf("%s was delivered before", e.ID)
		}
		return e.Ack()
	})
	b.await(w.Consumer, health.Subscribed)

	snag.hold(basicConsume, 1000, 0)
	b.proxy.Cut()
	b.logged("slow to answer")
	rig.Eventually(t, "the old subscription is gone", func() bool { return mq.Consumers(t, b.queue) == 0 })
	seen.Sent(mq.Fill(t, b.queue, 5)...)
	rig.Eventually(t, "a second try waits", func() bool { return snag.releaseFirst(2) })
	seen.Wait(t)
	snag.release()
	rig.Eventually(t, "only one subscription is left", func() bool { return mq.Consumers(t, b.queue) == 1 })
	b.must(w.stop(t))
}

func TestCloseDoesNotWaitForADeclarationThatHangs(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	snag := snagged(b)
	w := b.run(acker(new(rig.Ledger)))
	b.await(w.Consumer, health.Subscribed)

	snag.hold(queueBind, 1000, 0)
	b.proxy.Cut()
	b.logged("slow to answer")
	b.must(w.stop(t))
}

// A subscription that lands late would take a key's messages out of turn.
func TestASharedKeyedQueueWaitsForItsSubscription(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.cfg.Key, b.cfg.NoSingleActiveConsumer = func(e *envelope.Envelope) string { return e.ID }, true
	snag := snagged(b)
	var seen rig.Ledger
	w := b.run(acker(&seen))
	b.await(w.Consumer, health.Subscribed)

	const held = 2 * link.SlowCallTimeout // other calls would have been made again by then
	snag.hold(basicConsume, 1, held)
	cut := time.Now()
	b.proxy.Cut()
	b.logged("subscribed again")
	if took := time.Since(cut); took < held {
		t.Errorf("it made a second subscription, which took %v", took)
	}
}

func TestAQueueThatIsGoneBeforeItsBindingIsNamed(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	snag := snagged(b)
	snag.hold(queueBind, 1, 0)
	declared := make(chan error, 1)
	go func() { declared <- b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}) }()
	rig.Eventually(t, "the binding waits", snag.waits)
	mq.Delete(t, b.dlq)
	snag.release()
	dialWantErr(t, rig.Receive(t, "the declaration", declared), `deleted just after it was declared`)
}

// hungPublisher starts a publisher, and returns its snag and a function that sends numbered messages.
func hungPublisher(b *bed) (*snag, func(n int) (wait func())) {
	snag := snagged(b)
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, broker.QueueOptions{}))
	pub, err := publisher.New(b.ctx, b.conn, publisher.Config{})
	b.must(err)
	sent := 0
	send := func(n int) func() {
		var receipts []*publisher.Receipt
		for range n {
			r, err := pub.Send(b.ctx, b.queue, envelope.Message{ID: strconv.Itoa(sent)})
			b.must(err)
			receipts, sent = append(receipts, r), sent+1
		}
		return func() {
			for _, r := range receipts {
				b.must(r.Wait(b.ctx))
			}
		}
	}
	send(1)()
	return snag, send
}

func TestAPublisherLeavesChannelsThatHangAndRepeatsLittle(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	snag, send := hungPublisher(b)

	snag.hold(basicPublish, 2, 0)
	b.proxy.Cut()
	rig.Eventually(t, "both sockets are back", func() bool { return b.logs.Count("reconnected") == 2 })
	send(500)()
	b.logged("publishing again on another channel")
	if held := snag.release(); held != 2 {
		t.Fatalf("%d channels hung, want 2", held)
	}
	rig.Eventually(t, "the hung channels have caught up", func() bool { return b.proxy.Sent(proxy.Basic, proxy.BasicQos) == 2 })

	var want []string
	for i := range 501 {
		want = append(want, strconv.Itoa(i))
	}
	want = append(want, "1", "1")
	var got []string
	c := b.consumer()
	for range want {
		e, err := c.Next(b.ctx)
		b.must(err)
		got = append(got, e.ID)
		b.must(e.Ack())
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want each in order and then the first of the hung twice", got)
	}
}

func TestAPublisherLeavesOnlySoManyChannels(t *testing.T) {
	t.Parallel()
	for delay, want := range map[time.Duration]int{time.Hour: 9, 4500 * time.Millisecond: 3} {
		bubble.Test(t, func(t *testing.T) {
			b, snag := ackqtest.NewInMemoryBroker(), new(snag)
			defer b.Close()
			conn, err := broker.Dialer{Logger: slog.New(slog.DiscardHandler), NetDial: snag.around(b.NetDial)}.Dial(t.Context(), b.URL)
			dialMust(t, err)
			defer conn.Close()
			dialMust(t, conn.DeclareQueue(t.Context(), "q", broker.QueueOptions{}))
			pub, err := publisher.New(t.Context(), conn, publisher.Config{})
			dialMust(t, err)

			snag.hold(basicPublish, 1000, delay)
			dialMust(t, pub.Publish(t.Context(), "q", envelope.Message{}))
			snag.mu.Lock()
			wrote := 1000 - snag.left
			snag.mu.Unlock()
			if wrote != want {
				t.Errorf("when each takes %v it wrote the message %d times, want %d", delay, wrote, want)
			}
		})
	}
}

func TestAPublisherRepeatsNothingWhileTheWholeSocketIsSilent(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	_, send := hungPublisher(b)

	b.proxy.Stall(proxy.ToClient)
	opened := b.proxy.Sent(proxy.Channel, proxy.ChannelOpen)
	wait := send(10)
	rig.Eventually(t, "it tries another channel", func() bool { return b.proxy.Sent(proxy.Channel, proxy.ChannelOpen) > opened })
	time.Sleep(time.Second) // longer than it gives a channel to answer
	b.proxy.Resume()
	wait()
	send(1)()
	if sent := b.proxy.Sent(proxy.Basic, proxy.BasicPublish); sent != 12 {
		t.Errorf("it wrote %d messages, want 12", sent)
	}
}
