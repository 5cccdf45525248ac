package queues

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/ops/display"
)

const (
	// Dead letters are growing if there are more than this long ago.
	deadGrowthTime = 5 * time.Minute

	// A backlog is growing if it has risen in each of the last backlogSteps, and by minBacklogGrowth in all.
	backlogSteps     = 3
	backlogStep      = 20 * time.Second
	minBacklogGrowth = 20

	manyRetries = 100
)

// facts are what the rules need beside a Queue.
type facts struct {
	queueResult
	dangers    []check.Finding
	justPaused bool  // its workers may not have heard yet
	delaysErr  error // why the shared delay queues were not counted
}

// A severity orders queues. The lowest is the worst.
type severity int

// findTroubles returns the troubles of q, worst first, and the severity of the worst.
func findTroubles(q *Queue, f facts) (troubles []Trouble, worst severity) {
	rules := []func(*Queue, *facts) *Trouble{
		unreadable, noConsumers, stoppedWorkers, dangers, growingDeadLetters, deadLetters, growingBacklog, suspects, retries, paused, partlyHidden, unknownGroup, noGroup,
	}
	worst = severity(len(rules))
	for i, rule := range rules {
		if t := rule(q, &f); t != nil {
			troubles, worst = append(troubles, *t), min(worst, severity(i))
		}
	}
	return troubles, worst
}

func unreadable(q *Queue, f *facts) *Trouble {
	err, what := q.Err, ""
	if err == nil && f.status != nil {
		for _, p := range f.status.Partitions {
			if p.Err != nil {
				err, what = p.Err, "a partition "
				break
			}
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, broker.ErrNotFound):
		return &Trouble{true, what + "does not exist", "Check the name and the vhost, or start a worker, which declares it."}
	case errors.Is(err, broker.ErrNoPermission):
		return &Trouble{true, "no permission", sentence(err.Error())}
	case what != "":
		what += "is "
	}
	return &Trouble{true, what + "unavailable", sentence(err.Error())}
}

func noConsumers(q *Queue, f *facts) *Trouble {
	switch {
	case q.Paused || q.Consumers == nil:
		return nil
	case *q.Consumers == 0 && value(q.Ready) > 0 && q.Stream:
		return &Trouble{true, "no consumers", fmt.Sprintf("Replayed letters wait in the queue %q. Run a consumer on it.", q.Name)}
	case *q.Consumers == 0 && value(q.Ready) > 0:
		return &Trouble{true, "no consumers", "Messages are ready, and nothing reads them. Start a worker, or see why one has paused itself."}
	case f.plain != nil && f.plain.Consumers == 0 && f.plain.Ready > 0:
		return &Trouble{true, "the plain queue has no consumer", "Messages are ready in the plain queue of this name, and only the partitions are read. Run a worker without Partitions."}
	}
	for _, p := range f.status.Partitions {
		if value(p.Ready) > 0 && *p.Consumers == 0 {
			return &Trouble{true, "a partition has no consumer", fmt.Sprintf("Messages are ready in %q, and nothing reads them. That is normal only while it moves.", p.Queue)}
		}
	}
	return nil
}

func stoppedWorkers(q *Queue, _ *facts) *Trouble {
	for _, state := range []health.State{health.Stuck, health.Stalled, health.Reconnecting} {
		n, first := 0, Worker{}
		for _, w := range q.Workers {
			if w.State == state.String() {
				if n++; n == 1 {
					first = w
				}
			}
		}
		if n > 0 {
			return &Trouble{true, fmt.Sprintf("%s %v", display.Plural(n, "worker"), state), first.Process + ": " + cmp.Or(first.Error, first.Reason, first.State)}
		}
	}
	return nil
}

func dangers(_ *Queue, f *facts) *Trouble {
	if len(f.dangers) == 0 {
		return nil
	}
	return &Trouble{true, "check found " + display.Plural(len(f.dangers), "danger"), fmt.Sprintf("%q: %s.", f.dangers[0].Queue, f.dangers[0].Problem)}
}

// newDeadLetters returns how many more there are than deadGrowthTime ago.
func newDeadLetters(q *Queue) int {
	if q.Dead == nil {
		return 0
	}
	before := history(q.History).since(q.History[len(q.History)-1].At.Add(-deadGrowthTime), func(c Counts) *int { return c.Dead })
	return *q.Dead - before
}

