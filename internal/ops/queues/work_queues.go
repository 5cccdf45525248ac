package queues

import (
	"time"

	"github.com/ackq/ackq/internal/httpapi"
)

// WorkQueues returns the queues, partitioned queues and groups among these names, without those that ackq has declared for them.
func WorkQueues(queues, streams, exchanges []string) []string {
	return newListing(httpapi.Names{Queues: queues, Streams: streams, Exchanges: exchanges}, time.Time{}).workQueues(nil)
}
