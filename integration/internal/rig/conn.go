package rig

import (
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A connection that an alarm has blocked never answers a close.
const closeTimeout = 2 * time.Second

// Dial returns a raw connection to the broker, which is closed when the test ends.
func (r *Rig) Dial(t testing.TB) *amqp.Connection {
	t.Helper()
	conn := r.dial(t)
	t.Cleanup(func() { closeConn(conn) })
	return conn
}

// Channel returns a raw channel on a connection of its own, which is closed
// when the test ends.
func (r *Rig) Channel(t testing.TB) *amqp.Channel {
	t.Helper()
	return openChannel(t, r.Dial(t))
}

func (r *Rig) dial(t testing.TB) *amqp.Connection {
	t.Helper()
	conn, err := amqp.Dial(r.URL(t))
	must(t, "connect to the broker", err)
	return conn
}

func openChannel(t testing.TB, conn *amqp.Connection) *amqp.Channel {
	t.Helper()
	ch, err := conn.Channel()
	must(t, "open a channel", err)
	return ch
}

func closeConn(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(closeTimeout)) }

// withAdmin runs f on a new channel of the connection that all tests share.
// f must not publish, or an alarm would block that connection.
func (r *Rig) withAdmin(f func(*amqp.Channel) error) error {
	conn, err := r.adminConn()
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	return f(ch)
}

func (r *Rig) adminConn() (*amqp.Connection, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admin == nil || r.admin.IsClosed() {
		conn, err := amqp.Dial(r.url())
		if err != nil {
			return nil, err
		}
		r.admin = conn
	}
	return r.admin, nil
}

func (r *Rig) closeAdmin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admin != nil {
		closeConn(r.admin)
		r.admin = nil
	}
}

func hasCode(err error, code int) bool {
	var reply *amqp.Error
	return errors.As(err, &reply) && reply.Code == code
}
