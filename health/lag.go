package health

// Lag is how far a stream reader is behind the end of the partitions that it reads.
// The end is looked up about once a second, and while the broker is out of reach stays as it was.
type Lag struct {
	// Messages counts those that have no final verdict, read or not. Of what is not read yet
	// it counts offsets, and so includes stored positions and what a filter will leave out.
	Messages int64 `json:"messages"`

	// Partitions has the part of each, in order.
	Partitions []PartitionLag `json:"partitions"`
}

// A PartitionLag is the [Lag] in one partition. That of a plain stream has the number 0.
type PartitionLag struct {
	// Partition is its number.
	Partition int `json:"partition"`

	// Messages is its part of [Lag.Messages].
	Messages int64 `json:"messages"`
}
