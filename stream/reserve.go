package stream

import (
	"cmp"
	"context"
	"slices"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/internal/link"
)

// need returns the channels that it takes to read so many partitions.
func (r *Reader) need(partitions int) link.Need {
	need := link.Need{Consume: partitions}
	if r.cfg.Group != "" {
		need.Consume *= 2 // each has a lock
	}
	if r.cfg.Acking != acking.Auto {
		need.Publish = 1 // for dead letters
	}
	return need
}

// reserve makes sure of the channels for the partitions that the Reader starts with.
func (r *Reader) reserve(ctx context.Context) (err error) {
	named := len(slices.Compact(slices.Sorted(slices.Values(r.cfg.Assign))))
	r.reserved, err = r.conn.Reserve(ctx, r.need(cmp.Or(named, r.layout.count())))
	return err
}

// releaseUnassigned gives back the channels of the partitions that are no longer assigned.
func (r *Reader) releaseUnassigned(ctx context.Context) {
	_ = r.reserved.Resize(ctx, r.need(len(r.assigned()))) // shrinking never fails
}
