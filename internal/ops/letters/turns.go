package letters

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// maxWait is how long an operation waits for its turn.
	maxWait = 2 * time.Minute

	pollInterval = 100 * time.Millisecond

	// An operation that waits subscribes for askFor, about once in askEvery, so that the holder sees it.
	// If it stayed subscribed, those that wait would keep each other out.
	askFor   = 3 * pollInterval
	askEvery = 2 * time.Second

	// ownConsumers are those of an operation that has its turn: one from here, and one from package dlx.
	ownConsumers = 2
)

// ErrBusy means that another operation did not let go of the letters.
var ErrBusy = errors.New("another operation holds the dead letters")

// turns lets one operation at a time read a dead-letter queue. Two at once would each see only
// some of the letters, and would put them back out of order.
//
// Every dlx operation is a consumer of the queue Q.dlq.changes. So one that subscribes there, and then
// finds that it is the only consumer, has the letters to itself. Its turn ends with its connection.
// If it may not use that queue, it takes turns only with those of this process.
type turns struct {
	conn    *link.Conn
	name    string
	local   chan struct{}
	waiting atomic.Int32 // for local
}

func newTurns(conn *link.Conn, deadQueue string) *turns {
	return &turns{conn: conn, name: deadQueue, local: make(chan struct{}, 1)}
}

// take runs f once no other operation runs, unless stop is closed first. wanted is closed if another one waits meanwhile.
func (t *turns) take(ctx context.Context, stop <-chan struct{}, p *Progress, f func(wanted <-chan struct{}) error) error {
	ctx, cancel := withStop(ctx, stop)
	defer cancel()
	waiting, stopWaiting := context.WithTimeoutCause(ctx, maxWait,
		fmt.Errorf("%w of %q, and has not ended within %v; let it finish, or stop it", ErrBusy, t.name, maxWait))
	defer stopWaiting()
	defer p.Waiting.Store(false)
	if chans.IsClosed(stop) {
		return ErrStopped
	} else if !t.takeLocal(waiting, p) {
		return context.Cause(waiting)
	}
	defer func() { <-t.local }()

	// The turn outlasts ctx, since f still puts letters back after that has ended.
	holding, release := context.WithCancel(t.conn.Context())
	defer release()
	granted, wanted := make(chan struct{}), make(chan struct{})
	go t.hold(holding, p, granted, sync.OnceFunc(func() { close(wanted) }))
	select {
	case <-granted:
	case <-waiting.Done():
		if down := t.conn.Consume.Err(); down != nil && ctx.Err() == nil { // it was not waiting for another operation
			return down
		}
		return context.Cause(waiting)
	}
	p.Waiting.Store(false)
	p.Read.Store(0)
	return f(wanted)
}

func (t *turns) takeLocal(ctx context.Context, p *Progress) bool {
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	p.Waiting.Store(len(t.local) > 0)
	select {
	case t.local <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// hold gets the turn and keeps it until ctx ends. It has a goroutine of its own, since a call to the broker can hang.
func (t *turns) hold(ctx context.Context, p *Progress, granted chan<- struct{}, wanted func()) {
	ch := t.await(ctx, p)
	if ch != nil {
		defer func() { _ = ch.Close() }()
	}
	close(granted)
	for link.Sleep(ctx, 2*pollInterval) {
		if t.waiting.Load() > 0 || ch != nil && t.consumers(ch) > ownConsumers {
			wanted()
		}
	}
}

// await returns a channel that is the only consumer, or nil if there can be none.
func (t *turns) await(ctx context.Context, p *Progress) *amqp.Channel {
	for stay := time.Duration(0); ; {
		s, err := t.conn.Consume.Session(ctx)
		if err != nil {
			return nil
		}
		ch := loss.Announce(s, t.name)
		if ch == nil && !s.Lost() {
			return nil
		} else if ch != nil {
			if t.consumers(ch) == 1 {
				return ch
			}
			p.Waiting.Store(ctx.Err() == nil)
			link.Sleep(ctx, stay)
			_ = ch.Close()
		}
		if stay = 0; t.staysBusy(ctx, s) {
			stay = askFor
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

// staysBusy waits, without subscribing, until there is no consumer. It gives up after about askEvery.
func (t *turns) staysBusy(ctx context.Context, s *link.Session) (busy bool) {
	giveUp := time.Now().Add(askEvery/2 + rand.N(askEvery))
	for link.Sleep(ctx, rand.N(2*pollInterval)) {
		_ = s.With(func(ch *amqp.Channel) error { busy = t.consumers(ch) > 0; return nil })
		if !busy || s.Lost() || time.Now().After(giveUp) {
			break
		}
	}
	return busy
}

// consumers counts those of the changes queue. It returns 0 if ch is lost.
// It declares the queue, since that may have expired, and a user may be refused a passive declare.
func (t *turns) consumers(ch *amqp.Channel) int {
	changes, _ := topology.ChangesQueue(t.name)
	q, _ := ch.QueueDeclare(changes.Name, changes.Durable, false, false, false, changes.Args)
	return q.Consumers
}
