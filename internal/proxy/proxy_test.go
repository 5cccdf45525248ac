package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	patience = 10 * time.Second
	quiet    = 50 * time.Millisecond // how long to watch for something that must not happen
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	target, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = target.Close() })
	return target
}

func start(t *testing.T) (*Proxy, *net.TCPListener) {
	t.Helper()
	target := listen(t)
	p, err := New(target.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p, target
}

// connect makes one link and returns its two ends.
func connect(t *testing.T, p *Proxy, target *net.TCPListener) (client, broker net.Conn) {
	t.Helper()
	before := p.Accepted()
	client, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	_ = target.SetDeadline(time.Now().Add(patience))
	if broker, err = target.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = broker.Close() })
	eventually(t, "the link is counted", func() bool { return p.Accepted() == before+1 })
	return client, broker
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func send(t *testing.T, c net.Conn, data string) {
	t.Helper()
	_ = c.SetWriteDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(c, data); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, c net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_ = c.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
		t.Fatalf("read %.40q, %v; want %.40q", got, err, want)
	}
}

func pass(t *testing.T, from, to net.Conn, data string) {
	t.Helper()
	send(t, from, data)
	expect(t, to, data)
}

func readError(c net.Conn, wait time.Duration) error {
	_ = c.SetReadDeadline(time.Now().Add(wait))
	_, err := c.Read(make([]byte, 1))
	return err
}

func expectSilence(t *testing.T, c net.Conn) {
	t.Helper()
	if err := readError(c, quiet); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read returned %v, want silence", err)
	}
}

func expectEOF(t *testing.T, c net.Conn) {
	t.Helper()
	if err := readError(c, patience); !errors.Is(err, io.EOF) {
		t.Fatalf("read returned %v, want EOF", err)
	}
}

func expectReset(t *testing.T, c net.Conn) {
	t.Helper()
	if err := readError(c, patience); err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read returned %v, want a reset", err)
	}
}

func expectRefusal(t *testing.T, p *Proxy) {
	t.Helper()
	// The reset can come soon enough to fail the dial itself.
	if client, err := net.Dial("tcp", p.Addr()); err == nil {
		expectReset(t, client)
		_ = client.Close()
	}
	if got := p.Refused(); got != 1 {
		t.Fatalf("Refused() = %d, want 1", got)
	}
}

func TestForwardsDataAndThenTheClose(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	pass(t, client, broker, "ping")
	if got := p.Open(); got != 1 {
		t.Fatalf("Open() = %d, want 1", got)
	}
	send(t, broker, "last words")
	_ = broker.Close()
	expect(t, client, "last words")
	expectEOF(t, client)
	_ = client.Close()
	eventually(t, "the link is gone", func() bool { return p.Open() == 0 })
}

func TestCutResetsEveryLink(t *testing.T) {
	p, target := start(t)
	client1, broker1 := connect(t, p, target)
	client2, broker2 := connect(t, p, target)
	p.Cut()
	for _, c := range []net.Conn{client1, broker1, client2, broker2} {
		expectReset(t, c)
	}
	client, broker := connect(t, p, target)
	pass(t, client, broker, "a new link works")
}

func TestCutClientSideIsHiddenFromTheBroker(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	p.CutClientSide()
	expectReset(t, client)
	send(t, broker, string(make([]byte, 16<<20)))
	p.Resume()
	expectSilence(t, broker)
	p.Cut()
	expectReset(t, broker)
}

func TestStallHoldsOneDirection(t *testing.T) {
	for name, dir := range map[string]Direction{"to broker": ToBroker, "to client": ToClient} {
		t.Run(name, func(t *testing.T) {
			p, target := start(t)
			from, to := connect(t, p, target)
			if dir == ToClient {
				from, to = to, from
			}
			p.Stall(dir)
			send(t, from, "held")
			pass(t, to, from, "the other way")
			_ = from.Close()
			expectSilence(t, to)
			p.Resume()
			expect(t, to, "held")
			expectEOF(t, to)
		})
	}
}

