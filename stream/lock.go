package stream

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var (
	errLockTaken = errors.New("another member has the lock")
	errLockLost  = errors.New("the group's lock was lost")
)

// lockHolders says who can have a lock that the group has given to this member.
const lockHolders = "by a member that does not balance, by one whose connection the broker has not removed yet, " +
	"or on RabbitMQ 4.2 by one whose node is down, until that is back"

// A lock is an exclusive queue, which the broker deletes with its connection.
// Its exclusive consumer also keeps out the Readers that share that connection.
type lock struct {
	held    context.Context // ends when the lock is known to be lost, or is released
	ch      *amqp.Channel
	calling chan struct{} // held during a call on ch, since amqp091-go would mix up the replies to two
}

func acquireLock(s *link.Session, name string) (*lock, error) {
	ch, err := s.ReservedChannel()
	if err != nil {
		return nil, err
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
		} else if link.Code(err) == amqp.ResourceLocked || topology.Missing(err) || topology.InExclusiveUse(err) {
			return nil, errLockTaken
		}
		return nil, fmt.Errorf("take the lock %q: %w", name, err)
	}
	held, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for range deliveries { // only their end matters
		}
	}()
	return &lock{held: held, ch: ch, calling: make(chan struct{}, 1)}, nil
}

// confirm returns nil if the broker still answers on the lock's channel. A
// member that is cut off, or was frozen, has no other way to know.
func (l *lock) confirm(ctx context.Context) error {
	answer := make(chan error, 1)
	select {
	case l.calling <- struct{}{}:
		go func() {
			defer func() { <-l.calling }()
			answer <- l.ch.Qos(0, 0, false) // it changes nothing, and needs no permission
		}()
	case <-l.held.Done():
	case <-ctx.Done():
	}
	select {
	case err := <-answer:
		if err == nil && l.held.Err() == nil {
			return nil
		}
	case <-l.held.Done():
	case <-ctx.Done():
		if l.held.Err() == nil {
			return fmt.Errorf("the broker has not confirmed the group's lock: %w", ctx.Err())
		}
	}
	return errLockLost
}

func (l *lock) release() {
	l.calling <- struct{}{}
	defer func() { <-l.calling }()
	_ = l.ch.Cancel("lock", false) // the broker deletes the queue with its only consumer
	_ = l.ch.Close()
	<-l.held.Done()
}

// withCancelOn returns a copy of ctx that also ends when other does.
func withCancelOn(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
