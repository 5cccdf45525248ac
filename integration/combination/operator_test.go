package combination_test

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	ackqlink "github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
)

// An operator steers the members by remote control, one fault at a time.
type operator struct {
	busy     atomic.Bool
	pausedAt atomic.Pointer[time.Time] // nil unless its pause is certainly in force
	retried  atomic.Bool               // it has ended waits early
}

func isSteered(p *plan) bool { return p.cfg.RemoteControl }

// operate calls f with a connection that no fault cuts, unless the operator is busy.
func (w *world) operate(f func(context.Context, *ackqlink.Conn)) {
	if w.operator.busy.Swap(true) {
		return
	}
	defer w.operator.busy.Store(false)
	ctx, dial := context.Background(), func(context.Context, string, string) (net.Conn, error) { return w.broker.Connect() }
	conn, err := broker.Dialer{NetDial: dial, Logger: w.history.logger("operator"), Heartbeat: time.Minute}.Dial(ctx, brokerURL)
	if w.check(err); err == nil {
		defer conn.Close()
		f(ctx, handle.Link(conn))
	}
}

func operatorPause(w *world, _ *member, lasts time.Duration) {
	w.operate(func(ctx context.Context, conn *ackqlink.Conn) {
		w.check(remote.SetPaused(ctx, conn, w.owner(), true))
		now := time.Now()
		w.operator.pausedAt.Store(&now)
		_ = sleep(w.ctx, lasts)
		w.operator.pausedAt.Store(nil)
		w.check(remote.SetPaused(ctx, conn, w.owner(), false))
	})
}

func operatorRetry(w *world, _ *member, _ time.Duration) {
	w.operate(func(ctx context.Context, conn *ackqlink.Conn) {
		w.operator.retried.Store(true)
		n, err := remote.RetryNow(ctx, conn, w.owner())
		w.history.logf("RetryNow returned %d, %v", n, err) // an alarm makes it fail
	})
}

// checkNotPaused is rule 7: a process that starts during an operator's pause runs no handler.
func (p *process) checkNotPaused() {
	if at := p.world.operator.pausedAt.Load(); at != nil && p.born.After(*at) {
		p.world.history.failf("rule 7: %s has started during an operator's pause, and runs a handler", p.name)
	}
}
