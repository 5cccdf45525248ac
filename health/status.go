// Package health describes what a consumer or a stream reader is doing.
package health

import "strconv"

// A State is what a consumer or a stream reader is doing.
type State int

// The states.
const (
	Idle        State = iota // not asked for a message yet
	Subscribing              // not subscribed, as during a reconnect, and trying to be
	Subscribed               // receiving, or standing by on a single-active-consumer queue
	Standby                  // other members of its group read all its partitions
	Stalled                  // it can take nothing more until the broker takes a copy, or the store a position
	Paused                   // by Pause, or by its circuit breaker
	Draining                 // shutting down
	Closed                   // shut down
)

// String returns the state in lower case.
func (s State) String() string {
	names := [...]string{"idle", "subscribing", "subscribed", "standby", "stalled", "paused", "draining", "closed"}
	if s < 0 || int(s) >= len(names) {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return names[s]
}

// Status is a snapshot of a consumer or a stream reader.
type Status struct {
	// State is what it is doing.
	State State

	// Err is why it is Subscribing, Stalled or paused by its breaker, or why
	// its copies or its store are failing. It is nil when all is well.
	Err error

	// Window is how many messages with no verdict it may hold at present. It is
	// 0 for a queue in Auto mode, and until an adaptive window has been sized.
	Window int

	// Active counts the Envelopes that are being handled, and Waiting those
	// that have arrived and not been handed out.
	Active, Waiting int
}
