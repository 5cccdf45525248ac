package consumer

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/header"
)

// An ack timeout sends back all that a channel holds, so the broker's counts cannot
// tell a message that hangs from those that waited behind it. Only the time in a
// handler counts, in points. A message is dead-lettered beyond maxPoints, which takes
// at least three timeouts.
const maxPoints = 200

// points returns 100 for a run that was cut short after all the time there was. It
// falls steeply for one that began late, which may well have been about to finish.
func points(ran, most time.Duration) int64 {
	return int64(math.Ceil(100 * math.Pow(min(ran.Seconds()/most.Seconds(), 1), 4)))
}

var errHangs = errors.New("the ack timeout ran out 3 times or more while this message was in a handler: " +
	"it hangs its handler, or needs a longer ack timeout")

// A hang is what ack timeouts have cut short of one message.
type hang struct {
	points  int64         // see maxPoints
	attempt int           // that it had reached by retries in place, or 0
	due     time.Duration // of its wait in place, or 0
}

// hangs remembers the messages that were unfinished at this Consumer's ack timeouts.
// The copy of a watched message takes its points to other processes.
type hangs struct {
	queue string
	seed  maphash.Seed
	size  int         // of one generation
	used  atomic.Bool // until then no message is hashed

	mu       sync.Mutex
	new, old map[uint64]hang
}

func newHangs(queue string, window int) *hangs {
	return &hangs{queue: queue, seed: maphash.MakeSeed(), size: 2 * window}
}

// key is the same for a message and its copies. An ID alone may be missing or reused.
func (h *hangs) key(d *amqp.Delivery) uint64 {
	var e envelope.Envelope
	header.Open(&e, d, h.queue)
	var hash maphash.Hash
	hash.SetSeed(h.seed)
	_, _ = hash.Write(e.Body)
	_, _ = fmt.Fprintln(&hash, e.ID, e.CorrelationID, e.Type, e.Exchange, e.RoutingKey, e.Timestamp.Unix(), e.Headers)
	return hash.Sum64()
}

// of returns what is known of a delivery. A first one is not the message that is
// remembered, however much it looks like it.
func (h *hangs) of(d *amqp.Delivery) hang {
	record := header.ReadCrashes(d)
	var known hang
	if h.used.Load() && (d.Redelivered || record.Copy != "") {
		known = h.get(h.key(d))
	}
	known.points = max(known.points, record.Hung)
	return known
}

func (h *hangs) get(key uint64) hang {
	h.mu.Lock()
	defer h.mu.Unlock()
	if known, ok := h.new[key]; ok {
		return known
	}
	return h.old[key]
}

func (h *hangs) set(key uint64, to hang) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.new == nil || len(h.new) >= h.size {
		h.new, h.old = map[uint64]hang{}, h.new
	}
	h.new[key] = to
	h.used.Store(true)
}

// noteUnfinished records an ack timeout that came after held.
func (ch *channel) noteUnfinished(held time.Duration) {
	c, h := ch.c, ch.c.hangs
	excused := held <= 0 || c.conn.Publish.Trouble() != nil // handlers may be waiting to publish
	if c.cfg.Key != nil && held > dispatch.Handover {       // no redelivery starts sooner
		held -= dispatch.Handover
	}
	updates := map[uint64]hang{} // a message can be in several handlers, and counts once
	for _, u := range c.dispatch.Unfinished(ch.epoch) {
		raw := rawOf(u.From)
		key, now := h.key(raw), h.of(raw)
		if u.Stale { // its message has come back since
			now = h.get(key)
		}
		switch {
		case excused || u.Running == 0:
		case u.Batched: // any of them may be the cause, so each is next run by itself
			now.points = max(now.points, 1)
		default:
			now.points += points(u.Running, held)
		}
		other := updates[key]
		updates[key] = hang{max(now.points, other.points), max(now.attempt, u.Attempt, other.attempt), max(now.due, u.Due, other.due)}
	}
	for key, now := range updates {
		h.set(key, now)
	}
}

func rawOf(from dispatch.Delivery) *amqp.Delivery {
	if w, ok := from.(*watched); ok {
		return w.raw
	}
	return &from.(*delivery).raw
}

// parkIfHanging dead-letters a delivery that has hung too often, and reports whether
// it did. Otherwise it sets t up to go on from where the last timeout left the message.
func (ch *channel) parkIfHanging(t *dispatch.Task, from dispatch.Delivery) bool {
	c, raw := ch.c, rawOf(from)
	if !c.hangs.used.Load() && t.Watch == nil {
		return false
	}
	known := c.hangs.of(raw)
	t.Unbatched, t.MinAttempt, t.Due = known.points > 0, known.attempt, known.due
	if _, parks := c.queue.DeadLetters(); known.points <= maxPoints || !parks {
		return false
	}
	c.hangs.set(c.hangs.key(raw), hang{}) // an equal message must not follow it
	c.dispatch.DeadLetter(t, ch.epoch, from, errHangs)
	return true
}
