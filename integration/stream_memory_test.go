package integration_test

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/stream"
)

// streamHeapMiB returns the live heap once it is steady. What is received and thrown
// away during a collection counts as live.
func streamHeapMiB(t *testing.T) int {
	t.Helper()
	var m runtime.MemStats
	last, same := -1, 0
	rig.Eventually(t, "the heap is steady", func() bool {
		runtime.GC()
		runtime.ReadMemStats(&m)
		if same++; int(m.HeapAlloc>>20) != last {
			last, same = int(m.HeapAlloc>>20), 0
		}
		return same == 2
	})
	return last
}

// It measures the heap, so it is not parallel.
func TestStreamBytesStayBoundedWhenLargeMessagesFollowSmallOnes(t *testing.T) {
	const large = 160 // of 1 MiB
	for name, unread := range map[string]int{"with room in the window": 0, "behind a full window": 2000} {
		t.Run(name, func(t *testing.T) {
			c := newCreekOn(newBed(t, "stream"), stream.Options{})
			c.fill(100 + unread)
			r := c.reader()
			c.ack(c.take(r, 100)...)
			rig.Eventually(t, "the window has grown", func() bool { s := r.Status(); return s.Window == 2000 && s.Waiting == unread })

			for range large / 4 {
				c.append(c.queue, 4, 1<<20)
			}
			most := 0
			for id := 100; id < c.sent; id++ {
				if id == 100 || id >= 100+unread && id%40 == 0 {
					most = max(most, streamHeapMiB(t))
				}
				e := c.take(r, 1)[0]
				if c.ack(e); e.ID != strconv.Itoa(id) {
					t.Fatalf("got message %s, want %d", e.ID, id)
				}
			}
			c.must(r.Close(c.ctx))
			most -= streamHeapMiB(t) // which has the embedded broker's own copy
			if t.Logf("the reader held %d MiB", most); most > 80 {
				t.Errorf("that is too much of a backlog of %d MiB", large)
			}
		})
	}
}
