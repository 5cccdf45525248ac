package link

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxFrame is RabbitMQ's default, and the most that other Go clients read.
	maxFrame = 131072

	// goodbye is how long a closing connection waits for the broker's reply.
	goodbye = time.Second
)

// A Session is one AMQP connection, from its handshake to its loss.
type Session struct {
	conn *amqp.Connection
	sock *socket
	addr string

	onSlow func() // nil on a Link's first Session
	wanted context.Context

	closes chan *amqp.Error
	blocks chan amqp.Blocking
}

func newSession(conn *amqp.Connection, sock *socket, addr string) *Session {
	return &Session{
		conn: conn, sock: sock, addr: addr, wanted: context.Background(),
		closes: conn.NotifyClose(make(chan *amqp.Error, 1)),
		blocks: conn.NotifyBlocked(make(chan amqp.Blocking, 16)),
	}
}

// Channel opens a channel. It can block for as long as the Session lasts.
func (s *Session) Channel() (*amqp.Channel, error) { return s.conn.Channel() }

// With runs f on a channel of its own. A broker error closes the channel that
// caused it, so anything that may fail gets a fresh one.
func (s *Session) With(f func(*amqp.Channel) error) error {
	ch, err := s.Channel()
	if err != nil {
		return err
	}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	err = f(ch)
	_ = ch.Close()
	if errors.Is(err, amqp.ErrClosed) { // say what closed it
		if reason := <-closes; reason != nil {
			return reason
		}
	}
	return err
}

// Batch runs f and sends what it wrote in as few packets as possible. Nothing
// in f may wait for a reply.
func (s *Session) Batch(f func()) {
	s.sock.cork()
	defer s.sock.uncork()
	f()
}

// FrameMax returns the negotiated frame size.
func (s *Session) FrameMax() int { return s.conn.Config.FrameSize }

// Lost reports whether the connection has ended.
func (s *Session) Lost() bool { return s.conn.IsClosed() || s.sock.err() != nil }

// close says goodbye, which a blocked or silent broker never answers.
func (s *Session) close() {
	abort := time.AfterFunc(goodbye, func() { _ = s.sock.Close() })
	defer abort.Stop()
	_ = s.conn.Close()
	_ = s.sock.Close()
}
