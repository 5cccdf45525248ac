package remote

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// refusalMemory is how long an Observer does not repeat a call that the broker has refused, and so logged.
	refusalMemory = time.Minute

	// forgetAfter is how long an Observer keeps its bindings for a name that nobody asks about.
	forgetAfter = 5 * time.Minute
)

var errObserverClosed = errors.New("the observer is closed")

// An Observer looks at queues and their workers. What it declares is deleted when it closes.
// It is safe for concurrent use.
type Observer struct {
	conn  *link.Conn
	key   string // the routing key of its bindings
	calls calls

	opening ioMutex
	inbox   *inbox
	read    chan struct{} // closed when inbox delivers no more

	mu      sync.Mutex
	targets map[string]*target
	sweptAt time.Time
	closed  bool
}

// A target is what an Observer keeps for one name.
type target struct {
	names   topology.Control
	usedAt  time.Time             // guarded by Observer.mu
	boundTo atomic.Pointer[inbox] // the one that is bound to names.Workers

	mu          ioMutex
	watch       pauseWatch
	lookRefused refusal
	bindRefused refusal
	quietUntil  time.Time // there is no Running exchange and none can be declared, so each look would be logged
}

// An ioMutex is held across calls to the broker. A wait for a sync.Mutex would stop virtual time.
type ioMutex chan struct{}

func (m ioMutex) Lock()   { m <- struct{}{} }
func (m ioMutex) Unlock() { <-m }

// A refusal remembers that a permission is missing.
type refusal struct {
	err error
	at  time.Time
}

// try calls f, unless it was refused a short time ago.
func (r *refusal) try(f func() error) error {
	if r.err != nil && time.Since(r.at) < refusalMemory {
		return r.err
	}
	err := f()
	if topology.AccessRefused(err) {
		*r = refusal{err, time.Now()}
	}
	return err
}

// NewObserver returns an Observer, which does nothing until it is asked. Call Close when done.
func NewObserver(conn *link.Conn) *Observer {
	return &Observer{conn: conn, key: newID(), opening: make(ioMutex, 1), targets: map[string]*target{}}
}

// Close releases what the Observer has on the broker. It waits for that for up to a second, and is safe to call again.
func (o *Observer) Close() {
	o.mu.Lock()
	targets := slices.Collect(maps.Values(o.targets))
	o.closed, o.targets = true, nil
	o.mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		o.closeInbox(targets)
	}()
	chans.Within(done, leaveTimeout)
}

func (o *Observer) closeInbox(targets []*target) {
	var exchanges []string
	for _, t := range targets {
		if t.boundTo.Load() != nil {
			exchanges = append(exchanges, t.names.Workers)
		}
	}
	o.opening.Lock()
	defer o.opening.Unlock()
	if o.inbox != nil {
		o.inbox.close(o.conn.Context(), o.key, exchanges...)
		<-o.read
		o.inbox = nil
	}
}

// Paused reports whether an operator has paused name. From the third call for a name on, the broker logs
// nothing until that changes. The first call declares nothing.
//
// Without the permissions, and with no worker that has remote control on, the answer can be a minute old.
func (o *Observer) Paused(ctx context.Context, name string) (bool, error) {
	t, err := o.target(name)
	if err != nil {
		return false, err
	}
	paused, err := link.Lookup(ctx, o.conn.Consume, func(s *link.Session) (paused bool, err error) {
		if err := checkVhost(s, t.names); err != nil {
			return false, err
		}
		o.sweep()
		t.mu.Lock()
		defer t.mu.Unlock()
		if time.Now().Before(t.quietUntil) {
			return false, nil
		}
		err = t.lookRefused.try(func() (err error) {
			paused, err = t.watch.look(observerMarkers{o, t, s})
			if errors.Is(err, errCannotDeclare) {
				t.quietUntil, err = time.Now().Add(refusalMemory), nil
			}
			return err
		})
		return paused, err
	})
	return paused, explain(t.names, err)
}

