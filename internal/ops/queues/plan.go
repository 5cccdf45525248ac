package queues

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/ops/display"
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

	// DelayedUntil is when the last of [Plan.Delayed] has left the shared delay queues. It is zero if that is unknown.
	DelayedUntil time.Time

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

// DelayedNotice says in sentences what a forced retire does to the delayed messages. It is empty if there are none.
func (p Plan) DelayedNotice() string {
	if p.Delayed() == 0 {
		return ""
	}
	until := "then"
	if !p.DelayedUntil.IsZero() {
		until = p.DelayedUntil.Add(time.Second).UTC().Format(time.RFC3339) // rounded up
	}
	return fmt.Sprintf("%s cannot be deleted from the shared delay queues. Each goes to ackq.delay.dlq when it is due, "+
		"but is delivered if a queue has this name again. To avoid that, do not use the name before %s.", display.Plural(p.Delayed(), "message"), until)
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
// The broker logs dozens of missing names for each queue or partition.
func PlanRetire(ctx context.Context, conn *broker.Conn, name string, opts RetireOptions) (Plan, error) {
	r, err := newRetirement(ctx, conn, name, opts)
	if err != nil {
		return Plan{}, err
	}
	return r.plan, nil
}
