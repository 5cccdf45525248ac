package link

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A purpose is what a channel is open for.
type purpose uint8

const (
	shortLived purpose = iota // a few calls, such as a declaration
	reserved                  // long-lived, and covered by a Reservation
	unreserved                // long-lived, for a caller that can do without it
	userOwned                 // given to the user's function in WithChannel
	numPurposes
)

const channelMaxAdvice = "raise channel_max in the URL or in the broker's configuration, or move some of the work to another Conn"

// A budget allocates the channels of one Link, over all its Sessions.
type budget struct {
	socket   string // its name in errors
	usage    string // what needs how many channels, for errors
	keptFree int    // channels that only short-lived calls may use

	mu        sync.Mutex
	changed   chan struct{} // made by a waiter; closed at the next change
	reserved  reservedCount
	current   *channels // nil between Sessions
	lastLimit int       // the channel_max of the latest Session; 0 before the first
}

func newBudget(role string) *budget {
	if role == "publish" {
		return &budget{socket: "publishing", usage: "a publisher, a relay, a replay, and a consumer or stream reader in Manual mode take 1 each, and a member of a group 1 more"}
	}
	return &budget{
		socket: "consuming", keptFree: 1,
		usage: "a consumer takes 1, and 1 more for each partition; a stream reader takes 1 for each partition, or in a group 2 for each and 1 to balance; " +
			"1 is kept for declarations, and 1 for crash protection on quorum queues",
	}
}

func (b *budget) channelMax() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lastLimit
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
	c := &channels{budget: b, limit: limit, open: map[*amqp.Channel]purpose{}}
	b.update(func() { b.current, b.lastLimit = c, limit })
	return c
}

func (b *budget) end() { b.update(func() { b.current = nil }) }

// channels counts the channels of one Session. The budget's lock guards it.
type channels struct {
	*budget
	limit int
	count [numPurposes]int // including those that are being opened
	open  map[*amqp.Channel]purpose
}

// longLivedLimit is how many channels may be long-lived.
func (c *channels) longLivedLimit() int { return max(c.limit-c.keptFree, 1) }

// unreservedCount counts the long-lived channels that no Reservation covers.
func (c *channels) unreservedCount() int { return c.count[unreserved] + c.count[userOwned] }

// committed counts the long-lived channels, and those that are reserved and not open.
func (c *channels) committed() int {
	return max(c.reserved.dedicated, c.count[reserved]) + c.unreservedCount()
}

// overcommitted reports whether unreserved channels leave too few for the reserved ones.
func (c *channels) overcommitted() bool {
	return c.unreservedCount() > 0 && c.reserved.dedicated+c.count[userOwned]+max(c.count[unreserved], c.reserved.spare()) > c.longLivedLimit()
}

// canOpen reports whether one more channel may be opened now.
func (c *channels) canOpen(p purpose) bool {
	longLived := c.count[reserved] + c.unreservedCount()
	switch {
	case longLived+c.count[shortLived] >= c.limit:
		return false
	case p == shortLived:
		return c.count[shortLived] == 0 || c.committed()+c.count[shortLived] < c.limit
	case p == reserved:
		return longLived < c.longLivedLimit()
	case p == userOwned: // only half of the free ones, so that consumers can still be added
		keptSpare := max(c.reserved.spare()-c.count[unreserved], 0)
		return c.count[userOwned] < c.longLivedLimit()-c.committed()-keptSpare
	}
	return c.committed() < c.longLivedLimit()
}

// shouldWait reports whether a channel that cannot be opened now is likely to be free soon.
func (c *channels) shouldWait(p purpose) bool {
	switch {
	case p == userOwned:
		return c.reserved.total() < c.longLivedLimit()
	case p == reserved, p == shortLived && c.count[shortLived] > 0, p == unreserved && c.committed() < c.longLivedLimit():
		return true
	}
	for ch := range c.open {
		if ch.IsClosed() { // it will soon be counted as free
			return true
		}
	}
	return false
}

// acquire waits until one more channel may be opened, and counts it.
func (c *channels) acquire(ctx context.Context, p purpose) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.canOpen(p) {
		if c.current != c {
			return amqp.ErrClosed
		}
		if !c.shouldWait(p) {
			return c.noChannelError()
		}
		if err := c.wait(ctx); err != nil {
			return fmt.Errorf("%w: %w", err, c.noChannelError())
		}
	}
	c.count[p]++
	return nil
}

// A noChannelError matches amqp.ErrChannelMax, whose own text does not say how to fix it.
type noChannelError struct{ error }

func (noChannelError) Is(target error) bool { return target == amqp.ErrChannelMax }

func (c *channels) noChannelError() error {
	return noChannelError{fmt.Errorf("no channel is free on the %s socket: channel_max is %d, with %d reserved and %d held by WithChannel; %s",
		c.socket, c.limit, c.reserved.total(), c.count[userOwned], channelMaxAdvice)}
}

// openAcquired opens the channel that acquire has counted. It is counted until it closes.
func (s *Session) openAcquired(p purpose) (*amqp.Channel, error) {
	c := s.channels
	answered := s.silence.begin()
	ch, err := s.conn.Channel()
	answered()
	if err != nil {
		c.update(func() { c.count[p]-- })
		return nil, err
	}
	c.update(func() { c.open[ch] = p })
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

func (s *Session) open(ctx context.Context, p purpose) (*amqp.Channel, error) {
	if err := s.channels.acquire(ctx, p); err != nil {
		return nil, err
	}
	return s.openAcquired(p)
}

// Channel opens a channel that nobody has reserved. If there is none, the error
// matches amqp.ErrChannelMax. It can block for as long as the Session lasts.
func (s *Session) Channel() (*amqp.Channel, error) { return s.open(context.Background(), unreserved) }

// ReservedChannel is Channel for the holder of a Reservation. It finds no free channel
// only if channel_max has been lowered, or a released channel is slow to close.
func (s *Session) ReservedChannel() (*amqp.Channel, error) {
	ctx, cancel := context.WithTimeout(s.ctx, SlowCallTimeout/2)
	defer cancel()
	ch, err := s.open(ctx, reserved)
	if noChannel := (noChannelError{}); errors.As(err, &noChannel) {
		err = noChannel // drop the deadline error, which is not the caller's
	}
	return ch, err
}

// MarkReserved makes ch, from Channel, take the place of a reserved one that was closed.
func (s *Session) MarkReserved(ch *amqp.Channel) {
	s.channels.update(func() { s.channels.setPurpose(ch, reserved) })
}

// MarkUnreserved frees the reservation that ch uses, and leaves ch open. It reports false if
// there is no room for another unreserved channel.
func (s *Session) MarkUnreserved(ch *amqp.Channel) (done bool) {
	c := s.channels
	c.update(func() {
		if done = c.committed() < c.longLivedLimit(); done {
			c.setPurpose(ch, unreserved)
		}
	})
	return done
}

func (c *channels) setPurpose(ch *amqp.Channel, to purpose) {
	if from, ok := c.open[ch]; ok {
		c.count[from]--
		c.count[to]++
		c.open[ch] = to
	}
}
