package stream

// Progress is how far a Reader has got in one partition.
type Progress struct {
	// Partition is its number, and Stream its own name, by which a Store knows it.
	Partition int
	Stream    string

	// Reading is false before the Reader has started, during a reconnect, and
	// while another member has the partition.
	Reading bool

	// Position is the offset up to which every message is settled, whether that is
	// stored yet or not. It is -1 before the first, and unless Reading.
	Position int64
}

// Progress returns that of each assigned partition, in order.
func (r *Reader) Progress() []Progress {
	var all []Progress
	for _, p := range r.partitions() {
		at := Progress{Partition: p.number, Stream: p.name, Position: -1}
		if ps := p.currentPass(); ps != nil {
			at.Reading = true
			at.Position, _ = ps.progress()
		}
		all = append(all, at)
	}
	return all
}
