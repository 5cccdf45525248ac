package stream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/dispatch"
)

// handover is how long a keyed member waits after it has taken a partition over. The
// last one may have just lost its lock, and its handlers need time to see their contexts end.
const handover = 500 * time.Millisecond

// takesKeysOver reports that another member may have been running this partition's keys.
func (p *partition) takesKeysOver() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.r.cfg.Key != nil && p.r.cfg.Group != "" && p.resumed
}

// endPass makes the Envelopes of the pass stale. Within a Reader those in hand keep
// their keys, but another Reader has to be kept waiting. Call it with mu held.
func (p *partition) endPass() {
	p.r.dispatch.End(p.pass.epoch)
	if p.r.cfg.Key != nil {
		p.stale = append(p.stale, p.pass.epoch)
		p.stale = slices.DeleteFunc(p.stale, p.r.dispatch.Finished)
	}
}

// hasKeysInHand reports that a keyed Envelope of an earlier pass is still being handled.
func (p *partition) hasKeysInHand() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.stale, func(e *dispatch.Epoch) bool { return !p.r.dispatch.Finished(e) })
}

// awaitKeys waits, for up to Config.Drain, until retired partitions have no keys in hand.
func (r *Reader) awaitKeys(ctx context.Context, partitions ...*partition) error {
	limit := time.NewTimer(r.cfg.Drain)
	defer limit.Stop()
	for _, p := range partitions {
		p.mu.Lock()
		stale := slices.Clone(p.stale)
		p.mu.Unlock()
		for _, e := range slices.DeleteFunc(stale, r.dispatch.Finished) {
			select {
			case <-r.dispatch.WhenFinished(e):
			case <-ctx.Done():
				return fmt.Errorf("messages of %q are still in hand: %w", p.name, ctx.Err())
			case <-limit.C:
				return fmt.Errorf("messages of %q are still in hand after Config.Drain; handlers must return when their contexts end, and each Envelope from Next needs a verdict", p.name)
			}
		}
	}
	return nil
}

// A handlerKey is in the contexts of one Reader's handlers.
type handlerKey struct{ r *Reader }

func (r *Reader) forHandlers(ctx context.Context) context.Context {
	return context.WithValue(ctx, handlerKey{r}, true)
}

// calledByHandler reports a caller that must not wait for the handlers, being one of them.
func (r *Reader) calledByHandler(ctx context.Context) bool { return ctx.Value(handlerKey{r}) != nil }

// releaseLater keeps the lock of a retired partition until it has no keys in hand.
func (p *partition) releaseLater() {
	r := p.r
	r.keptLocks.add(1)
	r.log.Info("keeping the lock until the messages in hand have finished", "partition", p.name)
	go func() {
		defer r.keptLocks.add(-1)
		if err := r.awaitKeys(r.life.flushing, p); err != nil && r.life.flushing.Err() == nil {
			r.log.Warn("freeing the lock, so another member may run the same keys at once", "error", err)
		}
		p.cancel()
		<-p.done
	}()
}
