package link

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxFrame is RabbitMQ's default, and the most that other Go clients read.
	maxFrame = 131072

	// closeTimeout is how long a closing connection waits for the broker's reply.
	closeTimeout = time.Second
)

// A Session is one AMQP connection, from its handshake to its loss.
type Session struct {
	conn *amqp.Connection
	sock *socket
	addr string

	endpoint *endpoint
	secret   secret // used to log in

	channels *channels
	silence  *silenceWatch // nil unless it is the consuming socket's

	reconnected bool   // it is not its Link's first
	onSlow      func() // called when a slow call is repeated
	onAnswer    func() // called when the broker has finished a call of With
	ctx         context.Context

	closes chan *amqp.Error
	blocks chan amqp.Blocking
	reason func() *amqp.Error // waits for the end of the connection
}

func newSession(conn *amqp.Connection, sock *socket, addr string) *Session {
	ended := conn.NotifyClose(make(chan *amqp.Error, 1))
	return &Session{
		conn: conn, sock: sock, addr: addr, ctx: context.Background(),
		closes: conn.NotifyClose(make(chan *amqp.Error, 1)),
		blocks: conn.NotifyBlocked(make(chan amqp.Blocking, 16)),
		reason: sync.OnceValue(func() *amqp.Error { return <-ended }),
	}
}

// With runs f on a channel of its own. A broker error closes the channel that
// caused it, so anything that may fail gets a fresh one.
//
// It waits for a free channel, and there may be only one for all such calls. So f must
// be quick, and must not wait for another With.
func (s *Session) With(f func(*amqp.Channel) error) error { return s.with(context.Background(), f) }

// with is With, but stops waiting for a channel when ctx ends.
func (s *Session) with(ctx context.Context, f func(*amqp.Channel) error) error {
	ch, err := s.open(ctx, shortLived)
	if err != nil {
		return err
	}
	err = closeAfter(ch, f)
	if err == nil || Code(err) == amqp.NotFound { // other refusals are retried, as that of a lock is
		s.onAnswer()
	}
	return err
}

func closeAfter(ch *amqp.Channel, f func(*amqp.Channel) error) error {
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	err := f(ch)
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

// CloseCode returns the code with which the broker has closed the connection, or 0.
// A call that the close cut short may return another error, such as amqp.ErrClosed.
func (s *Session) CloseCode() int {
	if !s.conn.IsClosed() {
		return 0
	}
	if reason := s.reason(); reason != nil && reason.Server {
		return reason.Code
	}
	return 0
}

// interrupted reports whether err comes from the loss of the connection. A broker shutdown counts as such a
// loss, and so does a timeout within the cluster. Any other error from the broker may be caused by the call.
func (s *Session) interrupted(err error) bool {
	code := Code(err)
	return s.Lost() && (code == 0 || code == amqp.ConnectionForced || code == amqp.InternalError && timedOut(err))
}

// timedOut recognizes replies such as "Could not add binding due to timeout" and "timed out consuming from quorum queue".
func timedOut(err error) bool {
	reply, _ := Reply(err)
	return strings.HasSuffix(reply.Reason, "due to timeout") || strings.Contains(reply.Reason, " timed out")
}

// crashed reports whether err is an internal error with which the broker has closed the connection.
func (s *Session) crashed(err error) bool { return s.Lost() && Code(err) == amqp.InternalError }

// close sends connection.close. It waits at most closeTimeout, since a blocked or
// unreachable broker never answers.
func (s *Session) close() {
	abort := time.AfterFunc(closeTimeout, func() { _ = s.sock.Close() })
	defer abort.Stop()
	_ = s.conn.Close()
	_ = s.sock.Close()
}
