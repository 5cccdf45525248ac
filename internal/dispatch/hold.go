package dispatch

import "context"

// Hold starts nothing of e until release is called.
func (d *Dispatcher) Hold(e *Epoch) (release func()) { return d.hold(&e.holds) }

// HoldForAhead starts nothing of e but what comes by PushAhead, until release is called.
func (d *Dispatcher) HoldForAhead(e *Epoch) (release func()) { return d.hold(&e.aheadOnly) }

func (d *Dispatcher) hold(count *int) (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*count++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		*count--
		d.more.Broadcast()
	}
}

// Calm waits until no handler is running and no Envelope is out.
func (d *Dispatcher) Calm(ctx context.Context) error {
	defer context.AfterFunc(ctx, d.wakeAll)()
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.active > 0 && ctx.Err() == nil {
		d.calm.Wait()
	}
	return ctx.Err()
}
