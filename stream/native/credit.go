package native

// maxChunks bounds the chunks that are on their way or wait to be read. Small ones need that many for speed.
const maxChunks = 256

// A creditWindow decides how many chunks the broker may send. The broker
// counts chunks, and memory is bytes, so it goes by the sizes of recent ones.
type creditWindow struct {
	budget int // bytes

	granted, arrived int64 // chunks, in all
	held, heldBytes  int   // chunks that have arrived and are not released
	largest          int   // of recent chunks
}

// admit counts a chunk that has arrived. It reports false if there is no
// room for it, as when large chunks follow small ones.
func (w *creditWindow) admit(size int) bool {
	w.arrived++
	w.largest = max(size, w.largest-w.largest/64)
	if w.held > 0 && w.heldBytes+size > 2*w.budget {
		return false
	}
	w.hold(size)
	return true
}

func (w *creditWindow) hold(size int)    { w.held, w.heldBytes = w.held+1, w.heldBytes+size }
func (w *creditWindow) release(size int) { w.held, w.heldBytes = w.held-1, w.heldBytes-size }

// grant returns how much credit to send now. It starts with 1, and at most doubles with each round trip.
func (w *creditWindow) grant() int {
	want := min(maxChunks-w.held, (w.budget-w.heldBytes)/(w.largest+1), int(min(w.arrived+1, maxChunks)))
	if w.held == 0 {
		want = max(want, 1)
	}
	n := want - int(w.granted-w.arrived)
	if n <= want/4 || n <= 0 { // not worth a write yet
		return 0
	}
	w.granted += int64(n)
	return n
}
