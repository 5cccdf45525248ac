// Package streamfront serves RabbitMQ's stream protocol in memory, for the streams of an embedded
// broker. It is for tests, and has only what ackq's own client uses. It shares no protocol code with that.
//
// It acts as two nodes, each with a replica of every stream. It checks no login, and expects
// that no stream is deleted or loses messages to retention. No offset holds a stored position.
//
// One lock guards all state, and nothing blocks while it is held, so it can run on virtual time.
package streamfront

import (
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/server"
)

// URL names the first node. A client learns of the other from the metadata.
const URL = "rabbitmq-stream://node0"

const (
	nodes = 2
	port  = 5552

	// deliveryDelay lets messages that are published one by one share a chunk.
	deliveryDelay = time.Millisecond
)

func host(node int) string { return "node" + strconv.Itoa(node) }

// A Front is safe for concurrent use.
type Front struct {
	broker *server.Server

	mu       sync.Mutex
	random   *rand.Rand
	logs     map[string]*log // by stream
	conns    []*Conn         // that are open at this end
	leader   int             // of every stream
	electing bool
}

// New returns a Front for a broker, and becomes its Observer. The seed decides the sizes of chunks.
func New(broker *server.Server, seed uint64) *Front {
	f := &Front{broker: broker, random: rand.New(rand.NewPCG(seed, 0)), logs: map[string]*log{}}
	broker.Observe(observer{f})
	return f
}

func (f *Front) do(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// Connect returns the client's end of a connection to the node at an address.
func (f *Front) Connect(address string) (*Conn, error) {
	for node := range nodes {
		if address == net.JoinHostPort(host(node), strconv.Itoa(port)) {
			c := newConn(f, node)
			f.do(func() { f.conns = append(f.conns, c) })
			return c, nil
		}
	}
	return nil, errors.New("no such host")
}

// Close drops every connection.
func (f *Front) Close() {
	f.do(func() {
		for _, c := range slices.Clone(f.conns) {
			c.drop()
		}
	})
}

// Elect sets whether the streams are without a leader. An election ends every subscription
// and publisher with a metadata update, and afterwards the other node leads.
func (f *Front) Elect(on bool) {
	f.do(func() {
		if on && !f.electing {
			f.leader = (f.leader + 1) % nodes
			for _, c := range f.conns {
				c.endStreams()
			}
		}
		f.electing = on
	})
}

// deliverSoon takes no lock, since it is called with the broker's held.
func (f *Front) deliverSoon() {
	time.AfterFunc(deliveryDelay, func() {
		f.do(func() {
			for _, c := range f.conns {
				c.deliverAll()
			}
		})
	})
}

// An observer learns of the messages that come over AMQP.
type observer struct{ front *Front }

func (observer) Accepts(string, server.Message) bool { return false }
func (observer) DeadLettered(string, server.Message) {}

func (o observer) Published(string, server.Message, string) { o.front.deliverSoon() }
