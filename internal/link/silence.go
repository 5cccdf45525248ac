package link

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// After an error that ends a connection, RabbitMQ stops the connection's channels, and waits
// for those that hang in a call. It sends connection.close only then, which can be a minute later.
// Until then it reads nothing and delivers nothing, but its heartbeats go on.
//
// A node opens a channel without asking other nodes. So a channel.open that gets no answer,
// while no other frame arrives either, shows this state. It needs no extra request:
// a call that hangs is repeated on a new channel.

const (
	silenceCheckInterval = 250 * time.Millisecond

	// minSilenceLimit keeps a short heartbeat from ending the connections of a busy broker.
	minSilenceLimit = 10 * time.Second
)

var errSilent = errors.New("the broker does not answer on this connection")

// A silenceWatch finds out that the broker has stopped serving a Session, and then ends it.
type silenceWatch struct {
	received func() uint64 // grows with each frame that is not a heartbeat
	blocked  func() bool   // an alarm explains the silence, and a new connection would not help
	fail     func(error)   // ends the Session
	limit    time.Duration // 0 is none

	mu      sync.Mutex
	waiting int // channels that are being opened
	timer   *time.Timer
	seen    uint64    // the value of received at since
	since   time.Time // when the silence began
}

// watchSilence returns the watch for s. Only the consuming socket has one: the broker also stops
// reading from a publisher to slow it down, and a new connection would repeat its messages.
func (l *Link) watchSilence(s *Session) *silenceWatch {
	if l != l.conn.Consume {
		return nil
	}
	w := &silenceWatch{
		received: s.sock.filter.received.Load,
		blocked:  func() bool { return l.State().Blocked != "" },
		fail:     func(err error) { _ = s.sock.closeOnError(err) },
	}
	if heartbeat := s.conn.Config.Heartbeat; heartbeat > 0 {
		w.limit = max(2*heartbeat, minSilenceLimit)
	}
	return w
}

// begin counts a channel.open until end is called. w may be nil.
func (w *silenceWatch) begin() (end func()) {
	if w == nil {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting++; w.waiting == 1 {
		w.seen, w.since = w.received(), time.Now()
		if w.timer == nil {
			w.timer = time.AfterFunc(silenceCheckInterval, w.check)
		} else {
			w.timer.Reset(silenceCheckInterval)
		}
	}
	return w.end
}

func (w *silenceWatch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting--; w.waiting == 0 {
		w.timer.Stop()
	}
}

func (w *silenceWatch) check() {
	blocked := w.blocked()
	w.mu.Lock()
	defer w.mu.Unlock()
	switch received := w.received(); {
	case w.waiting == 0:
		return
	case received != w.seen || blocked:
		w.seen, w.since = received, time.Now()
	case w.limit > 0 && time.Since(w.since) >= w.limit:
		w.fail(fmt.Errorf("%w: it has sent nothing but heartbeats for %v", errSilent, w.limit))
		return
	}
	w.timer.Reset(silenceCheckInterval)
}

// err returns errSilent once the silence has lasted for SlowCallTimeout. w may be nil.
func (w *silenceWatch) err() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting > 0 && w.received() == w.seen && time.Since(w.since) >= SlowCallTimeout {
		return errSilent
	}
	return nil
}

// SilenceErr returns an error while the consuming socket is connected but the broker does not serve it.
func (c *Conn) SilenceErr() error { return c.Consume.silence.Load().err() }
