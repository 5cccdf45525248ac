// Package engine runs handlers on the messages of any number of sources. It does
// no I/O and knows no broker protocol. See docs/architecture.md.
//
// A [Source] pushes a [Task] for each message to the [Scheduler]. The Scheduler
// hands it out when its key is free and every [Gate] is open. The verdict goes
// back to the source's [Delivery]. The [Runner] starts and stops all of this.
package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/hook"
)

// A Source gets messages from somewhere, and pushes them to the Scheduler.
type Source interface {
	// Start begins to read, on goroutines of the Source's own. It must not block,
	// or call the Runner.
	Start()

	// Stop is called after the drain, even if Start was not. It sends the last
	// verdicts and releases what the Source holds, until ctx ends.
	Stop(ctx context.Context) error

	// Report returns the Source's part of Status.
	Report() Report
}

// A Report is the state of one Source.
type Report struct {
	// State is Standby, Subscribed, Stalled, Subscribing or Reconnecting. Status
	// shows the Report with the last of these. Any other State is left out.
	State health.State
	Err   error

	// Status shows Reason in place of the Scheduler's, and Hint if there is no other.
	Reason, Hint Reason

	Window     int
	WindowFull bool // no message can arrive until another is settled
}

// A Reason says why messages wait. The zero value means that they do not.
type Reason struct {
	Word, Text string // health.Status.WaitingFor and Reason
	Err        error  // a Gate sets it to make Status say Paused, with this error
}

// Reasonf returns a Reason with that word and a formatted text.
func Reasonf(word, format string, args ...any) Reason {
	return Reason{Word: word, Text: fmt.Sprintf(format, args...)}
}

// A Delivery is one message as its source holds it.
type Delivery interface {
	// Open fills an Envelope from the message as it arrived. It may be called locked, like HandOut.
	Open(*envelope.Envelope)

	// HandOut is called as the message goes to a handler. If it reports that the
	// message is acked, as in Auto mode, no verdict is needed and Settle is not called.
	// The Scheduler is locked, so it must not block or call the Scheduler.
	HandOut() (acked bool)

	// Settle begins to carry out the final verdict. If it returns true, the message
	// keeps its key until Task.Confirm. It is called locked, like HandOut.
	Settle(v envelope.Verdict, attempt int) (keepKey bool)

	// Commit waits until the broker has processed the verdict.
	Commit(context.Context) error

	// Origin tells package transact where the message came from.
	Origin() hook.Origin
}

// ManualDelivery can be embedded in a Delivery that needs a verdict and has no Origin.
type ManualDelivery struct{}

// HandOut implements Delivery.
func (ManualDelivery) HandOut() bool { return false }

// Origin implements Delivery.
func (ManualDelivery) Origin() hook.Origin { return hook.Origin{} }

// A Watcher records on the broker when a message is in a handler, so that a crash
// can be traced to it. Its methods do I/O, and are called unlocked.
type Watcher interface {
	// Enter is called before a handler run. It reports false if the message must
	// not run: the Watcher has settled it, or another consumer has it.
	Enter(alone bool) bool

	// Share records that a run which began alone is about to have others beside it.
	Share()

	// Exit is called after the run and its verdict.
	Exit()
}

// Rules say what a source can do with its messages. The zero value suits a
// source that settles every verdict, and gets back what a drain does not start.
type Rules struct {
	// InPlace lists the outcomes that the source cannot settle. The message then waits
	// in the Scheduler and runs again. InPlaceWithKey is the list for a message with a key.
	InPlace, InPlaceWithKey []envelope.Outcome

	// MaxWait is the longest time from a message's arrival to the end of a wait in
	// place that a handler asks for. Zero means no limit.
	MaxWait time.Duration

	// OnlyCopy says that a pushed message exists nowhere else. A drain then runs all
	// that wait, and lasts until Epoch.Seal. Those left at a halt count as dropped.
	OnlyCopy bool
}
