package consumer

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
)

// An ack timeout sends back all that a channel holds, so the broker's counts cannot
// tell a message that hangs from those that waited behind it. Only the time in a
// handler counts, in points. A message is dead-lettered beyond maxPoints, which takes
// at least three timeouts.
const maxPoints = 200

// points returns 100 for a run that lasted the whole timeout. It
// falls steeply for one that began late, which may well have been about to finish.
func points(ran, most time.Duration) int64 {
	return int64(math.Ceil(100 * math.Pow(min(ran.Seconds()/most.Seconds(), 1), 4)))
}

var errHangs = errors.New("the ack timeout ran out 3 times or more while this message was in a handler: " +
	"it hangs its handler, or needs a longer ack timeout")

// A hang is what ack timeouts have shown about one message.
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
	used  atomic.Bool // until then no message is hashed
	known recent[hang]
}

func newHangs(queue string, window int) *hangs {
	return &hangs{queue: queue, seed: maphash.MakeSeed(), known: recent[hang]{size: 2 * window}}
}

// key is the same for a message and its copies. An ID alone may be missing or reused.
func (h *hangs) key(d *amqp.Delivery) uint64 {
	var e envelope.Envelope
	header.FillEnvelope(&e, d, h.queue)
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
	if h.used.Load() && (d.Redelivered || record.CopyID != "") {
		known, _ = h.known.get(h.key(d))
	}
	known.points = max(known.points, record.TimeoutScore)
	return known
}

// noteUnfinished records which messages were unfinished at an ack timeout. held is the age of the oldest delivery.
func (m *manualReader) noteUnfinished(held time.Duration) {
	c, h := m.c, m.source.hangs
	noBlame := held <= 0 || c.conn.Publish.Err() != nil  // handlers may be waiting to publish
	if c.cfg.Key != nil && held > engine.HandoverDelay { // no redelivery starts sooner
		held -= engine.HandoverDelay
	}
	updates := map[uint64]hang{} // a message can be in several handlers, and counts once
	for _, u := range m.epoch.Unfinished() {
		raw := rawOf(u.From)
		if readerOf(u.From).source != m.source { // another partition's
			continue
		}
		key, now := h.key(raw), h.of(raw)
		if u.Stale { // its message has come back since
			now, _ = h.known.get(key)
		}
		switch {
		case noBlame || u.Running == 0:
		case u.Batched: // any of them may be the cause, so each is next run by itself
			now.points = max(now.points, 1)
		default:
			now.points += points(u.Running, held)
		}
		other := updates[key]
		updates[key] = hang{max(now.points, other.points), max(now.attempt, u.Attempt, other.attempt), max(now.due, u.Due, other.due)}
	}
	for key, now := range updates {
		h.known.set(key, now)
		h.used.Store(true)
	}
}

func rawOf(from engine.Delivery) *amqp.Delivery {
	if w, ok := from.(*watched); ok {
		return w.raw
	}
	return &from.(*delivery).raw
}

func readerOf(from engine.Delivery) *manualReader {
	if w, ok := from.(*watched); ok {
		return w.queue.m
	}
	return from.(*delivery).m
}

// deadLetterIfHanging dead-letters a delivery that has hung too often, and reports whether
// it did. Otherwise it sets t up to go on from where the last timeout left the message.
func (m *manualReader) deadLetterIfHanging(t *engine.Task, from engine.Delivery) bool {
	h := m.source.hangs
	if !h.used.Load() && t.Watcher == nil {
		return false
	}
	known := h.of(rawOf(from))
	t.Unbatched, t.MinAttempt, t.Due = known.points > 0, max(t.MinAttempt, known.attempt), max(t.Due, known.due)
	if _, ok := m.c.queue.DeadLetterTarget(); known.points <= maxPoints || !ok {
		return false
	}
	h.known.set(h.key(rawOf(from)), hang{}) // an equal message must not be dead-lettered too
	m.epoch.DeadLetter(t, from, errHangs)
	return true
}
