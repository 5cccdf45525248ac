package stream

import (
	"context"
	"slices"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
)

// claimAll asks the group for a full share. Run and Next call it.
func (m *membership) claimAll() {
	if m != nil && !m.consuming.Load() && !m.consuming.Swap(true) {
		m.offer()
	}
}

// claimToMove asks for just these partitions, and only if no other member has one of them. So a
// Reader that only moves positions, as "ackq offsets set" does, takes nothing from a working group.
func (m *membership) claimToMove(ctx context.Context, partitions []*partition) error {
	if m == nil {
		return nil
	}
	for !m.group.Status().Placed {
		if m.consuming.Load() || chans.IsClosed(m.unbalanced) {
			return nil
		} else if !link.Sleep(ctx, planPollInterval) {
			return ctx.Err()
		}
	}
	if m.consuming.Load() {
		return nil
	}
	if i := slices.IndexFunc(partitions, func(p *partition) bool { return m.anotherHas(p.number) }); i >= 0 {
		return partitions[i].standbyErr()
	}
	for _, p := range partitions {
		p.mu.Lock()
		p.claimed = true
		p.mu.Unlock()
	}
	m.offer()
	return nil
}
