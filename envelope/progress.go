package envelope

// Progress reports that the work on e is going on. A job that calls it more often
// than its consumer's StuckAfter does not make that consumer Stuck, however long it takes.
// Call it after each step of the work: a call from a timer would hide a hang.
//
// It extends neither the consumer's HandlerTimeout nor the broker's ack timeout.
func (e *Envelope) Progress() { e.target().Progress() }

// Draining returns a channel that is closed when e's consumer begins to shut down. The
// handler's context then lasts for up to the consumer's Drain. A job that needs longer
// can use that time to save its work and call [Envelope.Requeue].
//
// For an Envelope built by hand it is never closed.
func (e *Envelope) Draining() <-chan struct{} { return e.target().Draining() }
