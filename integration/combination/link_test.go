package combination_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/integration/internal/streamfront"
)

// A link is the network between one process and the broker.
type link struct {
	world  *world
	wasCut atomic.Bool

	mu      sync.Mutex
	sockets []*socket
	down    bool // for good

	resumes       []func() // of the sockets that are stalled
	losesConfirms *dice    // nil unless it does
}

type sockets int

const (
	allSockets sockets = iota
	consumingSockets
	publishingSockets
	streamSockets // those for the stream protocol, which also count as consuming
)

func (l *link) dial(context.Context, string, string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down || l.world.outages.on() {
		return nil, errors.New("connection refused")
	}
	conn, err := l.world.broker.Connect()
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: conn, latency: l.world.latency}
	l.sockets = append(l.sockets, s)
	return s, nil
}

func (l *link) cut(which sockets) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.sockets {
		if s.isOf(which) {
			s.wasCut.Store(true)
			_ = s.Close()
		}
	}
	if which == allSockets || which == consumingSockets {
		l.wasCut.Store(true)
		l.world.linkWasCut.Store(true)
	}
}

// cutUnseen cuts the link so that the broker learns of it only by its heartbeats.
func (l *link) cutUnseen() {
	l.mu.Lock()
	for _, s := range l.sockets {
		s.unseen.Store(true)
	}
	l.mu.Unlock()
	l.cut(allSockets)
}

func (l *link) cutForGood() {
	l.mu.Lock()
	l.down = true
	l.mu.Unlock()
	l.cut(allSockets)
}

// A socket delays what it reads, so that a cut can lose what is in transit.
type socket struct {
	net.Conn
	stream                    *streamfront.Conn // nil for AMQP
	latency                   time.Duration
	publishes, wasCut, unseen atomic.Bool
}

func (s *socket) isOf(which sockets) bool {
	if which == streamSockets {
		return s.stream != nil
	}
	return which == allSockets || s.publishes.Load() == (which == publishingSockets)
}

func (s *socket) Close() error {
	if s.unseen.Load() {
		return s.SetDeadline(time.Now())
	}
	return s.Conn.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	if s.wasCut.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Conn.Read(p)
	if n > 0 && s.latency > 0 {
		if time.Sleep(s.latency); s.wasCut.Load() {
			return 0, net.ErrClosed
		}
	}
	return n, err
}

// confirmSelect is the method frame by which a publishing socket is known.
const confirmSelect = "\x00\x00\x00\x05\x00\x55\x00\x0a"

func (s *socket) Write(p []byte) (int, error) {
	if s.wasCut.Load() {
		return 0, net.ErrClosed
	}
	if bytes.Contains(p, []byte(confirmSelect)) {
		s.publishes.Store(true)
	}
	return s.Conn.Write(p)
}
