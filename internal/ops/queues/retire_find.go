package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

// A retirement is a Plan, with what it takes to carry it out.
type retirement struct {
	conn *broker.Conn
	target
	opts RetireOptions
	plan Plan

	otherStays bool // a queue of the same name stays, and with it the dead letters and the pause
	keepDead   bool // NAME.dlq holds the originals of another queue
}

func newRetirement(ctx context.Context, conn *broker.Conn, name string, opts RetireOptions) (*retirement, error) {
	r := &retirement{conn: conn, opts: opts}
	if err := r.findScope(ctx, name); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{r.findDelayed, r.findParts, r.findOtherDead, r.findWorkers} {
		if err := step(ctx); err != nil {
			return nil, fmt.Errorf("see what %q has: %w", name, err)
		}
	}
	switch {
	case len(r.plan.Parts) > 0 || len(r.plan.Obstacles) > 0:
		return r, nil
	case r.keepDead:
		return nil, fmt.Errorf("%w: %q; to delete the originals of edited letters, run 'ackq dlq purge %s --originals'", broker.ErrNotFound, name, ownerOf(topology.DeadQueue(name)))
	}
	return nil, notFound(name)
}

// workQueues returns the names that can have related queues of their own.
func (r *retirement) workQueues() []string {
	if r.kind == partitionedQueue && r.otherStays {
		return r.partitionQueues()
	}
	return append(r.partitionQueues(), r.name) // a plain queue may have left some behind
}

// findDelayed comes first, since a message passes from the shared delay queues to the others.
func (r *retirement) findDelayed(ctx context.Context) error {
	waiting, err := lookup(ctx, r.conn, func(s *link.Session) (map[string]*delay.Waiting, error) { return delay.Count(ctx, s, r.workQueues()) })
	if cannotCount(err) {
		r.plan.obstruct(err, "The delayed messages cannot be counted: %v.", err)
		return nil
	}
	var retries, scheduled int
	for _, w := range waiting {
		retries, scheduled = retries+w.Retries, scheduled+w.Scheduled
		if w.Until.After(r.plan.DelayedUntil) {
			r.plan.DelayedUntil = w.Until
		}
	}
	for _, p := range []Part{{delay.Shared, kindRetries, retries, 0}, {delay.Shared, kindScheduled, scheduled, 0}} {
		if p.Messages > 0 {
			r.plan.Parts, r.plan.Messages = append(r.plan.Parts, p), r.plan.Messages+p.Messages
			r.plan.obstruct(broker.ErrNotEmpty, "The shared delay queues hold %s for it.", holds(p))
		}
	}
	return err
}

func cannotCount(err error) bool {
	return errors.Is(err, broker.ErrNoPermission) || errors.Is(err, broker.ErrUnavailable)
}

var errUnsafeName = errors.New("RabbitMQ would close the connection if it were missing, because its name is not ASCII")

func (r *retirement) findParts(ctx context.Context) error {
	parts := r.possibleParts(ctx)
	errs := make([]error, len(parts))
	var asking errgroup.Group
	asking.SetLimit(8) // each takes several round trips
	for i := range parts {
		asking.Go(func() error {
			errs[i] = r.count(ctx, &parts[i])
			return nil
		})
	}
	_ = asking.Wait()
	uncounted := map[string]bool{} // by kind, since a queue has 64 possible delay queues
	for i, p := range parts {
		switch err := errs[i]; {
		case err == nil:
			r.add(p)
		case errors.Is(err, broker.ErrNotFound):
		case !cannotCount(err) && !errors.Is(err, errUnsafeName):
			return err
		case holdsMessages(p.Kind) && !uncounted[p.Kind]:
			uncounted[p.Kind] = true
			r.plan.obstruct(err, "%q cannot be counted: %s.", p.Name, strings.TrimPrefix(err.Error(), fmt.Sprintf("broker: inspect %q: ", p.Name)))
		}
	}
	return nil
}

