package consumer

import "sync"

// A recent remembers at least the latest size values, and at most twice as many. It is safe for concurrent use.
type recent[V any] struct {
	size int

	mu       sync.Mutex
	new, old map[uint64]V
}

func (r *recent[V]) get(key uint64) (v V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v, ok = r.new[key]; !ok {
		v, ok = r.old[key]
	}
	return v, ok
}

func (r *recent[V]) set(key uint64, v V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.new == nil || len(r.new) >= r.size {
		r.new, r.old = map[uint64]V{}, r.new
	}
	r.new[key] = v
}
