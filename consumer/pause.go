package consumer

import (
	"context"
	"errors"
)

var errPaused = errors.New("paused")

// Pause starts no more handlers, and makes Next wait, until Resume. It does not
// wait for those that are running.
//
// In Manual mode, once they have finished, the Consumer unsubscribes and hands
// back what it holds, for other consumers to take. On a queue that is exclusive,
// auto-delete or expiring it stays subscribed. In Auto mode it stops the flow,
// and keeps what has arrived.
func (c *Consumer) Pause() { c.setPaused(true) }

// Resume undoes Pause. It does not close an open circuit breaker.
func (c *Consumer) Resume() { c.setPaused(false) }

func (c *Consumer) setPaused(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = paused
	c.dispatch.Pause(paused)
	select {
	case c.toggled <- struct{}{}:
	default:
	}
}

func (c *Consumer) isPaused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paused
}

// awaitResume waits while the Consumer is paused, unless it must stay subscribed.
func (c *Consumer) awaitResume() {
	for c.isPaused() && !c.rooted && c.life.open.Err() == nil {
		select {
		case <-c.toggled:
		case <-c.life.open.Done():
		}
	}
}

// A respite is a paused channel's wait for its handlers. It holds the dispatcher
// itself, so that a Resume cannot start one just as the channel is closed.
type respite struct {
	calm chan struct{} // nil unless paused; closed when they have finished
	end  func()
}

// follow starts or ends the wait, as the Consumer is paused or not.
func (l *respite) follow(ch *channel) {
	paused := ch.c.isPaused() && !ch.c.rooted
	if !paused {
		l.stop()
		return
	}
	if l.end != nil {
		return
	}
	ctx, cancel := context.WithCancel(ch.epoch.Context())
	release, calm := ch.c.dispatch.Hold(ch.epoch), make(chan struct{})
	l.calm, l.end = calm, func() { cancel(); release() }
	go func() {
		if ch.c.dispatch.Calm(ctx) == nil {
			close(calm)
		}
	}()
}

func (l *respite) stop() {
	if l.end != nil {
		l.end()
	}
	*l = respite{}
}

// reached reports that the handlers of a paused channel have finished.
func (l *respite) reached() bool { return l.end != nil && l.calm == nil }
