package delay

import (
	"context"
	"hash/crc32"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// The keys of an exchange lead to different queues, so each needs an exit of its own. But an exit is a quorum
// queue, and there may be no end to the keys. So the first keys get a slot each, and the rest share one.
//
// An exchange that routes nothing records the owner of a slot, as its alternate exchange. The broker compares
// that argument, so only the first key can declare it.
const (
	numSlots   = 32
	sharedSlot = numSlots
)

// slots is what a Sender knows about the slots of one exchange.
type slots struct {
	sender   *Sender
	exchange string
	turn     chan struct{} // held while a slot is claimed

	mu     sync.Mutex
	owners [numSlots]string // empty if not known to be taken
}

func (s *Sender) slotsOf(exchange string) *slots {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exchanges[exchange] == nil {
		s.exchanges[exchange] = &slots{sender: s, exchange: exchange, turn: make(chan struct{}, 1)}
	}
	return s.exchanges[exchange]
}

// slotFor starts at a slot that depends on the key, so that a few keys seldom try one that is taken.
func (t *slots) slotFor(ctx context.Context, key string) (int, error) {
	owner, start := Shared+"."+digest(key), int(crc32.ChecksumIEEE([]byte(key))%numSlots)
	for i := range numSlots {
		slot := (start + i) % numSlots
		if have, err := t.ownerOf(ctx, slot, owner); err != nil {
			return 0, err
		} else if have == owner {
			return slot, nil
		}
	}
	return sharedSlot, nil
}

// ownerOf returns the owner of a slot. A slot that is free goes to candidate.
func (t *slots) ownerOf(ctx context.Context, slot int, candidate string) (string, error) {
	if owner := t.known(slot); owner != "" {
		return owner, nil
	}
	conn := t.sender.levels.conn
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return "", conn.Consume.ContextErr(ctx)
	}
	if owner := t.known(slot); owner != "" {
		return owner, nil
	}
	owner, err := link.Do(ctx, conn.Consume, func(s *link.Session) (string, error) { return t.claim(s, slot, candidate) })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.owners[slot] = owner
	return owner, err
}

func (t *slots) known(slot int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.owners[slot]
}

func (t *slots) claim(s *link.Session, slot int, candidate string) (owner string, _ error) {
	const unknown = "unknown"
	name := Shared + ".slot." + digest(t.exchange) + "." + strconv.Itoa(slot)
	if !s.SafeInLongError(name) { // the broker could not refuse it without closing the connection
		return unknown, nil
	}
	if err := t.sender.findTarget(s, Target{Exchange: t.exchange}); err != nil {
		return "", err
	}
	marker := topology.Exchange{Name: name, Kind: amqp.ExchangeFanout, Internal: true, Args: amqp.Table{argAlternate: candidate}}
	switch err := t.sender.levels.declarer.Exchange(s, &marker); {
	case err == nil:
		return candidate, nil
	case link.Code(err) != amqp.PreconditionFailed:
		return "", err
	default:
		if owner := topology.CurrentText(err); owner != "" {
			return owner, nil
		}
		return unknown, nil // the reply was cut short
	}
}
