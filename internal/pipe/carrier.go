package pipe

import "context"

// A Carrier publishes Items some other way than on the Pipe's channel. The Pipe still bounds
// them, and serves Flush and Close. The Carrier gives each Item to Resolve or to GiveUp.
type Carrier interface {
	// Carry takes the next Item. The Pipe is locked, so it must not block or call the Pipe.
	Carry(*Item)
}

// Context ends when the Pipe has stopped. A Carrier then gives up its Items.
func (p *Pipe) Context() context.Context { return p.ctx }

// Abandoned reports that nobody waits for the result, so the Item must not be sent again.
func (it *Item) Abandoned() bool { return it.abandoned.Load() }

// Resolve sets the result of Items.
func (p *Pipe) Resolve(err error, items ...*Item) {
	for _, it := range items {
		p.runCallback(it, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, it := range items {
		p.resolveLocked(it, err)
	}
}

// GiveUp fails Items after the Pipe has stopped. They stay counted as pending, so that Close and Flush can report them.
func (p *Pipe) GiveUp(items []*Item) {
	for _, it := range items {
		p.runCallback(it, p.abortError())
		p.mu.Lock()
		p.release(it, p.abortError())
		p.mu.Unlock()
	}
}

// AbortWith is Abort, with the cause that the Items fail with.
func (p *Pipe) AbortWith(cause error) { p.abort(cause) }
