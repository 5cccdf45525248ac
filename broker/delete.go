package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

var (
	// ErrNotEmpty means that a queue was not deleted because it holds messages.
	ErrNotEmpty = topology.ErrNotEmpty

	// ErrInUse means that a queue was not deleted because it has consumers, or an
	// exchange because something is bound to it.
	ErrInUse = topology.ErrInUse
)

// DeleteQueueOptions says what [Conn.DeleteQueue] may remove. The zero value
// deletes only what is empty and has no consumer.
type DeleteQueueOptions struct {
	// Force deletes the queues with their messages, and cancels their consumers.
	// A stream always needs it, since the broker cannot say that one is empty.
	// Messages in the shared delay queues stay there, and go to ackq.delay.dlq when they are due.
	// If a queue has the name again by then, they can be delivered to it.
	Force bool

	// KeepDeadLetters leaves Q.dlq and Q.dlx as they are.
	KeepDeadLetters bool

	// KeepPartitions deletes only the plain queue of that name, and KeepPlain only the partitioned one.
	// While both exist, as in a migration, set one of these. They imply KeepDeadLetters, since the two share Q.dlq.
	KeepPartitions, KeepPlain bool
}

// DeleteQueue deletes a queue or a stream, with its own delay queues, Q.suspects,
// Q.dlq and Q.dlx, and stops declaring it after a reconnect. It is no error if
// they are gone already. Q.dlx stays if another queue is bound to it. An operator's pause
// of the queue is deleted too.
//
// It deletes a partitioned queue whole: the partitions with their related queues, the record of the
// count, and the exchange unless something else is bound to it. That takes dozens of requests for each partition.
//
// If any of the queues holds a message or has a consumer, or a message for it is not due yet, it
// deletes nothing and returns [ErrNotEmpty] or [ErrInUse]. It also deletes nothing if it cannot count one
// of them: see [ErrUnavailable] and [ErrNoPermission].
//
// Stop publishers and close consumers first:
// a message that arrives during the call can be lost, and a consumer that is
// still open declares its queue again. The broker does not count the messages that
// a paused consumer or a running dlx operation holds, so those are lost too. So are delayed
// messages that the queue refused while it was full, until the broker tries them again, within 3 minutes.
func (c *Conn) DeleteQueue(ctx context.Context, name string, opts DeleteQueueOptions) error {
	if name == "" {
		return errors.New("broker: DeleteQueue needs the name of a queue")
	}
	err := topology.CheckExchangeName("the queue's name", name)
	if err == nil {
		err = c.deleteQueue(ctx, name, opts)
	}
	if err != nil {
		return fmt.Errorf("broker: delete queue %q: %w", name, err)
	}
	return nil
}

func (c *Conn) deleteQueue(ctx context.Context, name string, opts DeleteQueueOptions) error {
	if opts.KeepPartitions && opts.KeepPlain {
		return errors.New("KeepPartitions and KeepPlain leave nothing to delete; set only one")
	}
	count, err := link.Do(ctx, handle.Link(c).Consume, func(s *link.Session) (int, error) { return partitionsToDelete(s, name, opts) })
	if err != nil || count == 0 && opts.KeepPlain {
		return err
	}
	o := topology.DeleteOptions{Force: opts.Force, KeepDeadLetters: opts.KeepDeadLetters || opts.KeepPartitions || opts.KeepPlain}
	queues := []string{name}
	remove := func(s *link.Session) error { return topology.DeleteQueues(ctx, s, name, queues, o) }
	if layout := (partition.Layout{Name: name, Count: count}); count > 0 {
		queues = layout.QueueNames()
		remove = func(s *link.Session) error { return layout.Delete(ctx, s, handle.Declarer(c), o) }
	}
	if o.Exits, err = c.exitsToDelete(ctx, queues, opts.Force); err != nil {
		return err
	}
	if err := c.delete(ctx, func(d *link.Declaration) bool { return slices.Contains(queues, d.Queue) }, remove); err != nil {
		return err
	}
	for _, queue := range queues {
		handle.Declarer(c).Forget(queue)
		handle.Levels(c).ForgetQueue(queue)
	}
	if opts.KeepPartitions || opts.KeepPlain { // the queue that stays has the same name, and so the same pause
		return nil
	}
	return c.deleteControl(ctx, name)
}

