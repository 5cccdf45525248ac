package consumer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A message that waits in place goes back to its partition unchanged, since a copy would lose
// its place. So its attempts go separately, in a note that the next owner reads.

const (
	// A partition waits this long for its notes to be read, which every takeover does, or to be written.
	readTimeout, writeTimeout = time.Second, 3 * time.Second

	// maxNoteCalls is how many partitions do so at once. With hundreds, each would run out of time.
	maxNoteCalls = 12

	// notesKept is how long notes that were read are passed on whole. Their messages may not all have arrived.
	notesKept = 5 * time.Second
)

// A note is the state of one message. Its JSON form is a stored format.
type note struct {
	Attempt int       `json:"attempt,omitempty"` // the next one
	Due     time.Time `json:"due,omitzero"`
	WaitMS  int64     `json:"wait_ms,omitempty"` // the time to Due when it was written, which limits the effect of a wrong clock
}

// wait returns how long the message still has to wait, if that is above 0.
func (n note) wait() time.Duration {
	return min(time.Until(n.Due), time.Duration(n.WaitMS)*time.Millisecond)
}

// decodeNotes returns all of the notes or none, with their numbers brought into range.
func decodeNotes(body []byte) (all map[string]note, _ error) {
	if err := json.Unmarshal(body, &all); err != nil {
		return nil, err
	}
	for digest, n := range all {
		if _, err := n.Due.MarshalJSON(); err != nil { // it would keep every note from being passed on
			return nil, err
		}
		n.Attempt, n.WaitMS = min(max(n.Attempt, 0), math.MaxInt32), min(max(n.WaitMS, 0), topology.MaxDelay.Milliseconds())
		all[digest] = n
	}
	return all, nil
}

// notes are those of one partition, by messageDigest.
type notes struct {
	source *queueSource
	queue  topology.Queue
	turns  *semaphore.Weighted

	mu      ioMutex
	read    bool // on this channel
	closed  bool // they are written, so the queue's content is for the next owner
	readAt  time.Time
	all     map[string]note // as they were read
	pending map[string]note // those whose messages have not arrived
}

// messageDigest is the same in every process, for a message and its copies.
func messageDigest(d *amqp.Delivery, queue string) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%s\x00%s\x00", d.MessageId, header.Read(d, queue).RoutingKey)
	hash.Write(d.Body)
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// readAgain is for a new channel, since another member may have had the partition in between.
func (n *notes) readAgain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.read = false
}

// apply sets t up from the note on d, if there is one. Its first call takes the notes from the broker.
func (n *notes) apply(t *engine.Task, d *amqp.Delivery) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.source.c
	if !n.read && !n.closed {
		taken, err := n.take()
		if n.read, n.readAt, n.all, n.pending = true, time.Now(), taken, maps.Clone(taken); err != nil {
			c.log.Warn("cannot read the last owner's notes, so messages that waited for a retry start at attempt 1", "notes", n.queue.Name, "error", err)
		}
	}
	if len(n.pending) == 0 {
		return
	}
	digest := messageDigest(d, n.source.queue.Name)
	if found, ok := n.pending[digest]; ok {
		delete(n.pending, digest) // a later message may be equal
		t.MinAttempt = max(found.Attempt, 1)
		if wait := found.wait(); wait > 0 {
			t.Due = c.runner.Scheduler.Now() + wait
		}
	}
}

// awaitTurn returns a context whose timeout begins with the turn.
func (n *notes) awaitTurn(ctx context.Context, timeout time.Duration) (_ context.Context, done func()) {
	if n.turns.Acquire(ctx, 1) != nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() { cancel(); n.turns.Release(1) }
}

func (n *notes) take() (map[string]note, error) {
	ctx, done := n.awaitTurn(n.source.partition.all.stopped, readTimeout)
	defer done()
	return link.Do(ctx, n.source.c.conn.Consume, func(s *link.Session) (taken map[string]note, _ error) {
		err := s.With(func(ch *amqp.Channel) error {
			if waiting, err := n.declare(ch); err != nil || waiting == 0 {
				return err
			}
			d, ok, err := ch.Get(n.queue.Name, true)
			if ok {
				taken, err = decodeNotes(d.Body)
			}
			return err
		})
		return taken, err
	})
}

// declare returns how many messages the notes' queue has.
func (n *notes) declare(ch *amqp.Channel) (int, error) {
	q, err := ch.QueueDeclare(n.queue.Name, true, false, false, false, n.queue.Args)
	return q.Messages, topology.ExplainDown(err)
}

// write leaves notes on the messages of these Epochs that have been tried. Call it before the channel is closed.
func (n *notes) write(ctx context.Context, epochs []*engine.Epoch) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c, left := n.source.c, map[string]note{}
	if n.closed = true; time.Since(n.readAt) < notesKept {
		maps.Copy(left, n.all)
	}
	for _, e := range epochs {
		for _, u := range e.Unfinished() {
			if !u.Stale && (u.Attempt > 0 || u.Due > 0) {
				left[messageDigest(rawOf(u.From), n.source.queue.Name)] = newNote(u.Attempt, u.Due-c.runner.Scheduler.Now())
			}
		}
	}
	if len(left) == 0 {
		return
	}
	if err := n.send(ctx, left); err != nil {
		c.log.Warn("cannot leave notes for the next owner, so messages that wait for a retry will start at attempt 1", "notes", n.queue.Name, "error", err)
	}
}

func newNote(attempt int, wait time.Duration) note {
	if wait <= 0 {
		return note{Attempt: attempt}
	}
	return note{Attempt: attempt, Due: time.Now().Add(wait).UTC(), WaitMS: topology.Millis(wait)}
}

func (n *notes) send(ctx context.Context, all map[string]note) error {
	ctx, done := n.awaitTurn(ctx, writeTimeout)
	defer done()
	body, err := json.Marshal(all)
	if err != nil {
		return err
	}
	if _, err = link.Do(ctx, n.source.c.conn.Consume, func(s *link.Session) (struct{}, error) {
		return struct{}{}, s.With(func(ch *amqp.Channel) error { _, err := n.declare(ch); return err })
	}); err != nil {
		return err
	}
	return n.source.copier.SendOwn(ctx, n.queue.Name, amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body})
}
