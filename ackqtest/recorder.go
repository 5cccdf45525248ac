package ackqtest

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/server"
)

// A recorder builds a Report from what the broker and the handlers do. It is the broker's
// server.Observer, so it never calls the broker.
type recorder struct {
	began   time.Time
	strict  bool
	changed chan struct{} // has a value after wake

	mu       sync.Mutex
	report   Report
	handled  []string          // the queues and streams that have had a handler
	whole    map[string]string // the name in handled, by its own or that of a partition
	running  int               // attempts
	lastWork time.Duration

	due          map[string]time.Duration // by queue, when the last delay of a verdict is over
	longestDelay time.Duration
}

func newRecorder(strict bool) *recorder {
	return &recorder{began: time.Now(), strict: strict, changed: make(chan struct{}, 1), due: map[string]time.Duration{}, whole: map[string]string{}}
}

func (r *recorder) now() time.Duration { return time.Since(r.began) }

// record runs f with the lock held, and the present time.
func (r *recorder) record(f func(now time.Duration)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report.Elapsed = r.now()
	f(r.report.Elapsed)
}

func (r *recorder) addHandled(name string, partitions []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queue := range partitions {
		r.whole[queue] = name
	}
	if !slices.Contains(r.handled, name) {
		r.handled = append(r.handled, name)
	}
}

// startAttempts records the start of a handler run. It returns the number of attempts so far.
func (r *recorder) startAttempts(batch []*envelope.Envelope) (total int, end func(error)) {
	batch = slices.Clone(batch)
	r.record(func(now time.Duration) {
		for _, e := range batch {
			a := Attempt{Message: e.Message, Queue: e.Queue, Number: e.Attempt, Start: now}
			a.Body, a.Headers = bytes.Clone(a.Body), maps.Clone(a.Headers) // the handler may change them
			r.report.Attempts = append(r.report.Attempts, a)
		}
		total, r.running = len(r.report.Attempts), r.running+len(batch)
	})
	return total, func(err error) {
		for i, e := range batch {
			result := Result{Verdict: e.Verdict(), Err: err}
			r.record(func(now time.Duration) {
				a := &r.report.Attempts[total-len(batch)+i]
				a.Result, a.End, r.lastWork = result, now, now
				r.running--
				r.due[a.Queue], r.longestDelay = max(r.due[a.Queue], now+a.Delay), max(r.longestDelay, a.Delay)
			})
		}
		r.wake()
	}
}

// wake has the run look again at what is left to do.
func (r *recorder) wake() {
	chans.Signal(r.changed)
}

// progress returns how many attempts are running, when the last one ended, and the longest delay of a verdict or a scheduled message.
func (r *recorder) progress() (running int, lastWork, longestDelay time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running, r.lastWork, r.longestDelay
}

// delayLeft returns how long it is until the last delay of a verdict in that queue or stream is over.
func (r *recorder) delayLeft(queue string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.due[queue]-r.now(), 0)
}

// snapshot returns the Report so far, and the names that have had a handler.
func (r *recorder) snapshot() (_ Report, handled []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := r.report
	report.Attempts = slices.Clone(report.Attempts) // those that are running will change
	return report, slices.Sorted(slices.Values(r.handled))
}

// An origin says who has published a message, and why.
type origin int

const (
	fromService origin = iota
	fromTest
	deadLetterCopy
	forAckq   // what the members of a group tell each other, or a note of delayed messages
	otherCopy // a retry, a suspect, or a dead letter that is replayed or renewed
)

// originOf tells copies apart by what only they have: a retry expires, and a replay has no time of failure.
func originOf(client string, d *amqp.Delivery) origin {
	switch owner := header.Owner(d); {
	case strings.HasPrefix(client, senderName):
		return fromTest
	case isForMembers(d), delay.IsNote(d):
		return forAckq
	case owner == "":
		return fromService
	case d.Expiration != "", header.ReadCrashes(d).CopyID != "", header.Renewal(d) != "", header.Read(d, owner).FailedAt.IsZero():
		return otherCopy
	}
	return deadLetterCopy
}

// Accepts leaves out delayed messages, which would be lost, and inputs, which must reach the service.
func (r *recorder) Accepts(client string, m server.Message) bool {
	from := originOf(client, delivery(&m))
	return !r.strict && (from == fromService && !header.IsScheduled(delivery(&m)) || from == deadLetterCopy)
}

func (r *recorder) Published(client string, m server.Message, stream string) {
	d := delivery(&m)
	switch originOf(client, d) {
	case fromService:
		header.FromStream(d)
		p := Publication{Message: message(d, d.RoutingKey).Message, Exchange: d.Exchange, RoutingKey: d.RoutingKey, Stream: stream}
		if header.IsScheduled(d) {
			h := header.Read(d, "")
			p.Exchange, p.RoutingKey, p.Delay = h.Exchange, h.RoutingKey, header.Delay(d)
		}
		r.record(func(now time.Duration) {
			p.At, r.longestDelay = now, max(r.longestDelay, p.Delay)
			r.report.Published = append(r.report.Published, p)
		})
	case deadLetterCopy:
		queue := header.Owner(d)
		letter := message(d, queue)
		if at := strings.LastIndex(queue, "@"); at > 0 && header.Read(d, queue).Stream != "" { // a stream's is Stream@Group
			queue = queue[:at]
		}
		r.addDeadLetter(queue, letter)
	}
}

// DeadLettered leaves out queues with no handler, since a delay queue also works by dead-lettering.
func (r *recorder) DeadLettered(queue string, m server.Message) {
	r.mu.Lock()
	_, handled := r.whole[queue]
	r.mu.Unlock()
	if handled {
		d := delivery(&m)
		letter := message(d, queue)
		death, _ := header.LastDeath(d)
		letter.Error = death.Reason
		r.addDeadLetter(queue, letter)
	}
}

func (r *recorder) addDeadLetter(queue string, m Message) {
	r.record(func(now time.Duration) {
		r.report.DeadLetters = append(r.report.DeadLetters, DeadLetter{Message: m, Queue: cmp.Or(r.whole[queue], queue), At: now})
	})
}