// deleteControl deletes what remote control has declared. A user who does not use that needs no permission on it.
func (c *Conn) deleteControl(ctx context.Context, name string) error {
	_, err := link.Do(ctx, handle.Link(c).Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, topology.ControlOf(name).Delete(s) })
	if topology.AccessRefused(err) {
		return nil
	}
	return err
}

// partitionsToDelete returns the count of the queue's partitions, or 0 if the call is about a plain queue.
func partitionsToDelete(s *link.Session, name string, opts DeleteQueueOptions) (int, error) {
	if opts.KeepPartitions {
		return 0, nil
	}
	exists := func(queue string) bool {
		if !s.SafeInShortError(queue) {
			return false
		}
		err := topology.FindQueue(s, queue)
		return err == nil || topology.Down(err)
	}
	count, err := partition.Count(s, name)
	switch {
	case topology.AccessRefused(err) && !opts.KeepPlain && (exists(name) || !exists(name+"-0")): // a user of plain queues needs no such permission
		return 0, nil
	case err != nil && link.Code(err) == 0 && !s.Lost() && !opts.KeepPlain && exists(name) && !exists(name+"-0"): // Q.partitions is the user's own exchange
		return 0, nil
	case err == nil && count > 0 && !opts.KeepPlain && exists(name):
		return 0, fmt.Errorf("both a plain queue and one with %d partitions have that name; set KeepPartitions or KeepPlain", count)
	}
	return count, err
}

// DeleteExchangeOptions says what [Conn.DeleteExchange] may remove.
type DeleteExchangeOptions struct {
	// Force deletes the exchange even if queues or exchanges are bound to it.
	// They stay, without those bindings.
	Force bool
}

// DeleteExchange deletes an exchange, and stops declaring it and the bindings
// from it after a reconnect. It is no error if it is gone already. If anything
// is bound to it, it returns [ErrInUse].
func (c *Conn) DeleteExchange(ctx context.Context, name string, opts DeleteExchangeOptions) error {
	if name == "" {
		return errors.New("broker: DeleteExchange needs the name of an exchange; the default exchange cannot be deleted")
	}
	err := topology.CheckExchangeName("the exchange's name", name)
	if err == nil {
		err = c.delete(ctx, declaresExchange(name), func(s *link.Session) error { return topology.DeleteExchange(s, name, opts.Force) })
	}
	if err != nil {
		return fmt.Errorf("broker: delete exchange %q: %w", name, err)
	}
	handle.Link(c).ForgetBindingsFrom(name)
	return nil
}

func (c *Conn) delete(ctx context.Context, match func(*link.Declaration) bool, remove func(*link.Session) error) error {
	conn := handle.Link(c)
	return conn.Delete(ctx, match, func() error {
		_, err := link.Do(ctx, conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, remove(s) })
		return err
	})
}

// ForgetQueue stops declaring a queue or a stream, and its bindings, after a
// reconnect. It changes nothing on the broker, and has no effect on a consumer,
// which declares its own queue.
func (c *Conn) ForgetQueue(name string) {
	handle.Link(c).Forget(declaresQueue(name))
	handle.Declarer(c).Forget(name)
	handle.Levels(c).ForgetQueue(name)
}

// ForgetExchange stops declaring an exchange or a super stream after a reconnect,
// with the bindings in its own options. It changes nothing on the broker.
func (c *Conn) ForgetExchange(name string) { handle.Link(c).Forget(declaresExchange(name)) }

func declaresQueue(name string) func(*link.Declaration) bool {
	return func(d *link.Declaration) bool { return name != "" && d.Queue == name }
}

func declaresExchange(name string) func(*link.Declaration) bool {
	return func(d *link.Declaration) bool { return name != "" && d.Exchange == name }
}
