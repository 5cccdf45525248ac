package topology

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
)

// ArgDisconnectedTimeout is how long a quorum queue on RabbitMQ 4.3 waits for a
// consumer whose node is lost. The default is 60 s.
const ArgDisconnectedTimeout = "x-consumer-disconnected-timeout"

const (
	// disconnectedTimeout is for a queue with a single active consumer, which delivers
	// nothing during the wait. Earlier versions do not wait at all.
	disconnectedTimeout = 5 * time.Second

	// maxNameWithTimeout is the most bytes of a name and a vhost for which the broker's reply still includes
	// that value. With a longer name, a worker that does not know the value cannot find it out.
	maxNameWithTimeout = 90 - len(".suspects")
)

// AckTimeout returns the queue's ArgAckTimeout, or 0 if it has none.
func (q *Queue) AckTimeout() time.Duration {
	ms, _ := field.Int(q.Args[ArgAckTimeout])
	return time.Duration(min(max(ms, 0), math.MaxInt64/int64(2*time.Millisecond))) * time.Millisecond
}

// RefusesAckTimeout reports whether err says that a queue of this type takes no
// ArgAckTimeout. From RabbitMQ 4.3 only a quorum queue does.
func RefusesAckTimeout(err error) bool {
	reply, ok := link.Reply(err)
	return ok && reply.Code == amqp.PreconditionFailed &&
		strings.HasPrefix(reply.Reason, "PRECONDITION_FAILED - invalid arg '"+ArgAckTimeout+"'")
}

// withTimeoutsFor returns q with the timeouts that suit the broker's version.
func (q *Queue) withTimeoutsFor(s *link.Session) *Queue {
	if !s.AtLeast(4, 3) {
		return q
	}
	adjusted := *q
	adjusted.Args = maps.Clone(q.Args)
	switch {
	case q.Classic() || q.Stream():
		delete(adjusted.Args, ArgAckTimeout)
	case q.SingleActive() && q.Args[ArgDisconnectedTimeout] == nil &&
		len(q.Name)+len(s.Vhost()) <= maxNameWithTimeout && s.SafeInLongError(q.Name):
		adjusted.Args[ArgDisconnectedTimeout] = Millis(disconnectedTimeout)
		adjusted.Optional = append(slices.Clone(q.Optional), ArgDisconnectedTimeout) // an existing queue may get it from a policy
	}
	return &adjusted
}
