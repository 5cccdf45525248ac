package stream

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var (
	errLockTaken = errors.New("another member has the lock")
	errLockLost  = errors.New("the group's lock was lost")
)

// lockRetryDelay is the wait between a standby's tries. The broker logs each refusal.
func lockRetryDelay() time.Duration { return time.Second + rand.N(2*time.Second) }

// A lock is an exclusive queue, which the broker deletes with its connection.
// Its exclusive consumer also keeps out the Readers that share that connection.
type lock struct {
	ch   *amqp.Channel
	held context.Context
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
		} else if link.Code(err) == amqp.ResourceLocked || topology.Missing(err) || strings.Contains(err.Error(), "in exclusive use") {
			return nil, errLockTaken
		}
		return nil, fmt.Errorf("take the lock %q: %w", name, err)
	}
	held, lose := context.WithCancel(context.Background())
	l := &lock{ch: ch, held: held}
	go func() {
		defer lose()
		for range deliveries { // only their end matters
		}
	}()
	return l, nil
}

// lost is closed when the lock is. It is nil for a nil lock.
func (l *lock) lost() <-chan struct{} {
	if l == nil {
		return nil
	}
	return l.held.Done()
}

func (l *lock) isLost() bool { return l != nil && l.held.Err() != nil }

// while runs a wait with a context that also ends when the lock is lost.
func (l *lock) while(ctx context.Context, wait func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if l != nil {
		defer context.AfterFunc(l.held, cancel)()
	}
	wait(ctx)
}

// release ends the only consumer, upon which the broker deletes the queue.
func (l *lock) release() {
	_ = l.ch.Cancel("lock", false)
	_ = l.ch.Close()
	<-l.held.Done()
}
