// Package queues is what an operator can do with whole queues: see, pause and retire them, and
// send their retries. The command and the console share it.
package queues

import (
	"time"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/remote"
)

// A View is what a Monitor has last seen. It is not changed afterwards.
type View struct {
	// At is when the queues were read. It is zero before the first reading.
	At time.Time

	// Queues has those with the worst trouble first, and otherwise goes by name.
	Queues []Queue

	// Findings are those of package check, worst first. Checked says that it has run.
	Findings []check.Finding
	Checked  bool

	// ManagementErr is why the management API could not be read.
	ManagementErr error

	// LeftOut counts the queues beyond the first [MaxQueues], which are not read.
	LeftOut int
}

// A Queue is one queue, partitioned queue, or group of a stream.
type Queue struct {
	Name            string // such as "payments", or "orders@billing" for a stream's group
	DeadLetterQueue string
	Stream          bool
	Partitions      int // 0 for a plain queue
	Paused          bool

	// Err is why it could not be read. It matches broker.ErrNotFound if there is no such queue.
	Err error

	Counts
	History  []Sample // oldest first; the last one is Counts
	Workers  []Worker // those that have RemoteControl, and those of this process
	Troubles []Trouble

	// WorkersErr is why the workers could not be asked.
	WorkersErr error
}

// Counts are the numbers of a queue. One that is unknown, or does not apply, is nil.
type Counts struct {
	Ready, Consumers, Retrying, Scheduled, Suspects, Dead *int
}

// A Sample is the Counts at one time. One with no numbers marks the start of a gap.
type Sample struct {
	At time.Time
	Counts
}

// A Worker is one consumer or stream reader.
type Worker = remote.Report

// A Trouble is one thing about a queue that needs attention. The worst comes first.
type Trouble struct {
	Serious bool   `json:"serious"` // work does not proceed, or messages can be lost
	Label   string `json:"label"`   // a few words, such as "no consumers"
	Detail  string `json:"detail"`  // a sentence with the cause or the fix; it may be empty
}
