package delay

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// The broker counts a level only as a whole, and reading its messages would make them late or reorder them.
// So a Sender also writes notes of what it has delayed for each queue. A note expires with its last message.
// It goes to the count queue for delays of its size, where no note of a much longer delay keeps it from expiring.

// lateness is how long a note outlasts its last due time.
const lateness = 500 * time.Millisecond

// A note lists due times, in ms since 1970, by the name of the target queue.
type note struct {
	Retries   map[string][]int64 `json:"retries,omitempty"`
	Scheduled map[string][]int64 `json:"scheduled,omitempty"`
	Sent      map[string][]int64 `json:"sent,omitempty"` // retries of other notes that have been sent early
}

// A noteKind says which field of a note is written.
type noteKind uint8

const (
	scheduledNote noteKind = iota
	retriesNote
	sentNote
)

// noteEvery limits how often a busy Sender writes notes. Each costs the broker as much as a message.
const noteEvery = 50 * time.Millisecond

// notes collects the messages since the last note. Only the Pipe's goroutine uses it.
type notes struct {
	kind    noteKind
	waiting bool // due is not empty
	sentAt  time.Time
	due     [numCountQueues]map[string][]int64
	last    [numCountQueues]time.Time
}

func countQueueFor(delay time.Duration) (i int) {
	for i < numCountQueues-1 && CountTTL(i) < delay.Truncate(time.Millisecond) { // as the header of a retry has it
		i++
	}
	return i
}

// initCountQueue gives the queue a declaration that gives up soon and does not fail. The queue
// is not replicated, so a message must not depend on it.
func (l *Levels) initCountQueue(i int) {
	const timeout = 2 * time.Second
	d := &l.counts[i]
	d.init(l.conn)
	d.check = func(s *link.Session, _ int) error { return topology.FindQueue(s, countQueue(i).Name) }
	d.step = func(s *link.Session, _ int, _ bool, _ func(string)) error {
		ctx, cancel := context.WithTimeout(l.conn.Context(), timeout)
		defer cancel()
		q := countQueue(i)
		_, err := l.declarer.Queue(s.WithContext(ctx), &q)
		if err == nil || s.Lost() {
			return err
		}
		l.conn.Log.Warn("delayed messages cannot be counted for now, so status and DeleteQueue do not see them", "error", err)
		return nil
	}
}

func (n *notes) add(queue string, delay time.Duration, due time.Time) {
	i := countQueueFor(delay)
	n.waiting = true
	if n.due[i] == nil {
		n.due[i] = map[string][]int64{}
	}
	if n.due[i][queue] = append(n.due[i][queue], due.UnixMilli()); due.After(n.last[i]) {
		n.last[i] = due
	}
}

func (n *notes) sendIfOld(publish func(queue string, m amqp.Publishing)) {
	if n.waiting && time.Since(n.sentAt) >= noteEvery {
		n.send(publish)
	}
}

func (n *notes) send(publish func(queue string, m amqp.Publishing)) {
	if !n.waiting {
		return
	}
	n.waiting, n.sentAt = false, time.Now()
	for i, due := range &n.due {
		if due == nil {
			continue
		}
		var content note
		switch n.kind {
		case scheduledNote:
			content.Scheduled = due
		case retriesNote:
			content.Retries = due
		case sentNote:
			content.Sent = due
		}
		body, _ := json.Marshal(content) // strings and numbers cannot fail
		left := topology.Millis(max(time.Until(n.last[i])+lateness, 0))
		publish(countQueue(i).Name, amqp.Publishing{Body: body, DeliveryMode: amqp.Persistent, Expiration: strconv.FormatInt(left, 10)})
		n.due[i], n.last[i] = nil, time.Time{}
	}
}

// A SentRetry is a retry that has been taken out of the levels before it was due.
type SentRetry struct {
	Queue string
	Delay time.Duration // its whole delay
	Due   time.Time
}

// NoteSent calls publish with the notes that take retries out of the count.
func NoteSent(retries []SentRetry, publish func(queue string, m amqp.Publishing)) {
	n := notes{kind: sentNote}
	for _, r := range retries {
		n.add(r.Queue, r.Delay, r.Due)
	}
	n.send(publish)
}

// IsNote reports whether d is a note, and no user's message.
func IsNote(d *amqp.Delivery) bool {
	return d.Exchange == "" && strings.HasPrefix(d.RoutingKey, Shared+".count.")
}
