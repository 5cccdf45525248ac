package ackqtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/envelope"
)

// A Report is what came of a [Simulation]. Its times are virtual, and count from the start of the run.
type Report struct {
	// Published is what the service sent and the broker accepted, in that order, even if a handler
	// then consumed it. It has neither the inputs, nor ackq's retry, dead-letter and suspect copies,
	// nor what the members of a group tell each other.
	Published []Publication

	// DeadLetters are in the order in which they were made. A queue with no dead-letter exchange makes none.
	DeadLetters []DeadLetter

	// Attempts are in the order in which they started. A batch has one for each message.
	Attempts []Attempt

	// Left has what still waited for each queue's handler after the drain, delayed messages
	// last. It has no streams and no empty queues.
	Left map[string][]Message

	// Elapsed is the latest time in Published, DeadLetters and Attempts.
	Elapsed time.Duration

	// Err is why the run failed. See [Simulation.AllowFailure].
	Err error
}

// A Publication is a message that a handler or a job has published.
type Publication struct {
	envelope.Message

	// Exchange and RoutingKey are where it was sent. With no Exchange, the key names a queue.
	Exchange, RoutingKey string

	// Stream is set if it was sent to a stream or super stream. RoutingKey is then what a reader sees.
	Stream string

	// At is when the broker took it.
	At time.Duration

	// Delay is how long after that it is due, if it is from PublishAt.
	Delay time.Duration
}

// A DeadLetter is a message that has failed. If the broker dead-lettered it, Error is the
// broker's reason: "expired", "maxlen", "delivery_limit" or "rejected".
type DeadLetter struct {
	Message

	// Queue is the queue or stream that it failed in.
	Queue string

	// At is when it was dead-lettered.
	At time.Duration
}

// An Attempt is one handler run on one message.
type Attempt struct {
	envelope.Message

	// Queue is the queue or stream that the message came from.
	Queue string

	// Number is [envelope.Envelope.Attempt], which a postpone or a requeue does not raise.
	Number int

	// Result has the verdict and the handler's error. The Outcome is Undecided if the Envelope
	// went stale, and in Auto mode unless the handler called Ack.
	Result

	// Start and End are when the handler was called, and when it returned.
	Start, End time.Duration
}

// String describes the attempt in one line.
func (a Attempt) String() string {
	text := fmt.Sprintf("%v: %s attempt %d at %s: %v", a.Start, a.Queue, a.Number, describe(&a.Message), a.Outcome)
	if a.Delay > 0 {
		text += " for " + a.Delay.String()
	}
	if a.Cause != nil {
		text += fmt.Sprint(": ", a.Cause)
	} else if a.Err != nil {
		text += fmt.Sprint(": ", a.Err)
	}
	return text
}

// String describes the run, for the message of a failed test.
func (r Report) String() string {
	lines := []string{fmt.Sprintf("attempts: %d, published: %d, dead letters: %d, elapsed: %v", len(r.Attempts), len(r.Published), len(r.DeadLetters), r.Elapsed)}
	lines = appendLines(lines, r.Attempts, Attempt.String)
	lines = appendLines(lines, r.Published, func(p Publication) string {
		to := Input{Stream: p.Stream, Exchange: p.Exchange, RoutingKey: p.RoutingKey}
		if p.Stream == "" && p.Exchange == "" {
			to.Queue = p.RoutingKey
		}
		if p.Delay > 0 {
			return fmt.Sprintf("%v: scheduled %s to %s, due %v later", p.At, describe(&p.Message), to.destination(), p.Delay)
		}
		return fmt.Sprintf("%v: published %s to %s", p.At, describe(&p.Message), to.destination())
	})
	lines = appendLines(lines, r.DeadLetters, func(d DeadLetter) string {
		return fmt.Sprintf("%v: %s dead letter %s: %s", d.At, d.Queue, describe(&d.Message.Message), d.Error)
	})
	for _, queue := range slices.Sorted(maps.Keys(r.Left)) {
		lines = append(lines, fmt.Sprintf("left in %s: %d", queue, len(r.Left[queue])))
	}
	if r.Err != nil {
		lines = append(lines, r.Err.Error())
	}
	return strings.Join(lines, "\n")
}

// appendLines adds a line for each of the first items.
func appendLines[T any](lines []string, items []T, line func(T) string) []string {
	const most = 20
	for i, item := range items {
		if i == most {
			return append(lines, fmt.Sprintf("and %d more", len(items)-most))
		}
		lines = append(lines, line(item))
	}
	return lines
}

// describe shows the start of the body, since an ID is usually random.
func describe(m *envelope.Message) string { return fmt.Sprintf("%.60q", m.Body) }
