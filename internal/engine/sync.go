package engine

import "sync"

// A CacheLinePad goes between fields that a source reads for each message, and those that
// a worker writes for each. Otherwise their cores take the same memory from each other.
type CacheLinePad [128]byte

// A counter counts work in progress. Its owner's lock guards it.
type counter struct {
	n    int
	zero chan struct{} // made for the first who waits
}

func (c *counter) add(n int) {
	if c.n += n; c.n == 0 && c.zero != nil {
		close(c.zero)
		c.zero = nil
	}
}

// whenZero returns a channel that is closed as soon as the count is 0.
func (c *counter) whenZero() <-chan struct{} {
	if c.zero == nil {
		c.zero = make(chan struct{})
	}
	zero := c.zero
	c.add(0)
	return zero
}

// A Counter is a counter with a lock of its own.
type Counter struct {
	mu sync.Mutex
	c  counter
}

// Load returns the count.
func (c *Counter) Load() int { return c.Add(0) }

// Add changes the count by n, and returns the new count.
func (c *Counter) Add(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.c.add(n)
	return c.c.n
}

// WhenZero returns a channel that is closed as soon as the count is 0.
func (c *Counter) WhenZero() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.c.whenZero()
}
