package pipe

import (
	"context"
	"fmt"
	"runtime/debug"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Wait returns the result of it, or ErrUnconfirmed if there is none in time.
func (p *Pipe) Wait(ctx context.Context, it *Item) error {
	if it.Carrier != nil && !it.published {
		p.mu.Lock()
		it.makeDone()
		p.mu.Unlock()
	}
	select {
	case <-it.done:
		return it.err
	case <-ctx.Done():
	case <-p.ctx.Done(): // the Pipe's goroutine may be stuck in a write
	}
	select {
	case <-it.done:
		return it.err
	default:
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, p.contextErr(ctx))
	}
	return p.abortError()
}

// NotifyDone is it.Done, but the channel also closes as soon as the Pipe is
// aborted, even if the Pipe's goroutine is stuck in a write.
func (p *Pipe) NotifyDone(it *Item) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch it.makeDone(); {
	case it.completed:
	case p.ctx.Err() != nil:
		p.complete(it, p.abortError())
	default:
		if p.notify == nil {
			p.notify = map[*Item]struct{}{}
			context.AfterFunc(p.ctx, p.notifyAborted)
		}
		p.notify[it] = struct{}{}
	}
	return it.done
}

func (p *Pipe) notifyAborted() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for it := range p.notify {
		p.complete(it, p.abortError())
	}
}

func (p *Pipe) abortError() error {
	return fmt.Errorf("%w: %w", ErrUnconfirmed, context.Cause(p.ctx))
}

// resolveLocked sets the result of an Item. One lock covers all the changes, so Close
// and Flush see all of them or none.
func (p *Pipe) resolveLocked(it *Item, err error) {
	if err != nil && !it.published {
		p.recordFailure(it, err)
	}
	p.release(it, err)
	p.removePending(it)
}

// runCallback calls it.OnResult, at most once.
func (p *Pipe) runCallback(it *Item, err error) {
	if it.OnResult == nil {
		return
	}
	if _, ok := p.pendingCallbacks.LoadAndDelete(it); ok {
		defer p.logPanic()
		it.OnResult(err)
	}
}

func (p *Pipe) logPanic() {
	if value := recover(); value != nil {
		p.conn.Log.Error("Hooks.Send did not return", "error", fmt.Sprint("panic: ", value), "stack", string(debug.Stack()))
	}
}

// removePending stops Close and Flush from waiting for it. The caller holds mu.
func (p *Pipe) removePending(it *Item) {
	if it.pending {
		it.pending = false
		p.pending--
		p.advanceFlushes(it)
		p.abortIfDrained()
	}
}

// abortIfDrained stops a closing Pipe that has no pending Items. The caller holds mu.
func (p *Pipe) abortIfDrained() {
	if p.pending == 0 && p.accepting.Err() != nil {
		p.Abort()
	}
}

// release frees what it holds, and completes it. The caller holds mu.
func (p *Pipe) release(it *Item, err error) {
	it.Message, it.confirm = amqp.Publishing{}, nil // a kept Receipt must not keep the body
	p.capacity.Release(it.weight)
	p.complete(it, err)
}

// complete sets the result of it, unless it has one. The caller holds mu.
func (p *Pipe) complete(it *Item, err error) {
	if !it.completed {
		it.completed, it.err = true, err
		delete(p.notify, it)
		if it.done != nil {
			close(it.done)
		}
	}
}
