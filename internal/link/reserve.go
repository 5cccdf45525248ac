package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// returnWithin is how long a Reservation waits for borrowed channels to close.
const returnWithin = 5 * time.Second

// A Need is a number of lasting channels on each socket.
type Need struct {
	Consume, Publish int

	// Spare keeps one channel of the consuming socket for Session.Channel. All who ask share it.
	Spare bool
}

// A claim is what one Reservation, or all, have of one socket.
type claim struct {
	own     int
	sharers int // of the spare channel
}

func (c claim) spare() int { return min(c.sharers, 1) }
func (c claim) total() int { return c.own + c.spare() }

func (n Need) consuming() claim {
	if n.Spare {
		return claim{own: n.Consume, sharers: 1}
	}
	return claim{own: n.Consume}
}

func (n Need) publishing() claim { return claim{own: n.Publish} }

// A Reservation keeps channels free for Session.ReservedChannel, across reconnects.
type Reservation struct {
	conn *Conn

	mu       sync.Mutex
	held     Need
	released bool
}

// Reserve sets channels aside, or says what is lacking.
func (c *Conn) Reserve(ctx context.Context, need Need) (*Reservation, error) {
	r := &Reservation{conn: c}
	if err := r.Resize(ctx, need); err != nil {
		return nil, err
	}
	return r, nil
}

// Resize changes r, unless it fails or r has been released. Shrinking never fails.
func (r *Reservation) Resize(ctx context.Context, need Need) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.released {
		return nil
	}
	in, out := r.conn.Consume.budget, r.conn.Publish.budget
	if err := in.reserve(ctx, r.held.consuming(), need.consuming(), in.channelMax()); err != nil {
		return err
	}
	// The publishing socket may not have connected yet, but it goes to the same broker.
	if err := out.reserve(ctx, r.held.publishing(), need.publishing(), cmp.Or(out.channelMax(), in.channelMax())); err != nil {
		in.replace(need.consuming(), r.held.consuming())
		return err
	}
	r.held = need
	return nil
}

// Release gives the channels back. It is safe to call again.
func (r *Reservation) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conn.Consume.budget.replace(r.held.consuming(), claim{})
	r.conn.Publish.budget.replace(r.held.publishing(), claim{})
	r.held, r.released = Need{}, true
}

// swap replaces one claim with another. The caller holds mu.
func (b *budget) swap(from, to claim) {
	b.reserved.own += to.own - from.own
	b.reserved.sharers += to.sharers - from.sharers
}

func (b *budget) replace(from, to claim) { b.update(func() { b.swap(from, to) }) }

// reserve is replace, unless the channels are lacking.
func (b *budget) reserve(ctx context.Context, from, to claim, limit int) (err error) {
	b.update(func() {
		before := b.reserved.total()
		b.swap(from, to) // first, so that no more are borrowed
		more, left := b.reserved.total()-before, max(limit-b.keep-before, 0)
		if more > left {
			err = fmt.Errorf("it needs %d more of the %s socket's channels, and channel_max is %d, which leaves %d (%s); %s",
				more, b.socket, limit, left, b.holders, moreChannels)
		} else if more > 0 {
			err = b.awaitBorrowed(ctx)
		}
		if err != nil {
			b.swap(to, from)
		}
	})
	return err
}

// awaitBorrowed waits until all that is reserved can be opened. The caller holds mu.
func (b *budget) awaitBorrowed(ctx context.Context) error {
	grace, cancel := context.WithTimeout(ctx, returnWithin)
	defer cancel()
	for c := b.current; c != nil && c.overdrawn(); c = b.current {
		if b.wait(grace) != nil {
			return errors.Join(ctx.Err(), fmt.Errorf("channel_max is %d, and WithChannel or other long calls hold the last %d of the %s socket's channels; "+
				"try again when those have ended, or %s", c.limit, c.borrowed(), b.socket, moreChannels))
		}
	}
	return nil
}