func growingDeadLetters(q *Queue, _ *facts) *Trouble {
	n := newDeadLetters(q)
	if n <= 0 {
		return nil
	}
	return &Trouble{false, "dead letters growing", fmt.Sprintf("%q holds %d, and gained %d in the last 5 minutes.", q.DeadLetterQueue, *q.Dead, n)}
}

func deadLetters(q *Queue, _ *facts) *Trouble {
	if value(q.Dead) == 0 || newDeadLetters(q) > 0 {
		return nil
	}
	return &Trouble{false, "dead letters", fmt.Sprintf("%q holds %d. Replay or delete them.", q.DeadLetterQueue, *q.Dead)}
}

func growingBacklog(q *Queue, _ *facts) *Trouble {
	if q.Ready == nil {
		return nil
	}
	now, later := q.History[len(q.History)-1].At, *q.Ready
	for step := range backlogSteps {
		earlier := history(q.History).since(now.Add(-time.Duration(step+1)*backlogStep), func(c Counts) *int { return c.Ready })
		if earlier >= later {
			return nil
		}
		later = earlier
	}
	if *q.Ready-later < minBacklogGrowth {
		return nil
	}
	return &Trouble{false, "backlog growing", fmt.Sprintf("It has grown by %d in the last minute. Messages arrive faster than they are handled.", *q.Ready-later)}
}

func suspects(q *Queue, _ *facts) *Trouble {
	if value(q.Suspects) == 0 {
		return nil
	}
	return &Trouble{false, "crash suspects", fmt.Sprintf("%s may have crashed a worker, and will run alone.", display.Plural(*q.Suspects, "message"))}
}

func retries(q *Queue, _ *facts) *Trouble {
	if value(q.Retrying) < manyRetries {
		return nil
	}
	return &Trouble{false, "many retries", fmt.Sprintf("%d messages wait for another attempt.", *q.Retrying)}
}

func paused(q *Queue, f *facts) *Trouble {
	switch n := value(q.Consumers); {
	case !q.Paused:
		return nil
	case n == 0 || f.justPaused:
		return &Trouble{false, "paused", "Workers with RemoteControl take no messages until it is resumed."}
	case len(q.Workers) > 0 || q.WorkersErr != nil: // the broker does not say whose the subscriptions are
		return &Trouble{false, "paused, but still has " + display.Plural(n, "consumer"),
			"A worker stays subscribed while it finishes its handlers, and on a temporary queue. Or one has not opted in. " + optInAdvice}
	case n == 1:
		return &Trouble{false, "paused, but 1 consumer has not opted in", optInAdvice}
	default:
		return &Trouble{false, fmt.Sprintf("paused, but %d consumers have not opted in", n), optInAdvice}
	}
}

const optInAdvice = "A consumer without RemoteControl goes on taking messages. Set that in its Config, or stop it."

func partlyHidden(q *Queue, f *facts) *Trouble {
	if f.status == nil || unreadable(q, f) != nil {
		return nil
	}
	err := f.status.PermissionErr
	if err == nil && !f.noQueue {
		err = f.delaysErr
	}
	if err == nil {
		return nil
	}
	return &Trouble{false, "some counts are hidden", sentence(err.Error())}
}

// unknownGroup is for a mistyped group, which would otherwise look healthy. A group in Auto mode declares no queue.
func unknownGroup(q *Queue, f *facts) *Trouble {
	if !f.noQueue || f.status == nil || f.status.PermissionErr != nil || q.Dead != nil || len(q.Workers) > 0 {
		return nil
	}
	return &Trouble{false, "no sign of this group", "It has no dead-letter queue, and no reader with RemoteControl has answered. Check the name."}
}

func noGroup(q *Queue, f *facts) *Trouble {
	if f.kind != bareStream {
		return nil
	}
	return &Trouble{false, "a stream, with no group named", sentence(nameAGroup(q.Name))}
}

func value(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}

// sentence turns the text of an error into a sentence.
func sentence(text string) string {
	text = strings.TrimPrefix(text, "broker: ")
	if text != "" && 'a' <= text[0] && text[0] <= 'z' {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return text + "."
}
