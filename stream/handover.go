package stream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/engine"
)

// needsHandoverDelay reports that another member may have been running this partition's keys.
func (p *partition) needsHandoverDelay() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.r.cfg.Key != nil && p.r.cfg.Group != "" && p.known.resumed
}

// endEpoch makes the Envelopes of the pass stale. Within a Reader those in hand keep
// their keys, but another Reader has to be kept waiting. Call it with mu held.
func (p *partition) endEpoch() {
	p.pass.epoch.End()
	if p.r.cfg.Key != nil {
		p.staleEpochs = slices.DeleteFunc(append(p.staleEpochs, p.pass.epoch), (*engine.Epoch).Finished)
	}
}

// hasRunningKeys reports that a keyed Envelope of an earlier pass is still being handled.
func (p *partition) hasRunningKeys() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.staleEpochs, func(e *engine.Epoch) bool { return !e.Finished() })
}

// awaitKeys waits, for up to Config.Drain, until retired partitions have no keys in hand.
func (r *Reader) awaitKeys(ctx context.Context, partitions ...*partition) error {
	limit := time.NewTimer(r.cfg.Drain)
	defer limit.Stop()
	for _, p := range partitions {
		p.mu.Lock()
		stale := slices.Clone(p.staleEpochs)
		p.mu.Unlock()
		for _, e := range slices.DeleteFunc(stale, (*engine.Epoch).Finished) {
			select {
			case <-e.WhenFinished():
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

func (r *Reader) handlerContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, handlerKey{r}, true)
}

// calledByHandler reports a caller that must not wait for the handlers, being one of them.
func (r *Reader) calledByHandler(ctx context.Context) bool { return ctx.Value(handlerKey{r}) != nil }

// unassign frees the lock of a partition that is no longer read, and removes it from the
// Runner. While keyed messages are being handled, it does that later and returns at once.
func (p *partition) unassign(ctx context.Context) {
	r := p.r
	if r.cfg.Group == "" || r.runner.Closing().Err() != nil || !p.hasRunningKeys() {
		r.runner.Remove(p)
		_ = p.Stop(ctx)
		return
	}
	r.log.Info("keeping the lock until the messages in hand have finished", "partition", p.name)
	go func() {
		if err := r.awaitKeys(p.ctx, p); err != nil && p.ctx.Err() == nil {
			r.log.Warn("freeing the lock, so another member may run the same keys at once", "error", err)
		}
		_ = p.Stop(context.Background())
		r.runner.Remove(p)
	}()
}
