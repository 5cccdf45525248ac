package queues

import (
	"time"

	"github.com/ackq/ackq/check"
)

// WorkQueues returns the queues, partitioned queues and groups among names, without those that ackq has declared for them.
func WorkQueues(names check.Names) []string { return newListing(names, time.Time{}).workQueues(nil) }
