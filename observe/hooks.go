// Package observe holds the hooks through which ackq reports what it is doing. Package
// telemetry turns them into OpenTelemetry.
package observe

import (
	"context"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// Hooks are given to a broker.Dialer, and apply to everything on its Conn. Any hook
// may be nil, and then costs nothing. A function that a hook returns may be nil too.
//
// They are called from many goroutines, and the work waits for them. They must be
// quick. They must not change or keep their arguments, or give a verdict.
type Hooks struct {
	// Send is called as a publisher or a relay takes a message. The headers that
	// it returns are added to the message, and done gets the outcome.
	Send func(ctx context.Context, m Outgoing) (headers map[string]string, done func(error))

	// Enqueue is Send for a message on its way into an outbox.
	Enqueue func(ctx context.Context, m Outgoing) (headers map[string]string, done func(error))

	// Handle is called before each handler run, with one Envelope or a batch, and returns the handler's
	// context. done gets what the handler returned, or its panic, once every Envelope has a verdict.
	Handle func(ctx context.Context, from Source, batch []*envelope.Envelope) (_ context.Context, done func(error))

	// Receive is called when Next or NextBatch returns Envelopes. since is when the caller began to wait.
	Receive func(ctx context.Context, from Source, batch []*envelope.Envelope, since time.Time)

	// Verdict is called for each verdict that is accepted in Manual mode.
	Verdict func(from Source, v envelope.Verdict)

	// Drop is called when n messages are lost, as [health.Counters] counts them.
	Drop func(from Source, n int)

	// Loss is called for each of [health.Counters.Losses], with its description.
	Loss func(from Source, what error)

	// Start is called as a consumer or a stream reader is first asked for a message.
	// status may be called until stopped is called.
	Start func(from Source, status func() health.Status) (stopped func())

	// Backlog is called like Start, for a consumer of a queue. Each call of measure asks
	// the broker. It may be called until stopped is called, when the shutdown begins.
	Backlog func(from Source, measure func(context.Context) (health.Backlog, error)) (stopped func())

	// Reconnect is called when a lost socket has been replaced.
	Reconnect func()

	// Block is called when the broker stops reading from publishers.
	Block func(reason string) (unblocked func())
}

// An Outgoing is a message and where it is going.
type Outgoing struct {
	envelope.Message
	Exchange, RoutingKey string

	// Relayed says that it comes from an outbox, and has been through Enqueue.
	Relayed bool
}

// A Source is what a consumer or a stream reader reads.
type Source struct {
	// Name is that of the queue, the stream or the super stream.
	Name string

	// Group is a stream reader's group, if it has one.
	Group string

	// Temporary marks an exclusive or auto-delete queue, whose name may be new each time.
	Temporary bool
}
