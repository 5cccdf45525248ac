package consumer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// How long it may take to declare and check Q.dlq. Later deliveries wait for the first try.
const deadQueueFirstTry, deadQueueLaterTry = 2 * time.Second, 30 * time.Second

// deadQueue holds back a channel's rejects while Q.dlq cannot take them: a classic
// queue drops a dead letter with nowhere to go.
type deadQueue struct {
	mu      sync.Mutex
	err     error // why it cannot; awaitDeadQueue runs while this is set
	waiting []heldMessage

	running topology.RunningCheck
}

type heldMessage struct {
	delivery *delivery
	cause    error
	release  func()
}

// rejectOnceReady rejects d as soon as Q.dlq can take it. The first try is made in
// line, so that a flood of these messages takes one AMQP channel at a time.
func (d *delivery) rejectOnceReady(cause error) {
	ch, q := d.ch, &d.ch.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		err := ch.prepareDeadQueue(deadQueueFirstTry)
		if ch.epoch.Context().Err() != nil { // it goes back with the channel
			return
		}
		if err == nil || ch.keepsDeadLetters() {
			d.reject(cause)
			return
		}
		q.err = err
		go ch.awaitDeadQueue()
	}
	q.waiting = append(q.waiting, heldMessage{d, cause, d.hold(cause, q.err.Error())})
}

// awaitDeadQueue rejects the messages that wait, once Q.dlq can take them.
func (ch *channel) awaitDeadQueue() {
	ready := false
	for pauses := link.NewBackOff(); !ready && link.Pause(ch.epoch.Context(), pauses); {
		ready = ch.prepareDeadQueue(deadQueueLaterTry) == nil
	}
	q := &ch.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range q.waiting {
		if ready {
			m.delivery.reject(m.cause)
		}
		m.release()
	}
	q.err, q.waiting = nil, nil
}

// prepareDeadQueue declares Q.dlq. Unless the queue would keep a dead letter until
// then, it also checks that Q.dlq runs.
func (ch *channel) prepareDeadQueue(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ch.epoch.Context(), timeout)
	defer cancel()
	_, err := link.Do(ctx, ch.c.conn.Consume, func(s *link.Session) (struct{}, error) {
		return struct{}{}, ch.c.declarer.Parking(s, ch.queue.Name)
	})
	if err != nil {
		return fmt.Errorf("its dead-letter queue cannot be declared yet: %w", err)
	}
	if ch.keepsDeadLetters() {
		return nil
	}
	if err := ch.deadQueue.running.Check(ctx, ch.c.conn, topology.DeadQueue(ch.queue.Name)); err != nil {
		return fmt.Errorf("its dead-letter queue cannot take it yet: %w", err)
	}
	return nil
}
