package server

import (
	"time"

	"github.com/ackq/ackq/internal/wire"
)

// A Version is all that differs between the releases of RabbitMQ that this
// broker follows. Each has a file of its own.
type Version interface {
	// String is what the handshake reports.
	String() string

	// queueArgs lists a type's arguments, in the order that RabbitMQ compares them.
	queueArgs(kind string) []string
	// checkNewQueue and checkBinding report what only this version refuses.
	checkNewQueue(q *queue) *amqpError
	checkBinding(source *exchange, key string) *amqpError
	// pluginTypes lists the exchange types that RabbitMQ or its plugins have, and this broker lacks.
	pluginTypes() []string
	globalQos(ch *channel, count int) *amqpError
	policyKeys() map[string]policyKey

	// quorumBacklog returns an empty backlog. quorumLane returns the lane for a new message.
	quorumBacklog() backlog
	quorumLane(p *wire.Properties) int
	// quorumSize is what m counts toward max-length-bytes.
	quorumSize(m *message) int
	// purgeWaiting removes the messages that a purge deletes besides the ready ones, and counts them.
	purgeWaiting(q *queue) int
	// nextToExpire returns the message whose TTL is checked next. The backlog must not be empty.
	nextToExpire(q *queue) *entry

	// quorumRequeue requeues a message that a quorum queue had delivered.
	quorumRequeue(q *queue, e *entry, why returnCause)
	// returnOrder orders the messages that a closing channel requeues. Either may be nil, for basic.get.
	returnOrder(a, b *consumer) int
	// countHeaders adds the headers that say how often e was requeued.
	countHeaders(h wire.Table, e *entry) wire.Table
	// marksRedelivered reports whether a dead letter from q arrives as redelivered.
	marksRedelivered(q *queue, reason string) bool

	// ackTimeout is how long a delivery from q may stay unsettled. sub is nil for basic.get.
	ackTimeout(q *queue, sub *consumer) (timeout time.Duration, ok bool)
	// timeOut deals with the deliveries of ch that have passed their deadline.
	timeOut(ch *channel, overdue []*delivery)
	// loseNode is called before ch is dropped together with the node that it was on.
	loseNode(ch *channel)
}

// The versions. A new Server is V42.
var (
	V42 Version = v42{}
	V43 Version = v43{}
)

// A returnCause is why a delivered message goes back to its queue.
type returnCause int

const (
	failed   returnCause = iota // basic.reject, or its channel has closed
	released                    // basic.nack, basic.recover, a timeout or a lost node
)

// SetVersion restarts the broker as another version: every connection is cut,
// and queues keep their arguments and messages.
func (s *Server) SetVersion(v Version) {
	s.do(func() {
		if s.version == v {
			return
		}
		s.dropAll()
		s.version = v
		for _, q := range s.queues {
			if q.kind == quorum {
				q.rebuildBacklog()
			}
			q.configure()
		}
	})
}

// rebuildBacklog sorts a quorum queue's messages into the lanes of its version.
func (q *queue) rebuildBacklog() {
	old := q.ready
	q.ready = q.server.version.quorumBacklog()
	for _, l := range old.lanes {
		for _, e := range l {
			if e.lane == old.returnedLane() {
				e.lane = q.ready.returnedLane()
			} else {
				e.lane = q.laneOf(e.message)
			}
			e.size = q.sizeOf(e.message)
			q.ready.push(e)
		}
	}
}

// LoseNode cuts every connection as the loss of a cluster's node does, when the
// clients were on that node and the queues are on others.
func (s *Server) LoseNode() {
	s.do(func() {
		for c := range s.conns {
			for _, id := range sortedKeys(c.channels) {
				s.version.loseNode(c.channels[id])
			}
		}
		s.dropAll()
	})
}