// findOtherDead looks at a dead-letter queue of another name. That is never deleted, since other queues may use it.
func (r *retirement) findOtherDead(ctx context.Context) error {
	p := Part{Name: r.opts.DeadLetterQueue, Kind: kindDead}
	if p.Name == "" || p.Name == topology.DeadQueue(r.name) || r.otherStays || len(r.plan.Parts) == 0 {
		return nil
	}
	switch err := r.count(ctx, &p); {
	case cannotCount(err), errors.Is(err, errUnsafeName):
		r.plan.obstruct(err, "%q cannot be counted: %v.", p.Name, err)
	case err != nil && !errors.Is(err, broker.ErrNotFound):
		return err
	case p.Messages > 0:
		r.plan.obstruct(broker.ErrNotEmpty, "%q holds %s. That queue is kept, but a letter cannot be replayed to a retired queue.", p.Name, holds(p))
	}
	return nil
}

// count fills in the numbers of p, or returns why it cannot.
func (r *retirement) count(ctx context.Context, p *Part) error {
	name, kind := p.Name, p.Kind
	q, err := lookup(ctx, r.conn, func(s *link.Session) (q amqp.Queue, err error) {
		switch {
		case kind != kindQueue && !s.SafeInShortError(name): // findWhole has asked for the queue itself
			return q, errUnsafeName
		case kind == kindExchange || kind == kindMembers || kind == kindPause:
			err = topology.FindExchange(s, name)
		default:
			q, err = topology.CountOn(s, name)
		}
		switch {
		case topology.Missing(err):
			return q, broker.ErrNotFound
		case link.Code(err) == amqp.ResourceLocked: // an exclusive queue of another connection
			return amqp.Queue{Consumers: 1}, nil
		}
		return q, topology.ExplainLookup(s, name, err)
	})
	if p.Consumers = q.Consumers; holdsMessages(kind) {
		p.Messages = q.Messages
	}
	return err
}

// add adds a part that exists, and its obstacles.
func (r *retirement) add(p Part) {
	plan := &r.plan
	switch p.Kind {
	case kindMembers: // these go with their owners, so they are no part of the plan
		plan.obstruct(broker.ErrInUse, "Its workers are running, as the exchange %q shows.", p.Name)
		return
	case kindLock:
		plan.obstruct(broker.ErrInUse, "A reader is running, and holds the lock %q.", p.Name)
		return
	}
	plan.Parts, plan.Messages = append(plan.Parts, p), plan.Messages+p.Messages
	if p.Messages > 0 {
		plan.obstruct(broker.ErrNotEmpty, "%q holds %s.", p.Name, holds(p))
	}
	if p.Consumers > 0 && p.Kind == kindChanges {
		plan.obstruct(broker.ErrInUse, "An operation is reading %q, and holds letters that cannot be counted.", strings.TrimSuffix(p.Name, ".changes"))
	} else if p.Consumers > 0 {
		plan.obstruct(broker.ErrInUse, "%q has %s.", p.Name, display.Plural(p.Consumers, "consumer"))
	}
}

// findWorkers finds those that are paused too, which have no subscription.
func (r *retirement) findWorkers(ctx context.Context) error {
	// Asking declares this exchange, so it must not be done for a mistyped name.
	exchange := Part{Name: topology.ControlOf(r.name).Workers, Kind: kindExchange}
	if r.count(ctx, &exchange) != nil {
		return ctx.Err()
	}
	observer := remote.NewObserver(handle.Link(r.conn))
	defer observer.Close()
	workers, err := observer.Workers(ctx, []string{r.name})
	all := workers[r.name]
	if r.otherStays { // one that runs may be the other queue's; if not, it shows as a consumer or a member
		all = slices.DeleteFunc(all, func(w Worker) bool {
			return len(w.Partitions) > 0 || w.State == health.Subscribed.String() || w.State == health.Standby.String()
		})
	}
	if len(all) > 0 {
		var processes []string
		for _, w := range all[:min(len(all), 5)] {
			processes = append(processes, w.Process)
		}
		r.plan.obstruct(broker.ErrInUse, "It has %s, which would declare it again: %s.", display.Plural(len(all), "running worker"), strings.Join(slices.Compact(processes), ", "))
	} else if err != nil {
		r.plan.obstruct(cmp.Or(ctx.Err(), broker.ErrInUse), "It may have paused workers, which cannot be asked: %v.", err)
	}
	return ctx.Err()
}
