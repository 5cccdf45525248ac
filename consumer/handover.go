package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
)

// keepCheck is how often a handover that waits asks whether it is still needed.
const keepCheck = 100 * time.Millisecond

var errIgnoresContext = errors.New("a handler ignores the end of its context, and the next owner waits for it to return")

// A handover gives up one partition. It starts nothing more, waits for what is in hand, and only then closes
// the channel. Until that, this Consumer stays the single active one, so the broker gives the next owner nothing.
type handover struct {
	p *ownedPartition

	// Guarded by ownedPartition.mu.
	releases []func() // of its Holds
	stalled  bool     // by errIgnoresContext
}

// handOver gives the partition up, unless it comes back while its handlers run. It then returns the context in which to go on.
func (p *ownedPartition) handOver() (kept context.Context, _ error) {
	h := &handover{p: p}
	p.mu.Lock()
	p.leaving = h
	for _, e := range p.epochs {
		h.hold(e)
	}
	p.mu.Unlock()

	finished, kept := h.awaitInHand()
	if kept != nil {
		h.cancel()
		return kept, nil
	}
	p.end()
	if p.notes.write(p.all.stopped, p.currentEpochs()); !finished {
		h.interrupt()
	}
	return nil, p.source.Stop(p.all.stopped)
}

func (h *handover) reason() engine.Reason {
	return engine.Reasonf("handover", "partition %d goes to another member once its running handlers have finished", h.p.number)
}

// hold keeps the messages of e from starting. Call it with ownedPartition.mu held.
func (h *handover) hold(e *engine.Epoch) {
	h.releases = append(h.releases, e.Hold(engine.Hold{Reason: h.reason()}))
}

func (h *handover) cancel() {
	h.p.mu.Lock()
	defer h.p.mu.Unlock()
	h.p.leaving = nil
	for _, release := range h.releases {
		release()
	}
}

// awaitInHand waits for the handlers and their copies, for up to Config.Drain. A pause
// sets no limit, as on any queue, and a shutdown has its own.
func (h *handover) awaitInHand() (finished bool, kept context.Context) {
	c := h.p.all.c
	for since := time.Now(); time.Since(since) < cmp.Or(c.cfg.Drain, engine.DefaultDrain); {
		check := time.After(keepCheck)
		if h.awaitHandlers(check) && h.await(h.p.source.copies.WhenZero(), check) {
			return true, nil
		} else if kept = h.p.all.group.Keep(h.p.number); kept != nil {
			return false, kept
		} else if paused, _ := c.runner.Paused(); paused || c.closing() {
			since = time.Now()
		}
	}
	return false, nil
}

// interrupt ends the handlers' contexts, and waits for them to return. The next owner would run their keys beside them.
func (h *handover) interrupt() {
	p, c := h.p, h.p.all.c
	c.log.Warn("a handover has waited for Config.Drain, so the messages in hand go back to their partition", "partition", p.source.queue.Name)
	for _, e := range p.currentEpochs() {
		e.End()
	}
	if !c.runner.Running() || h.awaitHandlers(time.After(engine.HaltGrace)) { // a caller of Next may never give a verdict
		return
	}
	p.mu.Lock()
	h.stalled = true
	p.mu.Unlock()
	c.log.Error("stalled: a partition cannot be handed over", "error", p.nameIn(errIgnoresContext))
	h.awaitHandlers(nil)
}

func (h *handover) awaitHandlers(limit <-chan time.Time) bool {
	return !slices.ContainsFunc(h.p.currentEpochs(), func(e *engine.Epoch) bool { return !h.await(e.WhenFinished(), limit) })
}

// await waits for step, and reports false if limit comes first. There is no more
// to wait for once the source has lost its last channel, or the Consumer's drain is over.
func (h *handover) await(step <-chan struct{}, limit <-chan time.Time) bool {
	select {
	case <-step:
	case <-h.p.source.done:
	case <-h.p.all.stopping:
	case <-limit:
		return false
	}
	return true
}

// report adds the handover to the partition's Report. Call it with ownedPartition.mu held.
func (h *handover) report(r *engine.Report) {
	if r.Hint = h.reason(); h.stalled {
		r.State, r.Err = health.Stalled, errIgnoresContext
	} else if r.State == health.Subscribing { // it has closed its channel
		r.State, r.Err = health.Subscribed, nil
	}
}
