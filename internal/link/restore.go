package link

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// restoreTimeout is how long one Declaration can delay a reconnect.
	restoreTimeout = 3 * SlowCallTimeout

	// maxCloses is how many connections in a row one Declaration may close.
	maxCloses = 3
)

// A step is one half of a Declaration. Every queue and exchange is declared before
// any binding is made, so the order of the Declarations does not matter.
type step int

const (
	stepApply step = iota
	stepBind
	stepDone
)

// progress is how far a Link has got with restoring an entry.
type progress struct {
	sock    *socket // the Session that next and running refer to
	next    step
	running bool
	closes  int // connections that the entry has closed in a row
}

// run carries out one step of e, unless e has been forgotten.
func (c *Conn) run(s *Session, e *entry, at step) error {
	c.mu.Lock()
	d, wanted := e.Declaration, !e.forgotten && e.applying.TryAcquire(1)
	c.mu.Unlock()
	if !wanted {
		return nil
	}
	defer e.applying.Release(1)
	if at == stepApply {
		return d.Apply(s)
	} else if len(d.Bindings) > 0 {
		return d.Bind(s, d.Bindings)
	}
	return nil
}

// restore applies the Declarations that have not yet succeeded on s. One that
// fails, hangs or closes the connection does not stop the others.
func (c *Conn) restore(s *Session, l *Link) error {
	c.mu.Lock()
	entries := slices.DeleteFunc(slices.Clone(c.declared), func(e *entry) bool { return e.Exclusive && l != c.Consume })
	c.mu.Unlock()
	var errs []error
	for _, at := range []step{stepApply, stepBind} {
		for _, e := range entries {
			errs = append(errs, c.restoreStep(s, l, e, at))
			if s.Lost() {
				return errors.Join(errs...)
			}
		}
	}

	c.mu.Lock()
	var left []string
	for _, e := range entries {
		if p := e.progress[l.role]; p.closes >= maxCloses {
			p.next, p.closes = stepDone, maxCloses-1
			left = append(left, e.Key)
		}
	}
	c.mu.Unlock()
	if len(left) > 0 {
		l.log.Error("a declaration closes the connection, and is left out until the next reconnect; "+
			"check that it matches what exists, or forget it", "declarations", left)
	}
	return errors.Join(errs...)
}

func (c *Conn) restoreStep(s *Session, l *Link, e *entry, at step) error {
	c.mu.Lock()
	p := e.progress[l.role]
	if p == nil {
		p = new(progress)
		e.progress[l.role] = p
	}
	if p.sock != s.sock {
		*p = progress{sock: s.sock, closes: p.closes}
	}
	key, due, running := e.Key, p.next == at && p.closes < maxCloses, p.running
	p.running = running || due
	c.mu.Unlock()
	if !due {
		return nil
	}

	if !running {
		done := make(chan error, 1)
		go func() {
			err := c.run(s, e, at)
			c.mu.Lock()
			p.record(s, err)
			c.mu.Unlock()
			done <- err
		}()
		timeout := time.NewTimer(restoreTimeout)
		defer timeout.Stop()
		select {
		case err := <-done:
			return err
		case <-timeout.C:
		}
	}
	return fmt.Errorf("the broker has not answered the declaration of %s", key)
}

// record notes the result of a step on s.
func (p *progress) record(s *Session, err error) {
	if p.sock != s.sock {
		return
	}
	p.running = false
	switch code := Code(err); {
	case err == nil:
		if p.next++; p.next == stepDone {
			p.closes = 0
		}
	case s.Lost() && code >= amqp.FrameError: // the broker's codes for a fault of the connection
		p.closes++
	}
}

// RestoreSources applies the Declarations of the exchanges that bindings come
// from, and of those that feed them. It reports whether there were any.
func (c *Conn) RestoreSources(s *Session, bindings []Binding) bool {
	entries := c.reachable(sources(bindings), func(d *Declaration, exchange string) (bool, []string) {
		return d.Exchange == exchange, sources(d.Bindings)
	})
	_ = c.apply(s, entries) // if one is still missing, the caller's own binding fails
	return len(entries) > 0
}

// RestoreRoutes applies the Declarations of an exchange and of all that it routes to.
func (c *Conn) RestoreRoutes(s *Session, exchange string) error {
	return c.apply(s, c.reachable([]string{exchange}, func(d *Declaration, exchange string) (bool, []string) {
		return d.Exchange == exchange || slices.Contains(sources(d.Bindings), exchange), []string{d.Exchange, d.Alternate}
	}))
}

func sources(bindings []Binding) (exchanges []string) {
	for _, b := range bindings {
		exchanges = append(exchanges, b.Exchange)
	}
	return exchanges
}

// reachable returns the entries that follow reports as linked to one of exchanges. It
// also searches the further exchanges that follow returns for those entries.
func (c *Conn) reachable(exchanges []string, follow func(d *Declaration, exchange string) (linked bool, further []string)) (entries []*entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := map[string]bool{"": true}
	for i := 0; i < len(exchanges); i++ {
		if seen[exchanges[i]] {
			continue
		}
		seen[exchanges[i]] = true
		for _, e := range c.declared {
			if linked, further := follow(&e.Declaration, exchanges[i]); linked && !slices.Contains(entries, e) && !e.closesConnections() {
				entries, exchanges = append(entries, e), append(exchanges, further...)
			}
		}
	}
	return entries
}

func (e *entry) closesConnections() bool {
	for _, p := range e.progress {
		if p.closes > 0 {
			return true
		}
	}
	return false
}

// apply runs both steps of each entry on s, a Session of the consuming socket.
func (c *Conn) apply(s *Session, entries []*entry) error {
	var errs []error
	for _, at := range []step{stepApply, stepBind} {
		for _, e := range entries {
			errs = append(errs, c.run(s, e, at))
		}
	}
	return errors.Join(errs...)
}
