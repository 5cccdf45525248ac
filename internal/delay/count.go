package delay

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Waiting counts the messages for one queue that are in the levels.
type Waiting struct {
	Retries, Scheduled int

	// Until is when the last has surely left them. A message that is due is not counted, but may be late.
	Until time.Time
}

// Count returns what waits for each of queues that has used the levels.
func Count(ctx context.Context, s *link.Session, queues []string) (map[string]*Waiting, error) {
	waiting := map[string]*Waiting{}
	for _, queue := range queues {
		if used, err := hasExit(s, queue); err != nil {
			return nil, err
		} else if used {
			waiting[queue] = new(Waiting)
		}
	}
	if len(waiting) == 0 {
		return nil, nil
	}
	err := withCountLock(ctx, s, func() error {
		for _, q := range CountQueues() {
			err := s.With(func(ch *amqp.Channel) error { return readNotes(ctx, ch, q.Name, waiting) })
			if err != nil && !topology.Missing(err) {
				return err
			}
		}
		return nil
	})
	if topology.AccessRefused(err) {
		return nil, fmt.Errorf("%w at the count of delayed messages; grant the user configure and read permission on %q: %w", topology.ErrNoPermission, Shared+".count.*", err)
	} else if err != nil {
		return nil, fmt.Errorf("count the delayed messages: %w", topology.ExplainDown(err))
	}
	return waiting, nil
}

// hasExit reports whether messages for queue have been sent through the levels. A user who may
// not look has no part in them, and gets false.
func hasExit(s *link.Session, queue string) (bool, error) {
	exit := QueueExit(queue).Name
	if !s.SafeInShortError(exit) { // because of the vhost's name
		return false, nil
	}
	err := topology.FindExchange(s, exit)
	if topology.Missing(err) || topology.AccessRefused(err) {
		return false, nil
	}
	return err == nil, err
}

// withCountLock runs f while no other process counts, since one would hide the notes from the other.
// The lock is an exclusive consumer, which ends with its process.
func withCountLock(ctx context.Context, s *link.Session, f func() error) error {
	for pauses := link.NewBackOff(); ; {
		var taken bool
		err := s.With(func(ch *amqp.Channel) error {
			args := amqp.Table{topology.ArgType: topology.Classic, topology.ArgExpires: time.Minute.Milliseconds()}
			if _, err := ch.QueueDeclare(CountLock, true, false, false, false, args); err != nil {
				return err
			}
			_, err := ch.Consume(CountLock, "", false, true, false, false, nil)
			if taken = topology.InExclusiveUse(err); err != nil {
				return err
			}
			return f()
		})
		if !taken {
			return err
		} else if !link.SleepBackOff(ctx, pauses) {
			return fmt.Errorf("another process is counting: %w", ctx.Err())
		}
	}
}

// readNotes adds the notes in queue to waiting, and puts them back.
func readNotes(ctx context.Context, ch *amqp.Channel, queue string, waiting map[string]*Waiting) error {
	const tag, pause = "count", 5 * time.Millisecond
	ready := func() (int, error) {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return q.Messages, err
	}
	n, err := ready()
	if n == 0 {
		return err
	}
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	// The broker drops the notes that have expired, so only an empty queue shows the end.
	var last uint64
	for check := time.After(0); ; {
		select {
		case d, ok := <-deliveries:
			if ok {
				last = d.DeliveryTag
				addNote(waiting, d.Body)
				continue
			}
			if last > 0 {
				_ = ch.Nack(last, true, true) // if this fails, so does the next call
			}
			_, err := ready() // its reply shows that the queue has them back
			return err
		case <-check:
			if n, err = ready(); err == nil && n == 0 {
				err = ch.Cancel(tag, false)
			} else {
				check = time.After(pause)
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// addNote skips a body that is no note.
func addNote(waiting map[string]*Waiting, body []byte) {
	var content note
	if json.Unmarshal(body, &content) != nil {
		return
	}
	now := time.Now().UnixMilli()
	notDue := func(w *Waiting, times []int64) (n int) {
		for _, due := range times {
			if due > now {
				n++
			}
			if until := time.UnixMilli(due).Add(lateness); until.After(w.Until) {
				w.Until = until
			}
		}
		return n
	}
	for queue, times := range content.Retries {
		if w := waiting[queue]; w != nil {
			w.Retries += notDue(w, times)
		}
	}
	for queue, times := range content.Scheduled {
		if w := waiting[queue]; w != nil {
			w.Scheduled += notDue(w, times)
		}
	}
}
