// Package link implements broker.Conn: two sockets that reconnect, and the
// declarations to repeat after a reconnect.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/ratelimit"
	"github.com/ackq/ackq/internal/share"
	"github.com/ackq/ackq/observe"
)

// ErrClosed is broker.ErrClosed.
var ErrClosed = errors.New("broker: connection closed")

// Config is a broker.Dialer with its defaults filled in.
type Config struct {
	TLS                *tls.Config
	Logger             *slog.Logger
	NetDial            func(ctx context.Context, network, addr string) (net.Conn, error)
	Name               string
	Heartbeat, Timeout time.Duration
	Credentials        func(context.Context) (user, password string, err error)
	BackOff            func() backoff.BackOff
	Hooks              observe.Hooks
}

// A Conn has one Link for consuming and declaring, and one for publishing. The
// broker stops reading a socket that publishes during a memory alarm, and acks
// must still get through.
type Conn struct {
	Consume, Publish *Link
	Log              *quiet.Logger

	// ResendLock is a lock. It is held while resending a message that may have closed the
	// publishing socket, so that a second close identifies that message.
	ResendLock chan struct{}

	// RateLines lets the consumers that share a rate limit take turns at it.
	RateLines ratelimit.Lines

	// SuspectTurn is held by the one consumer that runs a crash suspect.
	SuspectTurn share.Turn

	// LossWatchers counts its consumers and stream readers, each of which checks queues from time to time.
	LossWatchers atomic.Int32

	// OneConsumerPerChannel is set once the broker has refused a second one. That closes the socket, so nobody tries again.
	OneConsumerPerChannel atomic.Bool

	cfg       Config
	hooks     observe.Hooks
	endpoints []endpoint
	last      atomic.Int32 // the endpoint that worked last
	dialed    atomic.Bool

	lastAnswer atomic.Pointer[time.Time]

	credentialSlots chan struct{} // the slots of credentials

	ctx   context.Context
	close context.CancelCauseFunc
	links sync.WaitGroup

	mu       sync.Mutex
	declared []*entry
}

// Dial connects the consuming socket. It keeps trying until ctx ends or the
// broker refuses.
func Dial(ctx context.Context, cfg Config, urls []string) (*Conn, error) {
	endpoints, err := parseEndpoints(urls, &cfg)
	if err != nil {
		return nil, err
	}
	c := &Conn{cfg: cfg, endpoints: endpoints, Log: quiet.New(cfg.Logger), ResendLock: make(chan struct{}, 1)}
	c.credentialSlots = make(chan struct{}, maxCredentialCalls)
	c.hooks = c.addServers(cfg.Hooks)
	c.warnAboutOptions()
	c.ctx, c.close = context.WithCancelCause(context.WithoutCancel(ctx))
	c.Consume, c.Publish = newLink(c, "consume"), newLink(c, "publish")
	if _, err := c.Consume.await(ctx, true); err != nil {
		c.close(ErrClosed) // without waiting: ctx may have ended
		return nil, err
	}
	c.dialed.Store(true)
	return c, nil
}

// Context ends, with cause ErrClosed, when the Conn is closed.
func (c *Conn) Context() context.Context { return c.ctx }

// Close closes both sockets and waits for them.
func (c *Conn) Close() {
	c.mu.Lock()
	c.close(ErrClosed)
	c.mu.Unlock()
	c.links.Wait()
}

func (c *Conn) spawn(run func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.links.Add(1)
		go func() {
			defer c.links.Done()
			run()
		}()
	}
}

// PublishErr says why the broker takes no publishes, or returns nil.
func (c *Conn) PublishErr() error { return c.Publish.Err() }

// LastAnswer returns when the broker last finished a call that has its own channel, such as a lookup
// or a declaration. Of its refusals, only "not found" counts. It is the zero time before the first.
func (c *Conn) LastAnswer() time.Time {
	if at := c.lastAnswer.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

func (c *Conn) recordAnswer() {
	now := time.Now()
	c.lastAnswer.Store(&now)
}
