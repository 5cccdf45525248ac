package link

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A use is what a channel is open for.
type use uint8

const (
	brief    use = iota // a few calls, such as a declaration
	reserved            // lasting, and covered by a Reservation
	spare               // lasting, for a user who can do without
	lent                // for the user's own code
	uses
)

const moreChannels = "raise channel_max in the URL or in the broker's configuration, or move some of the work to another Conn"

// A budget shares out the channels of one Link, over all its Sessions.
type budget struct {
	socket  string // its name in errors
	holders string // what takes how many, for errors
	keep    int    // channels that only brief uses may have

	mu       sync.Mutex
	changed  chan struct{} // made by a waiter; closed when it should look again
	reserved claim
	current  *channels // nil between Sessions
	latest   int       // the channel_max of the latest Session; 0 before the first
}

func newBudget(role string) *budget {
	if role == "publish" {
		return &budget{socket: "publishing", holders: "a publisher, a relay, a replay, and a consumer or stream reader in Manual mode take 1 each"}
	}
	return &budget{
		socket: "consuming", keep: 1,
		holders: "a consumer takes 1, and a stream reader 1 for each partition or 2 in a group; 1 is kept for declarations, and 1 for crash protection on quorum queues",
	}
}

func (b *budget) channelMax() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.latest
}

// wait returns after the next change, or with the error of ctx. The caller holds mu.
func (b *budget) wait(ctx context.Context) error {
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	changed := b.changed
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *budget) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f(); b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// begin starts the count for a new Session, and end finishes it.
func (b *budget) begin(limit int) *channels {
	c := &channels{budget: b, limit: limit, open: map[*amqp.Channel]use{}}
	b.update(func() { b.current, b.latest = c, limit })
	return c
}

func (b *budget) end() { b.update(func() { b.current = nil }) }

// channels counts those of one Session, under the budget's lock.
type channels struct {
	*budget
	limit int
	count [uses]int // including those that are being opened
	open  map[*amqp.Channel]use
}

// room is how many channels may be lasting.
func (c *channels) room() int { return max(c.limit-c.keep, 1) }

// borrowed counts the lasting channels that no Reservation covers.
func (c *channels) borrowed() int { return c.count[spare] + c.count[lent] }

// claimed counts the lasting channels, and those that are reserved and not open.
func (c *channels) claimed() int { return max(c.reserved.own, c.count[reserved]) + c.borrowed() }

// overdrawn reports whether borrowed channels are in the way of reserved ones.
func (c *channels) overdrawn() bool {
	return c.borrowed() > 0 && c.reserved.own+c.count[lent]+max(c.count[spare], c.reserved.spare()) > c.room()
}

// admits reports whether one more channel may be opened now.
func (c *channels) admits(u use) bool {
	lasting := c.count[reserved] + c.borrowed()
	switch {
	case lasting+c.count[brief] >= c.limit:
		return false
	case u == brief:
		return c.count[brief] == 0 || c.claimed()+c.count[brief] < c.limit
	case u == reserved:
		return lasting < c.room()
	case u == lent: // half, so that consumers can still be added
		keptSpare := max(c.reserved.spare()-c.count[spare], 0)
		return c.count[lent] < c.room()-c.claimed()-keptSpare
	}
	return c.claimed() < c.room()
}

// worthWaiting reports whether a use that is not admitted can expect to be.
func (c *channels) worthWaiting(u use) bool {
	switch {
	case u == lent:
		return c.reserved.total() < c.room()
	case u == reserved, u == brief && c.count[brief] > 0, u == spare && c.claimed() < c.room():
		return true
	}
	for ch := range c.open {
		if ch.IsClosed() { // and about to be counted as free
			return true
		}
	}
	return false
}

// take waits until one more channel may be opened, and counts it.
func (c *channels) take(ctx context.Context, u use) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.admits(u) {
		if c.current != c {
			return amqp.ErrClosed
		}
		if !c.worthWaiting(u) {
			return c.shortage()
		}
		if err := c.wait(ctx); err != nil {
			return fmt.Errorf("%w: %w", err, c.shortage())
		}
	}
	c.count[u]++
	return nil
}

// A shortage matches amqp.ErrChannelMax, whose own text names no fix.
type shortage struct{ error }

func (shortage) Is(target error) bool { return target == amqp.ErrChannelMax }

func (c *channels) shortage() error {
	return shortage{fmt.Errorf("no channel is free on the %s socket: channel_max is %d, with %d reserved and %d held by WithChannel; %s",
		c.socket, c.limit, c.reserved.total(), c.count[lent], moreChannels)}
}

// openTaken opens the channel that take has counted. It counts until it closes.
func (s *Session) openTaken(u use) (*amqp.Channel, error) {
	c := s.channels
	ch, err := s.conn.Channel()
	if err != nil {
		c.update(func() { c.count[u]-- })
		return nil, err
	}
	c.update(func() { c.open[ch] = u })
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		<-closes // by then amqp091-go can use its number again
		c.update(func() {
			c.count[c.open[ch]]--
			delete(c.open, ch)
		})
	}()
	return ch, nil
}

func (s *Session) open(ctx context.Context, u use) (*amqp.Channel, error) {
	if err := s.channels.take(ctx, u); err != nil {
		return nil, err
	}
	return s.openTaken(u)
}

// Channel opens a channel that nobody has reserved. If there is none, the error
// matches amqp.ErrChannelMax. It can block for as long as the Session lasts.
func (s *Session) Channel() (*amqp.Channel, error) { return s.open(context.Background(), spare) }

// ReservedChannel is Channel for the holder of a Reservation. It lacks a channel
// only if channel_max has fallen, or one that was given up is slow to close.
func (s *Session) ReservedChannel() (*amqp.Channel, error) {
	ctx, cancel := context.WithTimeout(s.wanted, Patience/2)
	defer cancel()
	ch, err := s.open(ctx, reserved)
	if lack := (shortage{}); errors.As(err, &lack) {
		err = lack // without a deadline that is not the caller's
	}
	return ch, err
}

// Adopt makes ch, from Channel, take the place of a reserved one that was closed.
func (s *Session) Adopt(ch *amqp.Channel) {
	s.channels.update(func() { s.channels.change(ch, reserved) })
}

// Disown frees the reservation that ch is using while ch stays open. It reports
// false if there is no spare channel to count ch as.
func (s *Session) Disown(ch *amqp.Channel) (done bool) {
	c := s.channels
	c.update(func() {
		if done = c.claimed() < c.room(); done {
			c.change(ch, spare)
		}
	})
	return done
}

func (c *channels) change(ch *amqp.Channel, to use) {
	if from, ok := c.open[ch]; ok {
		c.count[from]--
		c.count[to]++
		c.open[ch] = to
	}
}
