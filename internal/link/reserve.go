package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// reserveTimeout is how long a Reservation waits for unreserved channels to close.
const reserveTimeout = 5 * time.Second

// A Need is a number of long-lived channels on each socket.
type Need struct {
	Consume, Publish int

	// Spare keeps one channel of the consuming socket for Session.Channel. All
	// Reservations that set it share that channel.
	Spare bool
}

// A reservedCount is how many channels of one socket are reserved, by one Reservation or by all.
type reservedCount struct {
	dedicated  int
	spareUsers int // Reservations that share the spare channel
}

func (c reservedCount) spare() int { return min(c.spareUsers, 1) }
func (c reservedCount) total() int { return c.dedicated + c.spare() }

func (n Need) consuming() reservedCount {
	if n.Spare {
		return reservedCount{dedicated: n.Consume, spareUsers: 1}
	}
	return reservedCount{dedicated: n.Consume}
}

func (n Need) publishing() reservedCount { return reservedCount{dedicated: n.Publish} }

// A Reservation keeps channels free for Session.ReservedChannel, across reconnects.
type Reservation struct {
	conn *Conn

	mu       sync.Mutex
	held     Need
	released bool
}

// Reserve reserves channels, or returns an error that says how many are missing.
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

// Release frees the channels. It is safe to call again.
func (r *Reservation) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conn.Consume.budget.replace(r.held.consuming(), reservedCount{})
	r.conn.Publish.budget.replace(r.held.publishing(), reservedCount{})
	r.held, r.released = Need{}, true
}

// swap replaces one count with another. The caller holds mu.
func (b *budget) swap(from, to reservedCount) {
	b.reserved.dedicated += to.dedicated - from.dedicated
	b.reserved.spareUsers += to.spareUsers - from.spareUsers
}

func (b *budget) replace(from, to reservedCount) { b.update(func() { b.swap(from, to) }) }

// reserve is replace, but fails if there are too few channels.
func (b *budget) reserve(ctx context.Context, from, to reservedCount, limit int) (err error) {
	b.update(func() {
		before := b.reserved.total()
		b.swap(from, to) // first, so that no more unreserved channels are opened
		more, left := b.reserved.total()-before, max(limit-b.keptFree-before, 0)
		if more > left {
			err = fmt.Errorf("it needs %d more of the %s socket's channels, and channel_max is %d, which leaves %d (%s); %s",
				more, b.socket, limit, left, b.usage, channelMaxAdvice)
		} else if more > 0 {
			err = b.awaitUnreserved(ctx)
		}
		if err != nil {
			b.swap(to, from)
		}
	})
	return err
}

// awaitUnreserved waits until all that is reserved can be opened. The caller holds mu.
func (b *budget) awaitUnreserved(ctx context.Context) error {
	waitCtx, cancel := context.WithTimeout(ctx, reserveTimeout)
	defer cancel()
	for c := b.current; c != nil && c.overcommitted(); c = b.current {
		if b.wait(waitCtx) != nil {
			return errors.Join(ctx.Err(), fmt.Errorf("channel_max is %d, and WithChannel or other long calls hold the last %d of the %s socket's channels; "+
				"try again when those have ended, or %s", c.limit, c.unreservedCount(), b.socket, channelMaxAdvice))
		}
	}
	return nil
}
