package consumer

import "sync"

// A slowMutex is a sync.RWMutex that may be held across calls to the broker. Waiting
// for a real one would stop the clock of a test that uses testing/synctest.
type slowMutex struct {
	mu      sync.Mutex
	changed sync.Cond
	locked  bool
	readers int
}

func (m *slowMutex) Lock() {
	m.when(func() bool { return !m.locked }, func() { m.locked = true })
	m.when(func() bool { return m.readers == 0 }, func() {})
}

func (m *slowMutex) Unlock()  { m.change(func() { m.locked = false }) }
func (m *slowMutex) RLock()   { m.when(func() bool { return !m.locked }, func() { m.readers++ }) }
func (m *slowMutex) RUnlock() { m.change(func() { m.readers-- }) }

func (m *slowMutex) when(ready func() bool, then func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed.L == nil {
		m.changed.L = &m.mu
	}
	for !ready() {
		m.changed.Wait()
	}
	then()
}

func (m *slowMutex) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	m.changed.Broadcast()
}
