package native

import (
	"testing"

	"pgregory.net/rapid"
)

func TestCreditBoundsMemoryAndNeverRunsOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := creditWindow{budget: rapid.IntRange(1, 1<<20).Draw(t, "budget")}
		var held []int
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				size := 1 << rapid.IntRange(0, 22).Draw(t, "size")
				for n := rapid.IntRange(1, 300).Draw(t, "chunks"); n > 0 && w.granted > w.arrived; n-- {
					if w.admit(size) {
						held = append(held, size)
					}
					w.grant()
				}
			},
			"release": func(t *rapid.T) {
				for n := rapid.IntRange(0, len(held)).Draw(t, "chunks"); n > 0; n, held = n-1, held[1:] {
					w.release(held[0])
					w.grant()
				}
			},
			"": func(t *rapid.T) {
				w.grant()
				switch onTheWay := int(w.granted - w.arrived); {
				case w.held > 1 && w.heldBytes > 2*w.budget, w.held+onTheWay > maxChunks:
					t.Fatalf("it holds too much: %+v", w)
				case w.held+onTheWay == 0:
					t.Fatalf("nothing more will come: %+v", w)
				}
			},
		})
	})
}

func TestChunksOfOneSizeAreNeverDropped(t *testing.T) {
	for size := 1; size < 1<<24; size *= 4 {
		w := creditWindow{budget: 1 << 20}
		for w.grant(); w.granted > w.arrived; w.grant() {
			if !w.admit(size) {
				t.Fatalf("one of %d bytes was dropped: %+v", size, w)
			}
		}
		if w.heldBytes < w.budget/2 && w.held < maxChunks/2 {
			t.Errorf("of %d bytes it reads too few ahead: %+v", size, w)
		}
	}
}
