package rig

import (
	"fmt"
	"testing"
)

// PartitionedQueue is Queue for a queue with that many partitions. Of their delay queues it
// deletes only the first few tiers.
func (r *Rig) PartitionedQueue(t testing.TB, partitions int) string {
	t.Helper()
	name := r.Queue(t)
	t.Cleanup(func() {
		var queues []string
		for i := range partitions {
			p := fmt.Sprint(name, "-", i)
			queues = append(append(queues, p, p+".suspects", p+".handover"), DelayQueues(p)[:4]...)
		}
		r.remove(t, deleteQueue, queues...)
		r.remove(t, deleteExchange, name, name+".partitions", fmt.Sprint(name, ".partitions.", partitions))
	})
	return name
}
