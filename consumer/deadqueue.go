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

// deadQueue delays a channel's rejects while Q.dlq cannot take them: a classic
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
}

// rejectOnceReady rejects d as soon as Q.dlq can take it. The first try is made on the
// caller's goroutine, so that a flood of these messages takes one AMQP channel at a time.
func (d *delivery) rejectOnceReady(cause error) {
	m, q := d.m, &d.m.unreadable.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		err := m.prepareDeadQueue(deadQueueFirstTry)
		if m.epoch.Context().Err() != nil { // it goes back with the channel
			return
		}
		if err == nil || m.keepsDeadLetters() {
			d.reject(cause)
			return
		}
		q.err = err
		go m.awaitDeadQueue()
	}
	d.keepUnacked(cause, q.err.Error())
	q.waiting = append(q.waiting, heldMessage{d, cause})
}

// awaitDeadQueue rejects the messages that wait, once Q.dlq can take them.
func (m *manualReader) awaitDeadQueue() {
	ready := false
	for pauses := link.NewBackOff(); !ready && link.SleepBackOff(m.epoch.Context(), pauses); {
		ready = m.prepareDeadQueue(deadQueueLaterTry) == nil
	}
	q := &m.unreadable.deadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, held := range q.waiting {
		if ready {
			held.delivery.reject(held.cause)
		}
		m.unreadable.held.Add(-1)
	}
	q.err, q.waiting = nil, nil
}

// prepareDeadQueue declares Q.dlq. Unless the queue would keep a dead letter until
// then, it also checks that Q.dlq runs.
func (m *manualReader) prepareDeadQueue(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(m.epoch.Context(), timeout)
	defer cancel()
	_, err := link.Do(ctx, m.c.conn.Consume, func(s *link.Session) (struct{}, error) {
		return struct{}{}, m.c.declarer.DeadLetterQueue(s, m.queue.Name)
	})
	if err != nil {
		return fmt.Errorf("its dead-letter queue cannot be declared yet: %w", err)
	}
	if m.keepsDeadLetters() {
		return nil
	}
	if err := m.unreadable.deadQueue.running.Check(ctx, m.c.conn, topology.DeadQueue(m.queue.Name)); err != nil {
		return fmt.Errorf("its dead-letter queue cannot take it yet: %w", err)
	}
	return nil
}
