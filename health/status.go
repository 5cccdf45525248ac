// Package health describes what consumers and stream readers are doing, and
// serves that as liveness and readiness probes.
package health

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A State is what a consumer or a stream reader is doing.
type State int

// The states.
const (
	Idle         State = iota // not asked for a message yet
	Reconnecting              // its connection is down
	Subscribing               // connected but not subscribed, and trying to be
	Subscribed                // receiving, or standing by on a single-active-consumer queue
	Standby                   // other members of its group have all the partitions
	Stalled                   // it cannot carry out a verdict or store a position, the broker does not answer, or all in its window waits for a retry
	Stuck                     // it has messages to handle, and none has finished or reported progress for its StuckAfter
	Paused                    // by Pause, by an operator, or by its circuit breaker
	Draining                  // shutting down
	Closed                    // shut down
)

var stateNames = [...]string{"idle", "reconnecting", "subscribing", "subscribed", "standby", "stalled", "stuck", "paused", "draining", "closed"}

func (s State) named() bool { return s >= 0 && int(s) < len(stateNames) }

// String returns the state in lower case.
func (s State) String() string {
	if !s.named() {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return stateNames[s]
}

// MarshalText returns the name that [State.String] does, so JSON has a State as a
// string. A value that is none of the states is written as its number.
func (s State) MarshalText() ([]byte, error) {
	if !s.named() {
		return []byte(strconv.Itoa(int(s))), nil
	}
	return []byte(stateNames[s]), nil
}

// UnmarshalText reads the name of a state. It also reads a number, which is how
// earlier releases encoded a State. Anything else is an error.
func (s *State) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil {
		if n = slices.Index(stateNames[:], string(text)); n < 0 {
			return fmt.Errorf("health: unknown state %q; use one of %s", text, strings.Join(stateNames[:], ", "))
		}
	}
	*s = State(n)
	return nil
}

// UnmarshalJSON is [State.UnmarshalText] for a JSON string or number. Null changes nothing.
func (s *State) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		data = []byte(text)
	}
	return s.UnmarshalText(data)
}

// Status is a snapshot of a consumer or a stream reader.
type Status struct {
	// Name is that of its queue or stream.
	Name string

	// State is what it is doing.
	State State

	// Err is why it is not simply Subscribed, or why its copies, its store or the
	// renewal of its token are failing. It is nil when all is well.
	Err error

	// LastErr is the latest failure, even if it has ended, and LastErrAt its time: that of
	// a subscription or a store, a gap in a stream, or the cause of a verdict.
	LastErr   error
	LastErrAt time.Time

	// LastLoss describes the latest of [Counters.Losses], and names the policy that
	// is the likely cause. It stays until the next one.
	LastLoss error

	// LastKept describes the latest lost connection whose messages the broker may have kept
	// unacked, and says how to free them. A client cannot see whether they came back, so this is never cleared.
	LastKept error

	// Reason says, in plain words, why messages are waiting while a worker is
	// idle, or why a standby gets none. It is empty when nothing waits, or all
	// its own workers are busy.
	Reason string

	// WaitingFor is Reason in one word, for a metric or a program: "pause",
	// "breaker", "pool", "rate", "batch", "key", "retry", "handover", "standby", "lock", "suspect",
	// "copy", "handler", "store", "broker", "unreadable", "memory" or "drain". More may be added.
	WaitingFor string

	// Window is how many messages with no verdict it may hold at present. It is
	// 0 for a queue in Auto mode, and until an adaptive window has been sized.
	Window int

	// Active counts the Envelopes that are being handled, and Waiting those
	// that have arrived and not been given to a handler.
	Active, Waiting int

	// Group says who has each partition. It is nil unless this reads a partitioned queue,
	// or a super stream in a group that balances its partitions.
	Group *Group

	// Lag is nil unless this reads a stream with a Transport, and knows where one of its partitions ends.
	Lag *Lag

	Counters
}

// Counters count from the start of a consumer or a stream reader.
type Counters struct {
	// HandedOut counts Envelopes: one for each attempt.
	HandedOut int64

	// These count the verdicts that were accepted, in Manual mode.
	Acked, Retried, Postponed, Requeued, DeadLettered int64

	// Dropped counts the messages that are lost: dead letters with nowhere to go,
	// and in Auto mode those whose handler failed or that a shutdown left unhandled.
	Dropped int64

	// Losses counts the times that the broker was found to have removed messages,
	// or deleted a queue, that ackq had stored in it.
	Losses int64
}

// Live reports false when only a restart will help: it is Stuck or Closed. An
// outage of the broker is no reason for one.
func (s Status) Live() bool { return s.State != Stuck && s.State != Closed }

// Ready reports that it is Subscribed, or is a Standby, which a rolling deploy
// would otherwise wait on for ever.
func (s Status) Ready() bool { return s.State == Subscribed || s.State == Standby }
