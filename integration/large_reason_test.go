package integration_test

import (
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/prefetch"
)

func TestStatusSaysWhenLargeMessagesLeaveNoRoom(t *testing.T) {
	b := newBed(t, "classic")
	b.cfg.Prefetch = prefetch.Adaptive(30, 100) // so that no smaller window stops them first
	const n = 34
	b.fill(0)
	b.fillLarge(n)
	c := b.consumer()
	held := []*envelope.Envelope{b.next(c)}
	rig.Eventually(t, "it waits for memory", func() bool {
		s := c.Status()
		for range s.Waiting {
			held = append(held, b.next(c))
		}
		return s.WaitingFor == "memory"
	})
	for _, e := range held {
		b.must(e.Ack())
	}
	for range n - len(held) {
		b.must(b.next(c).Ack())
	}
	if s := c.Status(); s.WaitingFor == "memory" {
		t.Errorf("with room again: %s", s.Reason)
	}
}
