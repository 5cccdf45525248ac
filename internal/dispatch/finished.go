package dispatch

// An outstanding counts the Tasks of an Epoch that are with a handler, or were
// pulled and have no verdict. Dispatcher.mu guards it.
type outstanding struct {
	n    int
	none chan struct{} // made for the first who waits
}

func (o *outstanding) add(n int) {
	if o.n += n; o.n == 0 && o.none != nil {
		close(o.none)
		o.none = nil
	}
}

// Finished reports that no Task of e, which has ended, is being handled.
func (d *Dispatcher) Finished(e *Epoch) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return e.outstanding.n == 0
}

// WhenFinished returns a channel that is closed once Finished is true.
func (d *Dispatcher) WhenFinished(e *Epoch) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	o := &e.outstanding
	if o.none == nil {
		o.none = make(chan struct{})
	}
	none := o.none
	o.add(0)
	return none
}
