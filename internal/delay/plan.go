package delay

import (
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// These tell package check what a Sender declares.

// The shared names that are not otherwise exported.
const (
	CountLock = countLock
	DeadEnd   = deadEnd
	Direct    = direct
)

// QueueExits returns the names of a queue's exits, for a normal and for a high priority.
func QueueExits(queue string) []string {
	return []string{queueExit(queue, false).Name, queueExit(queue, true).Name}
}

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
