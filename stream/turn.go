package stream

import (
	"context"

	"github.com/ackq/ackq/health"
)

// A turn is the time for which a group gives a partition to this member.
type turn struct {
	ctx  context.Context // ends when the lock should be freed
	end  context.CancelFunc
	done chan struct{} // closed once it is
}

// beginTurn returns nil if given ends, or the partition stops, before it has taken the turn.
func (p *partition) beginTurn(given context.Context) *turn {
	t := &turn{done: make(chan struct{})}
	t.ctx, t.end = context.WithCancel(p.ctx)
	select {
	case p.turns <- t:
		return t
	case <-given.Done():
	case <-p.ctx.Done():
	}
	t.end()
	return nil
}

// takeTurns reads during each turn, until Stop. A member that does not balance has one turn with no end.
func (p *partition) takeTurns() {
	for p.ctx.Err() == nil {
		select {
		case t := <-p.turns:
			p.readInTurn(t.ctx)
			close(t.done)
		case <-p.r.membership.unbalanced:
			p.readInTurn(p.ctx)
		case <-p.ctx.Done():
		}
	}
}

func (p *partition) readInTurn(ctx context.Context) {
	p.mu.Lock()
	p.inTurn, p.state, p.err = true, health.Subscribing, nil
	p.mu.Unlock()
	if p.read(ctx); p.ctx.Err() != nil { // a shutdown still reports what was not stored
		return
	}
	p.enterStandby()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inTurn, p.leaving, p.overtime = false, false, false
	p.notifyChanged()
}
