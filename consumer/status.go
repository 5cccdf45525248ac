package consumer

import "strconv"

// A State is what a Consumer is doing.
type State int

// The states of a Consumer.
const (
	Idle        State = iota // not asked for a message yet
	Subscribing              // not subscribed, and trying to be
	Subscribed               // receiving, or standing by on a single-active-consumer queue
	Stalled                  // its window is full of messages whose copies the broker will not take
	Paused                   // by Pause, or by its Breaker
	Draining                 // shutting down
	Closed                   // shut down
)

// String returns the state in lower case.
func (s State) String() string {
	names := [...]string{"idle", "subscribing", "subscribed", "stalled", "paused", "draining", "closed"}
	if s < 0 || int(s) >= len(names) {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return names[s]
}

// Status is a snapshot of a Consumer.
type Status struct {
	// State is what the Consumer is doing.
	State State

	// Err is why it is Subscribing, Stalled or paused by its Breaker, or why
	// its copies are failing.
	// It is nil when all is well.
	Err error

	// Window is how many unacked messages it may hold at present. It is 0 in
	// Auto mode, and until an adaptive consumer has subscribed.
	Window int

	// Active counts the Envelopes that are being handled, and Waiting those
	// that have arrived and not been handed out.
	Active, Waiting int
}

// Status returns the present state of the Consumer.
func (c *Consumer) Status() Status {
	c.mu.Lock()
	s, ch, paused := Status{State: c.state, Err: c.err}, c.channel, c.paused
	c.mu.Unlock()
	s.Active, s.Waiting = c.dispatch.Load()
	s.Window = int(c.window.Load())
	if paused && s.State < Draining {
		s.State, s.Err = Paused, nil
	}
	switch s.State {
	case Subscribing:
		if err := c.conn.Consume.Trouble(); err != nil {
			s.Err = err
		}
	case Subscribed:
		s.Err = c.copier.Trouble()
		if ch.stalled() {
			s.State = Stalled
		} else if err := c.dispatch.Tripped(); err != nil {
			s.State, s.Err = Paused, err
		}
	}
	return s
}

// report records a change of subscription. A shutdown's states outrank it.
func (c *Consumer) report(state State, ch *channel, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state >= Draining {
		c.state, c.err = state, nil
		return
	}
	c.channel = ch
	if c.state < Draining {
		c.state, c.err = state, err
	}
}
