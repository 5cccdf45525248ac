package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/quiet"
)

var errConnecting = errors.New("the first attempt is still under way")

// A Link is one socket to the broker. It connects on first use, and reconnects when
// the connection is lost.
type Link struct {
	conn        *Conn
	role        string
	log         *quiet.Logger
	start       sync.Once
	callSlots   chan struct{} // the slots of Do
	lookupSlots chan struct{} // the slots of Lookup
	budget      *budget
	latest      atomic.Pointer[endpoint]     // the endpoint of the latest Session
	silence     atomic.Pointer[silenceWatch] // that of the present Session

	mu      sync.Mutex
	session *Session
	changed chan struct{} // closed and replaced when session or state changes
	state   State
	expiry  expiry
}

// State describes a Link.
type State struct {
	Used       bool   // a Session has been requested
	Addr       string // where it is connected; empty when it is not
	Blocked    string // why the broker has stopped reading, if it has
	Reconnects int
	Err        error // why it is not connected
}

func newLink(c *Conn, role string) *Link {
	return &Link{
		conn: c, role: role, log: c.Log.With("socket", role), budget: newBudget(role),
		callSlots: make(chan struct{}, maxPendingCalls), lookupSlots: make(chan struct{}, maxPendingCalls), changed: make(chan struct{}),
	}
}

// State returns the Link's present state.
func (l *Link) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// ErrBlocked means that the broker has an alarm.
var ErrBlocked = errors.New("the broker has blocked publishing")

// Err says why the Link is making no progress, or returns nil.
func (l *Link) Err() error {
	switch s := l.State(); {
	case s.Err != nil:
		return fmt.Errorf("not connected: %w", s.Err)
	case s.Blocked != "":
		return fmt.Errorf("%w: %s", ErrBlocked, s.Blocked)
	}
	return nil
}

// Session waits until the Link is connected.
func (l *Link) Session(ctx context.Context) (*Session, error) { return l.await(ctx, false) }

func (l *Link) await(ctx context.Context, failFast bool) (*Session, error) {
	l.start.Do(func() {
		l.update(func() { l.state.Used, l.state.Err = true, errConnecting })
		l.conn.spawn(l.run)
	})
	for {
		l.mu.Lock()
		s, changed, err := l.session, l.changed, l.state.Err
		l.mu.Unlock()
		switch {
		case l.conn.ctx.Err() != nil:
			return nil, ErrClosed
		case s != nil && !s.Lost():
			return s, nil
		case failFast && isPermanent(err):
			return nil, err
		}
		select {
		case <-changed:
		case <-l.conn.ctx.Done():
		case <-ctx.Done():
			return nil, l.ContextErr(ctx)
		}
	}
}

// ContextErr returns the error of ctx, which has ended, with any reason that the Link makes no progress.
func (l *Link) ContextErr(ctx context.Context) error {
	if connErr := cmp.Or(l.Err(), l.silence.Load().err()); connErr != nil {
		return fmt.Errorf("%w (%w)", ctx.Err(), connErr)
	}
	return ctx.Err()
}

func (l *Link) update(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	close(l.changed)
	l.changed = make(chan struct{})
}

// run keeps the Link connected until the Conn is closed.
func (l *Link) run() {
	ctx := l.conn.ctx
	backOff := &safeBackOff{conn: l.conn}
	backOff.Reset()
	var lastAddr string
	var lostAt time.Time
	for sessions := 0; ; {
		s, err := l.connect(ctx)
		if err == nil {
			s.onSlow = func() { l.log.Warn("the broker is slow to answer; asking again", "addr", s.addr) }
			if s.reconnected = sessions > 0; s.reconnected && s.addr != lastAddr {
				Sleep(ctx, electionWait-time.Since(lostAt))
			}
			began := time.Now()
			err = l.serve(ctx, s, sessions)
			sessions, lastAddr, lostAt = sessions+1, s.addr, time.Now()
			if time.Since(began) > BackOffResetAfter {
				backOff.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		l.update(func() { l.session, l.state.Addr, l.state.Blocked, l.state.Err = nil, "", "", err })
		if s != nil {
			l.log.Warn("connection lost; reconnecting", "addr", s.addr, "error", err)
		} else if !isPermanent(err) || l.conn.dialed.Load() { // Dial returns a permanent error to its caller
			l.log.Warn("cannot connect; trying again", "error", err)
		}
		if !SleepBackOff(ctx, backOff) {
			return
		}
	}
}

const dialCallbacks = "a function in Dialer.NetDial or TLS"

// connect makes one round of attempts. A crash in the user's code is a permanent error.
func (l *Link) connect(ctx context.Context) (s *Session, err error) {
	if failure := l.conn.protect(dialCallbacks, func() { s, err = l.conn.connect(ctx, l.role) }); failure != nil {
		return nil, permanentError{fmt.Errorf("%s did not return: %w", dialCallbacks, failure)}
	}
	return s, err
}

// serve offers s to the Link's users until it is lost, and returns why.
func (l *Link) serve(ctx context.Context, s *Session, reconnects int) error {
	l.latest.Store(s.endpoint)
	s.channels = l.budget.begin(int(s.conn.Config.ChannelMax))
	defer l.budget.end()
	s.silence = l.watchSilence(s)
	l.silence.Store(s.silence)
	defer l.silence.Store(nil)
	defer l.keepRenewed(ctx, s)()

	closed := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { s.close(); close(closed) })
	defer func() {
		if !stop() {
			<-closed
		}
	}()

	// A failed declaration must not block the rest of the Link. For example, the broker
	// may still hold an exclusive queue for the old connection.
	var retry <-chan time.Time
	backOff, hooks := NewBackOff(), &l.conn.cfg.Hooks
	restore := func() {
		retry = nil
		if err := l.conn.restore(s, l); err != nil && !s.Lost() {
			l.log.Warn("cannot restore topology; trying again", "error", err)
			retry = time.After(backOff.NextBackOff())
		}
	}
	if restore(); !s.Lost() {
		l.update(func() { l.session, l.state = s, State{Used: true, Addr: s.addr, Reconnects: reconnects} })
		if reconnects > 0 {
			l.log.Info("reconnected", "addr", s.addr)
			if hooks.Reconnect != nil {
				_ = l.conn.protect("Hooks.Reconnect", hooks.Reconnect)
			}
		}
	}
	var unblocked func()
	unblock := func() {
		if unblocked != nil {
			_ = l.conn.protect("Hooks.Block", unblocked)
			unblocked = nil
		}
	}
	defer unblock()
	for blocks := s.blocks; ; {
		select {
		case <-retry:
			restore()
		case b, ok := <-blocks:
			if !ok {
				blocks = nil
				continue
			}
			l.update(func() { l.state.Blocked = b.Reason })
			if unblock(); b.Active && hooks.Block != nil {
				_ = l.conn.protect("Hooks.Block", func() { unblocked = hooks.Block(b.Reason) })
			}
			if b.Active {
				l.log.Warn("the broker has blocked publishing", "reason", b.Reason)
			} else {
				l.log.Info("the broker has unblocked publishing")
			}
		case reason := <-s.closes:
			return s.cause(reason)
		}
	}
}

// cause returns the most specific error for the end of a Session.
func (s *Session) cause(reason *amqp.Error) error {
	switch {
	case reason == nil:
		return amqp.ErrClosed
	case reason.Server:
		return reason
	case s.sock.err() != nil:
		return s.sock.err()
	}
	return fmt.Errorf("%w: %w", errUnreadable, reason)
}

var errUnreadable = errors.New("the broker sent a frame that amqp091-go cannot read; if this repeats, check any proxy in between")
