package main

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/partition"
)

// A workload says which queues a campaign has.
type workload struct {
	queues      []string // those with no partitions
	partitioned bool
}

func chosenWorkload(name string) (workload, error) {
	switch name {
	case "all":
		return workload{queues, true}, nil
	case "queues":
		return workload{queues: queues}, nil
	case "partitioned":
		return workload{partitioned: true}, nil
	}
	return workload{}, fmt.Errorf("there is no workload %q", name)
}

// sideShare divides the rate of the partitions when they run beside the queues. A message
// costs the broker more there, and at the full rate three nodes would overload two cores.
const sideShare = 10

func ordersRate() int {
	if *load == "all" {
		return *rate / sideShare
	}
	return *rate
}

// kinds returns the kinds of worker. Each is also the name of what it consumes.
func (w workload) kinds() []string {
	if w.partitioned {
		return append(slices.Clone(w.queues), orders)
	}
	return w.queues
}

// brokerQueues returns the work queues as the broker has them, with one for each partition.
func (w workload) brokerQueues() []string {
	if w.partitioned {
		return slices.Concat(w.queues, partition.Layout{Name: orders, Count: partitions}.QueueNames())
	}
	return w.queues
}

// addProcesses lists the workload's processes, and does not start them.
func (c *campaign) addProcesses() {
	for i, queue := range c.queues {
		c.signalled = append(c.signalled, &process{role: "worker", kind: queue, node: i})
		c.longRunning = append(c.longRunning, &process{role: "worker", kind: queue, node: i + 1})
	}
	if len(c.queues) > 0 {
		c.publishers = []*process{{role: "publisher", kind: "send"}, {role: "publisher", kind: "publish", node: 1}}
	}
	if !c.partitioned {
		return
	}
	for i := range 2 { // two are signalled in a row, so a partition can move again while it is taken over
		c.signalled = append(c.signalled, &process{role: "worker", kind: orders, node: i})
		c.longRunning = append(c.longRunning, &process{role: "worker", kind: orders, node: i + 2})
	}
	c.publishers = append(c.publishers, &process{role: "publisher", kind: orders, node: 2})
	for i := range partitions {
		c.partitions = append(c.partitions, &partitionWatch{c: c, number: i})
	}
}

// A partitionWatch is the progress of one partition, whichever worker has it.
type partitionWatch struct {
	c          *campaign
	number     int
	lastWork   atomic.Int64 // in ns since 1970; 0 after the publishers have rested
	longestGap atomic.Int64 // between two messages, in ns, during the present fault
}

func (w *partitionWatch) String() string { return fmt.Sprint("partition-", w.number) }

func (w *partitionWatch) workedSince(t time.Time) bool { return w.lastWork.Load() > t.UnixNano() }

func (w *partitionWatch) logStacks() {
	for _, p := range w.c.processes() {
		if p.kind == orders {
			p.logStacks()
		}
	}
}

// notePartitionWork records that a handler has finished with a message.
func (c *campaign) notePartitionWork(id int) {
	w, now := c.partitions[partition.Of(keyOf(id), partitions)], time.Now().UnixNano()
	if last := w.lastWork.Swap(now); last != 0 && now-last > w.longestGap.Load() {
		w.longestGap.Store(now - last)
	}
}

// takeLongestGap returns the longest that a partition has stood still since the last call.
func (c *campaign) takeLongestGap() (longest time.Duration) {
	for _, w := range c.partitions {
		longest = max(longest, time.Duration(w.longestGap.Swap(0)))
	}
	return longest
}
