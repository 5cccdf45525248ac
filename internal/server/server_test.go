package server

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func frame(kind byte, channel uint16, payload []byte) []byte {
	return wire.Frame{Type: kind, Channel: channel, Payload: payload}.Bytes()
}

func method(payload wire.Buffer) []byte { return frame(wire.FrameMethod, 1, payload) }

// opening is a handshake with that heartbeat, and the opening of channel 1.
func opening(heartbeat uint16) []byte {
	return slices.Concat([]byte(wire.ProtocolHeader),
		frame(wire.FrameMethod, 0, wire.ConnectionStart.Ok().Begin().Table(nil).ShortString("PLAIN").LongString("\x00guest\x00guest").ShortString("")),
		frame(wire.FrameMethod, 0, wire.ConnectionTune.Ok().Begin().Short(10).Long(frameMax).Short(heartbeat)),
		frame(wire.FrameMethod, 0, wire.ConnectionOpen.Begin().ShortString("/").ShortString("").Octet(0)),
		method(wire.ChannelOpen.Begin().ShortString("")))
}

var (
	publish = method(wire.BasicPublish.Begin().Short(0).ShortString("").ShortString("q").Octet(1))
	goodbye = frame(wire.FrameMethod, 0, wire.ConnectionClose.Begin().Short(200).ShortString("").Long(0))
)

func header(size int) []byte { return frame(wire.FrameHeader, 1, new(wire.Properties).Header(size)) }

func declare(args wire.Table) []byte {
	return method(wire.QueueDeclare.Begin().Short(0).ShortString("q").Octet(2).Table(args))
}

// converse sends input, and returns the replies up to the first close or a hang-up.
func converse(t *testing.T, s *Server, input []byte) (methods []wire.Method, code uint16, conn net.Conn) {
	conn, err := s.Connect()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	_, _ = conn.Write(input)
	for code == 0 {
		f, err := wire.ReadFrame(conn, 2*frameMax)
		if err != nil {
			break
		}
		if d := wire.NewDecoder(f.Payload); f.Type == wire.FrameMethod {
			m := d.Method()
			if methods = append(methods, m); m == wire.ConnectionClose || m == wire.ChannelClose {
				code = d.Short()
			} else if m == wire.ConnectionClose.Ok() {
				break
			}
		}
	}
	return methods, code, conn
}

func TestBadFramesCloseOnlyTheirConnection(t *testing.T) {
	s := New()
	t.Cleanup(s.Close)
	_, _, bystander := converse(t, s, slices.Concat(opening(0), publish, header(1<<40))) // which closes only its channel
	for name, c := range map[string]struct {
		input []byte
		code  uint16
	}{
		"4 GiB frame":     {[]byte{wire.FrameBody, 0, 1, 0xff, 0xff, 0xff, 0xff}, frameError},
		"no end marker":   {[]byte{wire.FrameHeartbeat, 0, 0, 0, 0, 0, 0, 0}, frameError},
		"HTTP":            {[]byte("GET / HTTP/1.1\r\n\r\n"), frameError},
		"short method":    {method(wire.QueueDeclare.Begin().Short(0)), frameError},
		"endless table":   {method(wire.QueueDeclare.Begin().Short(0).ShortString("q").Octet(0).Long(0xffffffff)), frameError},
		"stray body":      {frame(wire.FrameBody, 1, []byte("x")), unexpectedFrame},
		"no header":       {slices.Concat(publish, publish), unexpectedFrame},
		"long body":       {slices.Concat(publish, header(1), frame(wire.FrameBody, 1, []byte("xx"))), frameError},
		"unknown method":  {method(wire.Method(99<<16 | 1).Begin()), notImplemented},
		"unopened":        {frame(wire.FrameMethod, 2, wire.BasicQos.Begin()), channelError},
		"beyond channels": {frame(wire.FrameMethod, 11, wire.ChannelOpen.Begin().ShortString("")), notAllowed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, code, conn := converse(t, s, append(opening(0), c.input...))
			if _, err := io.Copy(io.Discard, conn); code != c.code || err != nil {
				t.Errorf("closed with %d, and then: %v", code, err)
			}
		})
	}
	t.Cleanup(func() {
		_, _ = bystander.Write(goodbye)
		if f, err := wire.ReadFrame(bystander, frameMax); err != nil || wire.NewDecoder(f.Payload).Method() != wire.ConnectionClose.Ok() {
			t.Errorf("the other connection answered %v: %v", f, err)
		}
	})
}

func TestAnotherProtocolIsToldWhichOneThisIs(t *testing.T) {
	s := New()
	defer s.Close()
	conn, _ := s.Connect()
	_, _ = conn.Write([]byte("AMQP\x00\x01\x00\x00"))
	if got, _ := io.ReadAll(conn); string(got) != wire.ProtocolHeader {
		t.Errorf("it answered %q", got)
	}
}

func TestASilentClientGetsHeartbeatsAndIsDropped(t *testing.T) {
	s := New()
	defer s.Close()
	conn, _ := s.Connect()
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	_, _ = conn.Write(opening(1))
	if got, err := io.ReadAll(conn); err != nil || !bytes.HasSuffix(got, frame(wire.FrameHeartbeat, 0, nil)) {
		t.Errorf("it sent %x, and then: %v", got, err)
	}
}

// FuzzConnection sends frames after a good handshake. Whatever they are, the
// broker must let go of that connection and serve the next.
func FuzzConnection(f *testing.F) {
	dead := wire.Table{}.With(argDeadExchange, wire.String("")).With(argMaxLength, wire.Int(1)).With(argTTL, wire.Int(0))
	message := slices.Concat(publish, header(2), frame(wire.FrameBody, 1, []byte("hi")))
	consume := method(wire.BasicConsume.Begin().Short(0).ShortString("q").ShortString("t").Octet(0).Table(nil))
	f.Add(slices.Concat(declare(nil), message, consume, method(wire.BasicAck.Begin().LongLong(1).Octet(1))))
	f.Add(slices.Concat(declare(dead), method(wire.ConfirmSelect.Begin().Octet(0)), message, message))
	f.Add(slices.Concat(declare(dead.With(argType, wire.String(quorum))), consume, message, method(wire.BasicNack.Begin().LongLong(1).Octet(2))))
	f.Add(slices.Concat(declare(nil), method(wire.QueueBind.Begin().Short(0).ShortString("q").ShortString("amq.topic").ShortString("#.a").Octet(0).Table(nil)),
		method(wire.BasicGet.Begin().Short(0).ShortString("q").Octet(0)), method(wire.QueueDelete.Begin().Short(0).ShortString("q").Octet(0))))
	f.Fuzz(func(t *testing.T, frames []byte) {
		s := New()
		defer s.Close()
		for _, v := range []Version{V42, V43} {
			s.SetVersion(v)
			client, server := net.Pipe()
			s.accept(&bufferedConn{Conn: &halfOpen{Conn: server, in: bytes.NewReader(append(opening(0), frames...))}})
			_, _ = io.Copy(io.Discard, client)

			methods, _, _ := converse(t, s, append(opening(0), goodbye...))
			if len(methods) != 5 {
				t.Fatalf("the next client of %v got %v", v, methods)
			}
		}
	})
}

type halfOpen struct {
	net.Conn
	in io.Reader
}

func (c *halfOpen) Read(p []byte) (int, error) { return c.in.Read(p) }
