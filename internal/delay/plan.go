package delay

import (
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// These tell package check what a Sender declares.

// CountLock is the queue that Count declares.
const CountLock = countLock

// CountTTL returns the longest delay whose notes go to CountQueues()[i].
func CountTTL(i int) time.Duration { return countTTL(i) }

// QueuesFor returns the shared queues that delays from Min to longest use, with a normal priority.
func QueuesFor(longest time.Duration) []string {
	names := []string{topology.DeadQueue(Shared)}
	for i := range newPath(longest, longest).height() {
		names = append(names, levelName(i, false))
	}
	for i := range countQueueFor(longest) + 1 {
		names = append(names, countQueue(i).Name)
	}
	return names
}
