package link

import (
	"context"
	"fmt"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"
)

// A Binding routes from Exchange to the queue or exchange that lists it.
type Binding struct {
	Exchange, Key string
	Args          amqp.Table
}

// id is equal for equal bindings, since fmt sorts a map's keys.
func (b Binding) id() string { return fmt.Sprintf("%q %q %#v", b.Exchange, b.Key, b.Args) }

// A Declaration is topology to restore after a reconnect.
type Declaration struct {
	// A later Declaration with the same Key replaces this one, and takes over its Bindings.
	Key string

	Queue, Exchange string // the name of what it declares
	Alternate       string // where Exchange sends what it cannot route
	Exclusive       bool   // belongs to the consuming socket
	Bindings        []Binding

	Apply func(*Session) error // declares all but the Bindings
	Bind  func(*Session, []Binding) error
}

// An entry is a Declaration that a Conn remembers. Conn.mu guards it.
type entry struct {
	Declaration
	forgotten bool
	progress  map[string]*progress // by the Link's role
	applying  *semaphore.Weighted  // each running Apply or Bind holds 1
}

const allApplying = math.MaxInt32

// Create runs create now, and if that succeeds applies d after every reconnect.
func (c *Conn) Create(ctx context.Context, d Declaration, create func(*Session) error) error {
	for {
		s, err := Do(ctx, c.Consume, func(s *Session) (*Session, error) { return s, create(s) })
		if err != nil {
			return err
		}
		c.remember(d)
		if !s.Lost() { // otherwise the next Session may have been restored without d
			return nil
		}
	}
}

func (c *Conn) remember(d Declaration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.find(d.Key)
	if e == nil {
		e = &entry{progress: map[string]*progress{}, applying: semaphore.NewWeighted(allApplying)}
		c.declared = append(c.declared, e)
	}
	seen := map[string]bool{}
	d.Bindings = slices.DeleteFunc(slices.Concat(e.Bindings, d.Bindings), func(b Binding) bool {
		id := b.id()
		repeat := seen[id]
		seen[id] = true
		return repeat
	})
	e.Declaration = d
}

// find returns the entry with that key, or nil. The caller holds mu.
func (c *Conn) find(key string) *entry {
	if i := slices.IndexFunc(c.declared, func(e *entry) bool { return e.Key == key }); i >= 0 {
		return c.declared[i]
	}
	return nil
}

// Restores reports whether there is a Declaration with that Key.
func (c *Conn) Restores(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.find(key) != nil
}

// Forget stops restoring the Declarations that match.
func (c *Conn) Forget(match func(*Declaration) bool) { c.forget(match) }

func (c *Conn) forget(match func(*Declaration) bool) (forgotten []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.declared = slices.DeleteFunc(c.declared, func(e *entry) bool {
		if e.forgotten = match(&e.Declaration); e.forgotten {
			forgotten = append(forgotten, e)
		}
		return e.forgotten
	})
	return forgotten
}

// Delete forgets the Declarations that match, and runs remove once no restore can
// declare them again. If that fails, they are remembered as before.
func (c *Conn) Delete(ctx context.Context, match func(*Declaration) bool, remove func() error) (err error) {
	forgotten := c.forget(match)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, e := range forgotten {
			if err != nil && c.find(e.Key) == nil {
				e.forgotten, c.declared = false, append(c.declared, e)
			}
		}
	}()
	for _, e := range forgotten {
		if e.applying.Acquire(ctx, allApplying) != nil {
			return c.Consume.ContextErr(ctx)
		}
		e.applying.Release(allApplying)
	}
	return remove()
}

// ForgetBindingsFrom stops restoring the bindings from an exchange.
func (c *Conn) ForgetBindingsFrom(exchange string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.declared { // a restore may be reading the old slice
		e.Bindings = slices.DeleteFunc(slices.Clone(e.Bindings), func(b Binding) bool { return b.Exchange == exchange })
	}
}
