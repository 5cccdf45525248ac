package topology

// OriginalsQueue returns the queue that keeps the originals of the edited dead letters of queue.
// It is named as a dead-letter queue, so that the policy which protects those covers it.
func OriginalsQueue(queue string) Queue {
	_, q := DeadLetterTopology(queue + ".originals")
	q.Bindings = nil
	return q
}
