package letters

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
)

const (
	// A change with a Rate lets go of the letters after shortestTurn if another operation waits, and after
	// longestTurn in any case: the broker's consumer timeout would take them back.
	shortestTurn = 2 * time.Second
	longestTurn  = 5 * time.Minute

	// turnPause lets the operation that waits go first.
	turnPause = 5 * pollInterval
)

// A Change is a replay or a deletion.
type Change struct {
	Selection

	// Rate is the most letters a second. Zero is no limit.
	Rate float64

	// Stop ends the change when it is closed. Unlike the end of its context, that keeps the other letters in order.
	Stop <-chan struct{}

	// Progress may be nil.
	Progress *Progress
}

// Replay sends the selected letters back to their queue. It returns how many, even with an error.
func (q *Queue) Replay(ctx context.Context, c Change) (int, error) {
	return q.change(ctx, c, q.dead.Replay)
}

// Delete deletes the selected letters. It returns how many, even with an error.
func (q *Queue) Delete(ctx context.Context, c Change) (int, error) {
	return q.change(ctx, c, q.dead.Purge)
}

type operation func(context.Context, dlx.Filter) (int, error)

// change applies op in as many passes as it needs. Each pass leaves the Set of the letters that it did
// not get to, so a later one takes none that has arrived since, such as one that has failed again.
func (q *Queue) change(ctx context.Context, c Change, op operation) (done int, _ error) {
	c.Progress = cmp.Or(c.Progress, new(Progress))
	limiter := rate.NewLimiter(rate.Inf, 0)
	if c.Rate > 0 { // 10 ms of burst make up for timers that fire late
		limiter = rate.NewLimiter(rate.Limit(c.Rate), 1+int(min(c.Rate/100, 1e6)))
	}
	var unreadable error // it does not keep the others from being taken
	for c.Set == nil || c.Set.Len() > 0 {
		p := &pass{Change: c, limiter: limiter}
		n, err := q.runPass(ctx, p, op)
		if done += n; errors.Is(err, dlx.ErrUnreadable) {
			unreadable, err = cmp.Or(unreadable, err), nil
		}
		switch {
		case err != nil:
			return done, err
		case p.rest.Len() == 0:
			return done, unreadable
		case chans.IsClosed(c.Stop):
			return done, ErrStopped
		case !link.Sleep(ctx, turnPause):
			return done, ctx.Err()
		}
		p.rest.leaveAs(c.Set)
		c.Selection = Selection{Set: &p.rest, AllowHeaderLoss: c.AllowHeaderLoss}
	}
	return 0, nil
}

// A pass is one turn of a Change.
type pass struct {
	Change
	limiter *rate.Limiter
	taken   int
	rest    Set
}

func (q *Queue) runPass(ctx context.Context, p *pass, op operation) (n int, err error) {
	err = q.turns.take(ctx, p.Stop, p.Progress, func(wanted <-chan struct{}) error {
		// turn has no deadline, ahead of which the limiter would fail.
		turn, endTurn := withStop(context.WithoutCancel(ctx), p.Stop)
		defer endTurn()
		defer context.AfterFunc(ctx, endTurn)()
		// The turn is timed from its first letter. Otherwise two changes far down a long queue would never reach theirs.
		begin := sync.OnceFunc(func() { go endWhenDue(turn, endTurn, wanted) })
		m := newMatcher(p.Selection)
		match := func(l *dlx.Letter) bool {
			if !m.matches(l) {
				return p.Progress.count(l, false)
			}
			begin()
			return p.Progress.count(l, p.takes(turn, l, m.ref))
		}
		n, err = op(ctx, dlx.Filter{Match: match, Limit: p.limit(), AllQueues: q.cfg.AllQueues, AllowHeaderLoss: p.AllowHeaderLoss})
		return err
	})
	return n, err
}

func endWhenDue(turn context.Context, end func(), wanted <-chan struct{}) {
	defer end()
	link.Sleep(turn, shortestTurn)
	select {
	case <-wanted:
	case <-time.After(longestTurn - shortestTurn):
	case <-turn.Done():
	}
}

// takes waits for the rate, and reports whether this pass takes a selected letter.
func (p *pass) takes(turn context.Context, l *dlx.Letter, ref Ref) bool {
	switch {
	case l.Unreadable && !p.AllowHeaderLoss:
		return true // package dlx leaves it, and says so
	case p.Limit > 0 && p.taken+p.rest.Len() >= p.Limit:
		return false
	case chans.IsClosed(p.Stop), p.Rate > 0 && p.limiter.Wait(turn) != nil: // with no Rate, going on is as quick as passing over the rest
		p.rest.Add(ref)
		return false
	}
	p.taken++
	return true
}
