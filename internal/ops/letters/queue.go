// Package letters is what an operator can do with the dead letters of a queue: select, group,
// replay, edit and delete them. The command and the console share it.
//
// It adds to package dlx that operations take turns, so that each sees all the letters, and
// that a letter can be named exactly, whatever its ID.
package letters

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/topology"
)

// Config says whose dead letters to work on. Its fields are as in package dlx.
type Config struct {
	Queue, DeadLetterQueue string
	AllQueues              bool
}

// OriginalsQueue returns the dead-letter queue that keeps the originals of the edited letters of queue.
func OriginalsQueue(queue string) string { return topology.OriginalsQueue(queue).Name }

// A Queue is a dead-letter queue. It is safe for concurrent use.
type Queue struct {
	cfg   Config
	dead  *dlx.Queue
	turns *turns
}

// Open returns the dead-letter queue that cfg describes, or broker.ErrNotFound.
func Open(ctx context.Context, conn *broker.Conn, cfg Config) (*Queue, error) {
	dead, err := dlx.New(ctx, conn, dlx.Config{Queue: cfg.Queue, DeadLetterQueue: cfg.DeadLetterQueue})
	if err != nil {
		return nil, err
	}
	return &Queue{cfg: cfg, dead: dead, turns: newTurns(handle.Link(conn), cmp.Or(cfg.DeadLetterQueue, topology.DeadQueue(cfg.Queue)))}, nil
}

// Len returns how many letters wait and are not held by an operation, or -1 if the user may not count them.
func (q *Queue) Len(ctx context.Context) (int, error) {
	n, err := q.dead.Len(ctx)
	if errors.Is(err, broker.ErrNoPermission) {
		return -1, nil
	}
	return n, err
}

// A Selection says which letters an operation is about. The zero value selects all.
type Selection struct {
	Filter Filter
	Set    *Set // if not nil, they must be in it too
	Limit  int  // 0 is no limit

	// AllowHeaderLoss is as in dlx.Filter.
	AllowHeaderLoss bool
}

// Progress is how far an operation is. Any goroutine may read it.
type Progress struct {
	Waiting    atomic.Bool  // for another operation to let go of the letters
	Read       atomic.Int64 // letters, in the present pass
	Selected   atomic.Int64
	Unreadable atomic.Int64 // of the selected ones
}

// A Letter is a dead letter and its Ref.
type Letter struct {
	*dlx.Letter
	Ref Ref
}

// A Look is a reading of letters that leaves all in place.
type Look struct {
	Selection

	// Stop and Progress are as in a Change.
	Stop     <-chan struct{}
	Progress *Progress
}

// Each calls visit for each selected letter, oldest first. It returns how many it has visited.
// Other operations wait meanwhile, so visit should be quick.
func (q *Queue) Each(ctx context.Context, look Look, visit func(Letter) error) (n int, err error) {
	p := cmp.Or(look.Progress, new(Progress))
	err = q.turns.take(ctx, look.Stop, p, func(<-chan struct{}) error {
		m, stopped := newMatcher(look.Selection), false
		match := func(l *dlx.Letter) bool {
			stopped = chans.IsClosed(look.Stop)
			return stopped || p.count(l, m.matches(l)) // only the loop can end the browsing
		}
		for l, err := range q.dead.Browse(ctx, dlx.Filter{Match: match, Limit: look.limit(), AllQueues: q.cfg.AllQueues}) {
			if err == nil && stopped {
				err = ErrStopped
			} else if err == nil {
				err = visit(Letter{l, m.ref})
			}
			if err != nil {
				return err
			}
			n++
		}
		return nil
	})
	return n, err
}

// Pick returns the letters that look selects now, for an action that must touch no others.
func (q *Queue) Pick(ctx context.Context, look Look) (*Set, error) {
	set := new(Set)
	_, err := q.Each(ctx, look, func(l Letter) error { set.Add(l.Ref); return nil })
	return set, err
}

// limit lets a pass end with the last letter of the Set.
func (sel Selection) limit() int {
	if sel.Set != nil && (sel.Limit == 0 || sel.Set.Len() < sel.Limit) {
		return sel.Set.Len()
	}
	return sel.Limit
}

// count notes a letter that was read, and returns selected.
func (p *Progress) count(l *dlx.Letter, selected bool) bool {
	if p.Read.Add(1); selected {
		p.Selected.Add(1)
	}
	if selected && l.Unreadable {
		p.Unreadable.Add(1)
	}
	return selected
}
