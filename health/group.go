package health

// A Group is the processes that share the partitions of a queue or a stream, as one of them last heard.
type Group struct {
	// Members names the processes, each by its host, its process ID and a few random letters.
	// It is empty while this one has heard from none.
	Members []string `json:"members"`

	// Partitions has an entry for every partition, in order.
	Partitions []Partition `json:"partitions"`
}

// A Partition is one part of a partitioned queue or of a super stream.
type Partition struct {
	// Number counts from 0.
	Number int `json:"number"`

	// Owner is the member that has it. It is empty if none is known to.
	Owner string `json:"owner"`

	// Mine says that the consumer or reader whose Status this is has it.
	Mine bool `json:"mine"`

	// Backlog counts its messages that are ready in the broker, or unacked in its owner. It
	// is a few seconds old, and -1 if it is not known.
	Backlog int `json:"backlog"`
}
