// Package server is the embedded broker: AMQP 0-9-1 as RabbitMQ 4.2 or 4.3
// speaks it, in memory. It imports none of ackq's client packages.
//
// One lock guards all state. Nothing blocks while it is held: what a client
// should receive is queued for its connection's writer.
package server

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// The one login.
const (
	User     = "guest"
	Password = "guest"
)

// RabbitMQ's defaults.
const (
	frameMax       = 131072
	channelMax     = 2047
	heartbeat      = 60 // seconds
	maxMessageSize = 16 << 20
	ackTimeout     = 30 * time.Minute

	// deadLetterRetry is how long at-least-once dead-lettering waits before it
	// tries a missing or full target again.
	deadLetterRetry = 3 * time.Minute
)

// ErrRefused is the error of an in-memory connection that is refused.
var ErrRefused = errors.New("connection refused")

// A Server is safe for concurrent use.
type Server struct {
	vhost string // the only one
	tasks sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // after anything has happened
	now     time.Time // when the current do began, so that what happens together has one deadline
	version Version

	deadLetterRetry time.Duration // zero for the default

	exchanges map[string]*exchange
	queues    map[string]*queue
	policies  []*policy
	conns     map[*conn]bool
	dirty     []*queue // queues that may have something to deliver or expire
	names     int      // server-made names so far

	replyConsumers map[string]*replyConsumer // by address

	observer Observer // nil unless Observe was called

	refusing, blocking, nacking, closed bool
}

// New returns a Server with RabbitMQ's built-in exchanges.
func New() *Server { return NewVhost("/") }

// NewVhost is New for a Server whose one vhost has another name.
func NewVhost(name string) *Server {
	s := &Server{vhost: name, version: V42, exchanges: map[string]*exchange{}, queues: map[string]*queue{}, conns: map[*conn]bool{}}
	s.changed.L = &s.mu
	for name, kind := range map[string]string{
		"": direct, "amq.direct": direct, "amq.fanout": fanout, "amq.topic": topic, "amq.headers": headers, "amq.match": headers,
	} {
		s.exchanges[name] = &exchange{name: name, kind: kind, durable: true}
	}
	return s
}

// do runs f with the lock held, and then advances the queues that f changed. That happens here
// and not inside f, so that a chain of dead letters never recurses.
func (s *Server) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.now = time.Now()
	f()
	for len(s.dirty) > 0 {
		q := s.dirty[0]
		s.dirty = s.dirty[1:]
		q.dirty = false
		q.advance()
	}
	s.changed.Broadcast()
}

// after runs f as do does, once d has passed.
func (s *Server) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		s.do(func() {
			if !s.closed {
				f()
			}
		})
	})
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

func (s *Server) newName(prefix string) string {
	s.names++
	return fmt.Sprintf("%s-%022d", prefix, s.names)
}

// Serve accepts connections until l is closed.
func (s *Server) Serve(l net.Listener) {
	s.spawn(func() {
		for {
			switch nc, err := l.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of file descriptors, most likely
				time.Sleep(10 * time.Millisecond)
			case !s.accept(nc):
				_ = nc.Close()
			}
		}
	})
}

// Connect returns the client's end of a connection that uses no network.
func (s *Server) Connect() (net.Conn, error) {
	client, server := net.Pipe()
	if !s.accept(&bufferedConn{Conn: server}) {
		return nil, ErrRefused
	}
	return client, nil
}

func (s *Server) accept(nc net.Conn) (ok bool) {
	s.do(func() {
		if ok = !s.refusing && !s.closed; !ok {
			return
		}
		if buffered, ok := nc.(*bufferedConn); ok {
			buffered.more.L = &buffered.mu
			s.spawn(buffered.fill)
		}
		if tcp, ok := nc.(*net.TCPConn); ok { // or the kernel would hide megabytes of congestion
			_ = tcp.SetWriteBuffer(pauseDeliveryBytes)
		}
		c := newConn(s, nc)
		s.conns[c] = true
		s.spawn(c.read)
		s.spawn(c.out.run)
	})
	return ok
}

func (s *Server) spawn(f func()) {
	s.tasks.Add(1)
	go func() {
		defer s.tasks.Done()
		f()
	}()
}

// Close drops every connection and waits for them. Close any listener first.
func (s *Server) Close() {
	s.do(func() {
		s.closed = true
		s.dropAll()
		for _, q := range s.queues {
			q.remove()
		}
	})
	s.tasks.Wait()
}

// DropConnections cuts every connection, without connection.close.
func (s *Server) DropConnections() { s.do(s.dropAll) }

func (s *Server) dropAll() {
	for c := range s.conns { // first, so that one connection's requeued messages are not sent to another
		c.out.finish()
	}
	for c := range s.conns {
		c.drop()
	}
}

// RefuseConnections sets whether new connections are refused.
func (s *Server) RefuseConnections(on bool) { s.do(func() { s.refusing = on }) }

// BlockPublishers sets whether a connection stops being read once it publishes.
func (s *Server) BlockPublishers(on bool) { s.do(func() { s.blocking = on }) }

// NackPublishes sets whether every message that would reach a queue is refused.
func (s *Server) NackPublishes(on bool) { s.do(func() { s.nacking = on }) }