func TestStallPushesBackOnTheSender(t *testing.T) {
	p, target := start(t)
	client, _ := connect(t, p, target)
	p.Stall(Both)
	block := make([]byte, 1<<20)
	for range 128 {
		_ = client.SetWriteDeadline(time.Now().Add(4 * quiet))
		if _, err := client.Write(block); errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
	t.Fatal("a stalled link took 128 MiB")
}

func TestNewLinksStallOnlyOnRequest(t *testing.T) {
	p, target := start(t)
	p.Stall(Both)
	client, broker := connect(t, p, target)
	pass(t, client, broker, "free")

	p.StallNew(Both)
	client, broker = connect(t, p, target)
	send(t, client, "held")
	expectSilence(t, broker)
	p.Resume()
	expect(t, broker, "held")

	client, broker = connect(t, p, target)
	pass(t, client, broker, "free again")
}

func TestRefuseSparesPresentLinks(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	p.Refuse(true)
	expectRefusal(t, p)
	pass(t, client, broker, "still up")
	p.Refuse(false)
	client, broker = connect(t, p, target)
	pass(t, client, broker, "let in")
}

func TestSetTargetReplacesADeadOne(t *testing.T) {
	p, dead := start(t)
	other := listen(t)
	_ = dead.Close()
	expectRefusal(t, p)
	p.SetTarget(other.Addr().String())
	client, broker := connect(t, p, other)
	pass(t, client, broker, "moved")
}

func TestDelayIsPipelined(t *testing.T) {
	const delay, reads = 200 * time.Millisecond, 128
	p, target := start(t)
	client, broker := connect(t, p, target)
	p.SetDelay(delay)
	data := string(bytes.Repeat([]byte("0123456789abcdef"), reads*readSize/16))

	began := time.Now()
	pass(t, client, broker, data)
	pass(t, broker, client, "done")
	if took := time.Since(began); took < 2*delay || took > reads*delay/4 {
		t.Fatalf("the round trip took %v, want a little over %v", took, 2*delay)
	}
}

func TestCutOnFiresOnceAndOnOneLink(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	otherClient, otherBroker := connect(t, p, target)
	consume := string(methodFrame(Basic, BasicConsume, "queue"))
	fired := p.CutOn(Basic, BasicConsume)

	pass(t, client, broker, protocolHeader+string(methodFrame(Basic, BasicQos, "")))
	send(t, client, consume)
	expectReset(t, broker)
	expectReset(t, client)
	select {
	case <-fired:
	case <-time.After(patience):
		t.Fatal("the cut was not reported")
	}

	pass(t, otherClient, otherBroker, protocolHeader+consume)
	if qos, consumes := p.Sent(Basic, BasicQos), p.Sent(Basic, BasicConsume); qos != 1 || consumes != 2 {
		t.Fatalf("counted %d qos and %d consume, want 1 and 2", qos, consumes)
	}
}

func TestOtherProtocolsPassUntouched(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	p.CutOn(Basic, BasicAck)
	tlsRecord := []byte{0x16, 3, 1, 0, 0xff, 1, 0, 0}
	pass(t, client, broker, string(slices.Concat(tlsRecord, methodFrame(Basic, BasicAck, ""))))
	if got := p.Sent(Basic, BasicAck); got != 0 {
		t.Fatalf("counted %d methods in bytes that are not AMQP", got)
	}
}

func TestCloseEndsStalledAndDelayedLinks(t *testing.T) {
	p, target := start(t)
	client, broker := connect(t, p, target)
	p.SetDelay(time.Hour)
	p.Stall(ToClient)
	send(t, client, "delayed")
	send(t, broker, "stalled")
	expectSilence(t, broker)
	p.Close()
	expectReset(t, client)
	expectReset(t, broker)
	if got := p.Open(); got != 0 {
		t.Fatalf("Open() = %d after Close", got)
	}
}

func TestTrafficCountsBytesAndDeliveries(t *testing.T) {
	const deliver = "\x01\x00\x01\x00\x00\x00\x04\x00\x3c\x00\x3c\xce"
	const body = "\x03\x00\x01\x00\x00\x00\x0c" + deliver + "\xce"
	p, target := start(t)
	client, broker := connect(t, p, target)
	pass(t, client, broker, protocolHeader)
	pass(t, broker, client, deliver+body+deliver[:9])
	pass(t, broker, client, deliver[9:])
	if got, want := p.Traffic(), (Traffic{int64(len(protocolHeader)), int64(2*len(deliver) + len(body)), 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
