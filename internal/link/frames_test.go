package link

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/wire"
)

func frameOf(kind byte, payload []byte) []byte {
	return wire.Frame{Type: kind, Channel: 1, Payload: payload}.Bytes()
}

// deliveryFrames returns the three frames of a message.
func deliveryFrames(headers wire.Table, body []byte) []byte {
	method := wire.BasicDeliver.Begin().ShortString("ackq-00000001").LongLong(1).Flag(false).ShortString("").ShortString("payments")
	p := wire.Properties{ContentType: "application/json", Headers: headers, DeliveryMode: 2, MessageID: strings.Repeat("i", 36)}
	return slices.Concat(frameOf(wire.FrameMethod, method), frameOf(wire.FrameHeader, p.Header(len(body))), frameOf(wire.FrameBody, body))
}

func filterOn(r io.Reader) *frameFilter {
	f := &frameFilter{in: bufio.NewReaderSize(r, socketBuffer)}
	f.frameMax.Store(maxFrame)
	return f
}

func TestTheFilterReplacesOnlyUnreadableHeaders(t *testing.T) {
	long := wire.Table{}.With("v", wire.Array(slices.Repeat([]wire.Value{wire.Int(1)}, 9000)...)) // larger than the buffer
	bad := deliveryFrames(long, []byte("body"))
	good := slices.Concat(
		deliveryFrames(nil, bad), // a body is not looked into
		deliveryFrames(wire.Table{}.With("v", wire.String(strings.Repeat("x", socketBuffer))), nil),
		frameOf(wire.FrameHeartbeat, nil))
	marked := deliveryFrames(wire.Table{}.With("ackq-unreadable", wire.String(`"v" has more than 8192 entries (1 of 1 left out)`)), []byte("body"))

	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		got, err := io.ReadAll(split(filterOn(split(bytes.NewReader(slices.Concat(good, bad, good))))))
		if want := slices.Concat(good, marked, good); err != nil || !bytes.Equal(got, want) {
			t.Errorf("read %d bytes, want %d others: %v", len(got), len(want), err)
		}
	}
}

func TestTheBrokerGetsTheFrameMaxThatItAllows(t *testing.T) {
	for offered, want := range map[uint32]uint32{0: maxFrame, 8192: 8192, maxFrame: maxFrame, 2 * field.MaxReadFrame: maxFrame} {
		conn, peer := net.Pipe()
		agreed := make(chan uint32, 1)
		go func() {
			ask := func(method []byte) *wire.Decoder {
				_, _ = peer.Write(wire.Frame{Type: wire.FrameMethod, Payload: method}.Bytes())
				f, _ := wire.ReadFrame(peer, minFrame)
				return wire.NewDecoder(f.Payload)
			}
			_, _ = io.ReadFull(peer, make([]byte, len(wire.ProtocolHeader)))
			ask(wire.ConnectionStart.Begin().Octet(0).Octet(9).Table(nil).LongString("PLAIN").LongString("en_US"))
			ok := ask(wire.ConnectionTune.Begin().Short(0).Long(offered).Short(0))
			_, _ = ok.Long(), ok.Short()
			agreed <- ok.Long()
			_, _ = wire.ReadFrame(peer, minFrame)
			ask((wire.ConnectionOpen + 1).Begin().ShortString(""))
		}()
		c, err := newSocket(conn, conn).open(amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}, FrameSize: maxFrame})
		if err != nil {
			t.Fatal(err)
		}
		if got := <-agreed; got != want || c.Config.FrameSize != int(want) {
			t.Errorf("offered %d: the broker was told %d, and writes go by %d; want %d", offered, got, c.Config.FrameSize, want)
		}
		_ = peer.Close()
	}
}

// BenchmarkFilter reads one message of 256 bytes through a buffer like amqp091-go's.
func BenchmarkFilter(b *testing.B) {
	five := wire.Table{}.With("traceparent", wire.String(strings.Repeat("t", 55))).With("tenant", wire.String("acme")).
		With("version", wire.Int(2)).With("urgent", wire.Bool(true)).With("x-delivery-count", wire.Int(1))
	for _, c := range []struct {
		name     string
		headers  wire.Table
		filtered bool
	}{{"off", five, false}, {"no headers", nil, true}, {"5 headers", five, true}} {
		b.Run(c.name, func(b *testing.B) {
			message := deliveryFrames(c.headers, make([]byte, 256))
			batch := bytes.Repeat(message, 100)
			f := filterOn(readerFunc(func(p []byte) (int, error) { return copy(p, batch), nil }))
			in := bufio.NewReader(readerFunc(f.in.Read))
			if c.filtered {
				in = bufio.NewReader(f)
			}
			b.ReportAllocs()
			for b.Loop() {
				_, _ = io.ReadFull(in, message)
			}
		})
	}
}
