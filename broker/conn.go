package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
)

// ErrClosed is returned by any call that needs a Conn that has been closed. From a
// consumer, reader or publisher, the error also matches that package's own ErrClosed.
var ErrClosed = link.ErrClosed

// A Conn is a connection to RabbitMQ that reconnects by itself. It is safe for
// concurrent use; one serves all the consumers and publishers of a process.
//
// It has two sockets, one for consuming and, from first use, one for publishing, so
// that a memory alarm that stops publishers cannot block acks.
type Conn handle.Conn

// Close closes the sockets. It takes about a second at most, even if the broker
// reads nothing, and is safe to call again.
//
// Close consumers and publishers first: it does not drain them. Unacked
// messages go back to their queues, and unconfirmed publishes fail.
func (c *Conn) Close() error {
	handle.Link(c).Close()
	return nil
}

// Status is a snapshot of a Conn.
type Status struct {
	// Connected reports that every socket in use is connected, with a token
	// that has not expired if it has one.
	Connected bool

	// Err is why it is not connected, or nil.
	Err error

	// RenewalErr is why [Dialer.Credentials] is not being renewed, or nil. The Conn
	// goes on working until the token that it has expires.
	RenewalErr error

	// Blocked is the broker's reason for not reading from publishers, such as
	// "low on memory", or empty. The broker tells only a Conn that publishes.
	Blocked string

	// Reconnects counts the times that a socket was replaced.
	Reconnects int
}

// Status returns the present state of the connection.
func (c *Conn) Status() Status {
	conn := handle.Link(c)
	in, out := conn.Consume.State(), conn.Publish.State()
	s := Status{
		Err:        cmp.Or(context.Cause(conn.Context()), in.Err, out.Err, expiry(conn.Consume), expiry(conn.Publish)),
		RenewalErr: conn.RenewalErr(),
		Blocked:    cmp.Or(out.Blocked, in.Blocked),
		Reconnects: in.Reconnects + out.Reconnects,
	}
	s.Connected = s.Err == nil
	return s
}

// expiry returns an error if the token of l has expired.
func expiry(l *link.Link) error {
	if expired, err := l.RenewalErr(); expired {
		return err
	}
	return nil
}

// WithChannel gives direct access to amqp091-go, for what ackq has no call for, such
// as purging or unbinding a queue. It runs f once, on a new channel, and closes the
// channel afterwards. Nothing that f declares is restored after a reconnect.
//
// The channel is on the consuming socket. Do not publish on it: a memory alarm
// would then stop this Conn's acks. Calls share half of the channels that
// consumers and readers leave under channel_max, and further calls wait. If they
// leave none, WithChannel fails.
//
// If ctx ends first, WithChannel returns while f may still be running. A panic in f is
// logged with its stack, and is raised again in the caller's goroutine unless
// WithChannel has returned. The same applies to [runtime.Goexit].
func (c *Conn) WithChannel(ctx context.Context, f func(*amqp.Channel) error) error {
	if f == nil {
		return errors.New("broker: WithChannel needs a function")
	}
	result, err := handle.Link(c).Consume.WithUserChannel(ctx, f)
	if err != nil {
		return fmt.Errorf("broker: open a channel: %w", err)
	}
	return result
}
