package pipe

import (
	"context"
	"fmt"
	"slices"
)

// failures counts failed Items. It keeps only the first error, so it does not grow.
type failures struct {
	count int
	first error
}

func (f *failures) add(it *Item, err error) {
	if f.count++; f.count == 1 {
		f.first = fmt.Errorf("message %q: %w", it.Message.MessageId, err)
	}
}

func (f *failures) err() error {
	if f.count > 1 {
		return fmt.Errorf("%d messages failed; the first was %w", f.count, f.first)
	}
	return f.first
}

// A flush is a call of Flush that is waiting. Pipe.mu guards it.
type flush struct {
	lastSeq uint64        // it waits for the Items up to this one
	pending int           // how many of those have no result
	done    chan struct{} // closed when pending becomes 0
	failed  failures      // up to lastSeq: this call reports them
	later   failures      // after lastSeq: the next call reports them
}

// Flush waits for the results of the Items that were accepted before the call.
// It reports those from Send that failed, unless an earlier Flush had reported
// them when this one began. If it stops waiting early, the next Flush reports them.
func (p *Pipe) Flush(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := &flush{lastSeq: p.lastSeq, pending: p.pending, done: make(chan struct{}), failed: p.unreported}
	if f.pending > 0 {
		p.flushes = append(p.flushes, f)
		p.mu.Unlock()
		select {
		case <-f.done:
		case <-ctx.Done():
		case <-p.ctx.Done():
		}
		p.mu.Lock()
		p.flushes = slices.DeleteFunc(p.flushes, func(other *flush) bool { return other == f })
	}
	if f.pending > 0 {
		return p.stillInFlight(ctx, f.pending, "Flush")
	}
	if f.lastSeq > p.flushedSeq { // a Flush that began later may have returned first
		p.flushedSeq, p.unreported = f.lastSeq, f.later
	}
	return f.failed.err()
}

// recordFailure keeps the error of it for Flush. The caller holds mu.
func (p *Pipe) recordFailure(it *Item, err error) {
	p.unreported.add(it, err)
	for _, f := range p.flushes {
		if it.seq <= f.lastSeq {
			f.failed.add(it, err)
		} else {
			f.later.add(it, err)
		}
	}
}

// advanceFlushes stops the calls of Flush from waiting for it. The caller holds mu.
func (p *Pipe) advanceFlushes(it *Item) {
	for _, f := range p.flushes {
		if it.seq <= f.lastSeq {
			if f.pending--; f.pending == 0 {
				close(f.done)
			}
		}
	}
}
