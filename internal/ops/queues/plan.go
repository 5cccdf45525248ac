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
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

// A Part is one thing that the broker has for a queue.
type Part struct {
	Name      string `json:"name"`
	Kind      string `json:"kind"`     // in plain words, such as "queue", "dead letters" or "exchange"
	Messages  int    `json:"messages"` // ackq's own notes are not counted
	Consumers int    `json:"consumers"`
}

// A Plan is what retiring a queue deletes.
type Plan struct {
	Parts []Part

	// Obstacles are sentences that say what holds messages, is in use, or cannot be counted.
	Obstacles []string

	// Messages is how many a forced retire loses.
	Messages int

	// Kept names the exchanges that [Retire] has left, since something else is bound to them.
	Kept []string

	causes []error // one for each obstacle
}

// Err returns nil, or an error that names all the obstacles. It matches [broker.ErrNotEmpty] or [broker.ErrInUse],
// and [broker.ErrUnavailable] or [broker.ErrNoPermission] for what cannot be counted.
func (p Plan) Err() error {
	if len(p.Obstacles) == 0 {
		return nil
	}
	return &obstaclesError{p.Obstacles, p.causes}
}

// Delayed returns how many of the Messages are in the shared delay queues, where they stay after a forced retire.
func (p Plan) Delayed() (n int) {
	for _, part := range p.Parts {
		if part.Name == delay.Shared {
			n += part.Messages
		}
	}
	return n
}

type obstaclesError struct {
	obstacles []string
	causes    []error
}

func (e *obstaclesError) Error() string {
	return "nothing was deleted. " + strings.Join(e.obstacles, " ")
}

func (e *obstaclesError) Unwrap() []error { return e.causes }

func (p *Plan) obstruct(cause error, format string, args ...any) {
	p.Obstacles, p.causes = append(p.Obstacles, fmt.Sprintf(format, args...)), append(p.causes, cause)
}

// PlanRetire returns what the broker has for a queue, a partitioned queue or a stream's group, and
// what is in the way of deleting it. The error matches [broker.ErrNotFound] if there is nothing.
// The broker logs some 70 missing names for each queue or partition.
func PlanRetire(ctx context.Context, conn *broker.Conn, name string) (Plan, error) {
	r, err := newRetirement(ctx, conn, name)
	if err != nil {
		return Plan{}, err
	}
	return r.plan, nil
}

// A retirement is a Plan, with what it takes to carry it out.
type retirement struct {
	conn *broker.Conn
	target
	plan Plan
}

func newRetirement(ctx context.Context, conn *broker.Conn, name string) (*retirement, error) {
	t, err := findWhole(ctx, conn, name)
	switch {
	case errors.Is(err, broker.ErrNotFound), errors.Is(err, broker.ErrUnavailable): // the other parts may be there
	case err != nil:
		return nil, err
	}
	if owner := ownerOf(name); err == nil && owner != name && owner != "" {
		if other, err := findTarget(ctx, conn, owner); err == nil && other.kind != bareStream {
			return nil, fmt.Errorf("%q belongs to %q; retire that whole, or empty a dead-letter queue with 'ackq dlq purge'", name, owner)
		}
	}
	r := &retirement{conn: conn, target: t}
	if t.kind == plainQueue { // a partitioned one can have the same name, and shares the dead letters
		if r.partitions, _ = conn.CountPartitions(ctx, name); r.partitions > 0 {
			r.kind = partitionedQueue
		}
	}
	for _, step := range []func(context.Context) error{r.findDelayed, r.findParts, r.findWorkers} {
		if err := step(ctx); err != nil {
			return nil, fmt.Errorf("see what %q has: %w", name, err)
		}
	}
	if len(r.plan.Parts) == 0 && len(r.plan.Obstacles) == 0 {
		return nil, notFound(name)
	}
	return r, nil
}

// workQueues returns the names that can have related queues of their own.
func (r *retirement) workQueues() []string {
	if r.kind == partitionedQueue {
		return append(r.queues(), r.name)
	}
	return r.queues()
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
		plan.obstruct(broker.ErrInUse, "%q has %s.", p.Name, plural(p.Consumers, "consumer"))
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
	if all := workers[r.name]; len(all) > 0 {
		var processes []string
		for _, w := range all[:min(len(all), 5)] {
			processes = append(processes, w.Process)
		}
		r.plan.obstruct(broker.ErrInUse, "It has %s, which would declare it again: %s.", plural(len(all), "running worker"), strings.Join(slices.Compact(processes), ", "))
	} else if err != nil {
		r.plan.obstruct(cmp.Or(ctx.Err(), broker.ErrInUse), "It may have paused workers, which cannot be asked: %v.", err)
	}
	return ctx.Err()
}