var errCannotDeclare = errors.New("no permission to declare the Running exchange")

// observerMarkers implements markers. The target is locked.
type observerMarkers struct {
	o *Observer
	t *target
	s *link.Session
}

func (m observerMarkers) exists(exchange string) (bool, error) {
	return topology.Exists(topology.FindExchange(m.s, exchange))
}

func (m observerMarkers) deleteRunning() error { return deleteExchange(m.s, m.t.names.Running) }

// declareRunning falls back on the workers' own, for a user who may only look.
func (m observerMarkers) declareRunning() error {
	_, err := m.o.bind(m.s, m.t, m.t.names.Running)
	if !topology.AccessRefused(err) {
		return err
	} else if running, err := m.exists(m.t.names.Running); running || err != nil {
		return err
	}
	return errCannotDeclare
}

// target returns what is kept for name.
func (o *Observer) target(name string) (*target, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, errObserverClosed
	} else if name == "" {
		return nil, errNoName
	}
	t := o.targets[name]
	if t == nil {
		names := topology.ControlOf(name)
		t = &target{names: names, mu: make(ioMutex, 1), watch: pauseWatch{names: names}}
		o.targets[name] = t
	}
	t.usedAt = time.Now()
	return t, nil
}

// Forget says that nobody will ask about name any more. The next call of Paused releases what is kept for it.
func (o *Observer) Forget(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t := o.targets[name]; t != nil {
		t.usedAt, o.sweptAt = time.Time{}, time.Time{}
	}
}

// sweep forgets the names that nobody asks about any more.
func (o *Observer) sweep() {
	var exchanges []string
	o.mu.Lock()
	if time.Since(o.sweptAt) >= forgetAfter {
		o.sweptAt = time.Now()
		for name, t := range o.targets {
			if time.Since(t.usedAt) >= forgetAfter {
				delete(o.targets, name)
				exchanges = append(exchanges, t.names.Workers, t.names.Running)
			}
		}
	}
	o.mu.Unlock()
	if len(exchanges) == 0 {
		return
	}
	if in := o.liveInbox(); in != nil {
		for _, exchange := range exchanges {
			_ = in.unbind(o.key, exchange) // if this fails, the binding goes with the inbox
		}
	}
}

// bind binds the inbox to one of the exchanges of t, which is locked.
func (o *Observer) bind(s *link.Session, t *target, exchange string) (in *inbox, err error) {
	err = t.bindRefused.try(func() (err error) {
		if in, err = o.openInbox(s, t.names); err != nil {
			return err
		}
		return in.bind(exchange, o.key)
	})
	return in, err
}

// liveInbox returns the inbox, or nil if there is none that works.
func (o *Observer) liveInbox() *inbox {
	o.opening.Lock()
	defer o.opening.Unlock()
	if !o.listening() {
		return nil
	}
	return o.inbox
}

// listening is called with opening held.
func (o *Observer) listening() bool {
	return o.inbox != nil && !o.inbox.session.Lost() && !chans.IsClosed(o.read)
}

// openInbox returns the one inbox for all names. It is named after the first that needs it, so that the same permissions cover it.
func (o *Observer) openInbox(s *link.Session, c topology.Control) (*inbox, error) {
	o.opening.Lock()
	defer o.opening.Unlock()
	o.mu.Lock()
	closed := o.closed
	o.mu.Unlock()
	switch {
	case closed:
		return nil, errObserverClosed
	case o.listening():
		return o.inbox, nil
	}
	in, err := openInbox(s, c, s.Channel)
	if err != nil {
		return nil, err
	}
	read := make(chan struct{})
	o.inbox, o.read = in, read
	go func() {
		defer close(read)
		for d := range in.deliveries {
			o.calls.deliver(&d)
		}
		_ = in.ch.Close() // in case only its queue was deleted
	}()
	return in, nil
}
