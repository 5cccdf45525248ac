package stream

import (
	"context"
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
)

// endEpoch makes the Envelopes of the pass stale. Those being handled keep their keys within this
// Reader. Another Reader must wait for them, so the Epoch is recorded. Call it with mu held.
func (p *partition) endEpoch() {
	p.pass.epoch.End()
	if p.r.cfg.Key != nil {
		p.staleEpochs = slices.DeleteFunc(append(p.staleEpochs, p.pass.epoch), (*engine.Epoch).Finished)
	}
}

// unfinishedEpochs returns those of earlier passes in which a message with a key is still being handled.
func (p *partition) unfinishedEpochs() []*engine.Epoch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.staleEpochs), (*engine.Epoch).Finished)
}

// keysFinish waits for the unfinished Epochs, and reports false if ctx ends first.
func (p *partition) keysFinish(ctx context.Context) bool {
	return !slices.ContainsFunc(p.unfinishedEpochs(), func(e *engine.Epoch) bool { return !chans.Await(e.WhenFinished(), ctx.Done()) })
}

// awaitKeys waits, for up to Config.Drain, until no message with a key from these stopped partitions is being handled.
func (r *Reader) awaitKeys(ctx context.Context, partitions ...*partition) error {
	drain, cancel := context.WithTimeout(ctx, r.cfg.Drain)
	defer cancel()
	for _, p := range partitions {
		switch {
		case p.keysFinish(drain):
		case ctx.Err() != nil:
			return fmt.Errorf("messages of %q are still in hand: %w", p.name, ctx.Err())
		default:
			return fmt.Errorf("messages of %q are still in hand after Config.Drain; handlers must return when their contexts end, and each Envelope from Next needs a verdict", p.name)
		}
	}
	return nil
}

// unassign frees the lock of a partition that is no longer read, and removes it from the
// Runner. While messages with keys are being handled, it does that later and returns at once.
func (p *partition) unassign(ctx context.Context) {
	r := p.r
	if r.cfg.Group == "" || r.runner.Closing().Err() != nil || len(p.unfinishedEpochs()) == 0 {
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
