package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
)

// A lateConn gets each answer late, as from a distant or busy broker.
type lateConn struct {
	net.Conn
	late io.Reader
}

func (c lateConn) Read(p []byte) (int, error) { return c.late.Read(p) }

func newLateConn(c net.Conn, late time.Duration) lateConn {
	type answer struct {
		data []byte
		due  time.Time
	}
	answers := make(chan answer, 1024)
	go func() {
		defer close(answers)
		for {
			data := make([]byte, 4096)
			n, err := c.Read(data)
			if err != nil {
				return
			}
			answers <- answer{data[:n], time.Now().Add(late)}
		}
	}()
	r, w := io.Pipe()
	go func() {
		defer func() { _ = w.Close() }()
		for a := range answers {
			time.Sleep(time.Until(a.due))
			stop := time.AfterFunc(time.Second, func() { _ = w.Close() }) // the client has stopped reading
			_, _ = w.Write(a.data)
			stop.Stop()
		}
	}()
	return lateConn{c, r}
}

// Each of these makes many calls in one step, which together take longer than --timeout.
func TestTheTimeoutIsForEachAnswer(t *testing.T) {
	const timeout, roundTrip = 3 * time.Second, 100 * time.Millisecond
	for command, want := range map[string]string{
		"publish q --in 1h":                    "published 1 message",
		"publish orders --partition-key k":     "published 1 message",
		"publish k --exchange orders":          "published 1 message",
		"publish events --partition-key k":     "published 1 message",
		"status q":                             "ready 0 q",
		"status orders":                        "orders-11",
		"status q other":                       "other 0 0",
		"tail events --from first --limit 1":   "first body",
		"offsets set events first --file FILE": "events-11",
		"work orders --partitions 12 -- true":  "",
	} {
		t.Run(command, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				s := newVirtualScene(t)
				p := input("x")
				p.netDial = func(ctx context.Context, network, addr string) (net.Conn, error) {
					c, err := s.broker.NetDial(ctx, network, addr)
					if err != nil {
						return nil, err
					}
					return newLateConn(c, roundTrip), nil
				}
				args := append([]string{"--timeout", timeout.String()}, strings.Fields(command)...)
				if last := len(args) - 1; args[last] == "FILE" {
					args[last] = filepath.Join(t.TempDir(), "offsets")
					store, err := offset.OpenFile(args[last])
					s.must(err)
					s.must(errors.Join(store.Save(s.ctx, "", map[string]int64{"events-0": 0}), store.Close()))
				}
				began := time.Now()
				c := s.start(p, args...)
				if want == "" {
					c.awaitNote("working")
					c.signal()
				}
				if c.exits(exitOK).prints(want); time.Since(began) < timeout {
					t.Errorf("it took only %v, which proves nothing", time.Since(began))
				}
			})
		})
	}
}

// A refusal is no progress, however often the command asks.
func TestALockThatIsHeldEndsAfterTheTimeout(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := newVirtualScene(t)
		p := input("x")
		p.netDial = s.broker.NetDial
		s.start(p, "publish", "q", "--in=1h").exits(exitOK)
		s.must(s.conn.WithChannel(s.ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(delay.CountLock, true, false, false, false, amqp.Table{"x-queue-type": "classic", "x-expires": int64(60000)})
			s.must(err)
			_, err = ch.Consume(delay.CountLock, "", false, true, false, false, nil)
			s.must(err)
			began := time.Now()
			if s.start(p, "status", "q").exits(exitUnavailable); time.Since(began) > 15*time.Second {
				t.Errorf("it took %v", time.Since(began))
			}
			return nil
		}))
	})
}

// newVirtualScene is a scene for a bubble. It also has the queue "other", and with partitions
// the queue "orders" and the stream "events".
func newVirtualScene(t *testing.T) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	s := &scene{T: t, ctx: ctx, broker: ackqtest.NewInMemoryBroker()}
	var err error
	s.conn, err = broker.Dialer{Logger: slog.New(slog.DiscardHandler), NetDial: s.broker.NetDial}.Dial(ctx, s.broker.URL)
	s.must(err)
	t.Cleanup(func() {
		cancel()
		_ = s.conn.Close()
		s.broker.Close()
		time.Sleep(time.Minute) // for the late answers
	})
	s.must(s.conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
	s.must(s.conn.DeclareQueue(ctx, "other", broker.QueueOptions{}))
	s.must(s.conn.DeclarePartitions(ctx, "orders", 12, broker.QueueOptions{}))
	s.must(stream.Declare(ctx, s.conn, "events", stream.Options{Partitions: 12}))
	s.send("events-0", envelope.Message{Body: []byte("first body")})
	return s
}
