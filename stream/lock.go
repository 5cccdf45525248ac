package stream

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var (
	errLockTaken = errors.New("another member has the lock")
	errLockLost  = errors.New("the group's lock was lost")
)

// acquireLock returns a context that ends when the lock is lost or released.
// A lock is an exclusive queue, which the broker deletes with its connection.
// Its exclusive consumer also keeps out the Readers that share that connection.
func acquireLock(s *link.Session, name string) (lock context.Context, release func(), err error) {
	ch, err := s.ReservedChannel()
	if err != nil {
		return nil, nil, err
	}
	var deliveries <-chan amqp.Delivery
	if _, err = ch.QueueDeclare(name, false, true, true, false, amqp.Table{topology.ArgType: topology.Classic}); err == nil {
		deliveries, err = ch.Consume(name, "lock", true, true, false, false, nil)
	}
	if err != nil {
		_ = ch.Close()
		// A missing lock is one that was being deleted.
		if topology.Down(err) {
			err = topology.Explain(name, err)
		} else if link.Code(err) == amqp.ResourceLocked || topology.Missing(err) || strings.Contains(err.Error(), "in exclusive use") {
			return nil, nil, errLockTaken
		}
		return nil, nil, fmt.Errorf("take the lock %q: %w", name, err)
	}
	lock, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for range deliveries { // only their end matters
		}
	}()
	return lock, func() {
		_ = ch.Cancel("lock", false) // the broker deletes the queue with its only consumer
		_ = ch.Close()
		<-lock.Done()
	}, nil
}

// withCancelOn returns a copy of ctx that also ends when other does.
func withCancelOn(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
