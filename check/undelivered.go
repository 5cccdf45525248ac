package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/httpapi"
	"github.com/ackq/ackq/internal/topology"
)

// A delay queue keeps a message that is due until its target confirms it. The broker counts such messages in
// messages_dlx, and in messages but not in messages_ready. It keeps a history only of the last two.
//
// A busy queue nearly always has a few of them. So they are reported only if the target is missing, or if
// their number has not fallen in any sample of the last stuckAfter.
const (
	stuckAfter  = 30 * time.Second
	sampleEvery = 5 * time.Second

	keyUndelivered = "undelivered"
)

// checkUndelivered finds the delayed messages that are due, and have not reached their target.
func checkUndelivered(ctx context.Context, c *httpapi.Client, v *vhost, p *plan) (findings []Finding) {
	watched := map[string]*queue{}
	for _, q := range p.queues {
		if q.info != nil && (q.role == roleDelay || q.sharedGroup() == roleLevel || q.isShared() && q.role == roleDead) {
			watched[q.name] = q
		}
	}
	if len(watched) == 0 {
		return nil
	}
	unread := func(err error) []Finding {
		f := uncheckedFinding(keyUndelivered, "whether delayed messages wait for their targets", err, "the monitoring tag")
		f.Level = Warning // such messages are late, not lost
		return append(findings, f)
	}
	var counts []struct {
		Name     string
		Messages int64
		Due      int64 `json:"messages_dlx"`
	}
	if err := c.Get(ctx, &counts, "columns=name,messages,messages_dlx", "queues", v.name); err != nil {
		return unread(err)
	}
	for _, count := range counts {
		switch q := watched[count.Name]; {
		case q == nil:
		case q.role == roleDead && count.Messages > 0:
			findings = append(findings, Finding{Level: Warning, Queue: q.name, Key: keyUndelivered, Problem: fmt.Sprintf(
				`it holds %s whose exit queue was deleted; see the targets with "ackq dlq list %s --all-queues", declare those that are missing, and run "ackq dlq replay %[2]s --all-queues"`,
				messages(count.Messages), delay.Shared)})
		case q.role != roleDead && count.Due > 0:
			t := v.targetOf(q)
			stuck, err := t.missing, error(nil)
			if !stuck {
				stuck, err = isStuck(ctx, c, q.name)
			}
			if err != nil && !httpapi.NotFound(err) {
				return unread(err)
			} else if stuck {
				findings = append(findings, Finding{Level: Warning, Queue: q.name, Key: keyUndelivered, Problem: fmt.Sprintf(
					"it holds %s past due for %s; %s; the broker tries again every 3 minutes", messages(count.Due), t.name, t.advice)})
			}
		}
	}
	return findings
}

func messages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

// A target is where a delay queue sends the messages that are due.
type target struct {
	name, advice string
	missing      bool
}

func (v *vhost) targetOf(q *queue) target {
	exchange, _ := q.args[topology.ArgDeadExchange].(string)
	key, hasKey := q.args[topology.ArgDeadKey].(string)
	t := target{name: fmt.Sprintf("exchange %q", exchange), missing: v.exchanges[exchange] == nil}
	switch {
	case q.role == roleLevel:
		t.advice = v.adviceForLevel(q, t.missing)
	case exchange == "":
		t.name, t.missing = fmt.Sprintf("queue %q", key), v.queues[key] == nil
		if t.advice = "make room in that queue if it is full, or start its nodes if it is down"; t.missing {
			t.advice = "that does not exist, so declare it"
		}
	case t.missing:
		t.advice = "that does not exist, so declare it and bind a queue to it"
	case hasKey:
		t.advice = fmt.Sprintf("bind a queue for the key %q, or make room in the queues that are bound", key)
	default:
		t.advice = "bind a queue for each of their keys, or make room in the queues that are bound"
	}
	return t
}

// adviceForLevel looks at all the levels below q, since a message skips those that it does not need.
func (v *vhost) adviceForLevel(q *queue, missing bool) string {
	const effect = ", which holds up the delays of every queue; "
	high, cause := strings.Contains(q.name, ".high."), "that does not exist"
	for i := 0; delay.LevelTTL(i) < q.tier && !missing; i++ {
		name := delay.Level(i, high).Name
		missing, cause = v.queues[name] == nil, fmt.Sprintf("the level %q does not exist", name)
	}
	if !missing {
		return "a later level or an exit queue refuses them" + effect + "remove its length limit, or start its nodes if it is down"
	}
	advice := fmt.Sprintf("to declare it again, schedule any message for over %v from now", q.tier+time.Second)
	if high {
		advice += fmt.Sprintf(", with a priority over %d", topology.NormalPriority)
	}
	return cause + effect + advice
}

// isStuck reports whether queue has held messages that are due for stuckAfter, and never fewer than before.
func isStuck(ctx context.Context, c *httpapi.Client, queue string) (bool, error) {
	type history struct {
		Samples []struct{ Sample int64 } // the newest first
	}
	var stats struct {
		All   history `json:"messages_details"`
		Ready history `json:"messages_ready_details"`
	}
	query := fmt.Sprintf("lengths_age=%.0f&lengths_incr=%.0f", stuckAfter.Seconds(), sampleEvery.Seconds())
	if err := c.Get(ctx, &stats, query, "queues", c.Vhost, queue); err != nil {
		return false, err
	}
	var due []int64
	for i := range min(len(stats.All.Samples), len(stats.Ready.Samples)) {
		due = append(due, stats.All.Samples[i].Sample-stats.Ready.Samples[i].Sample)
	}
	slices.Reverse(due)
	return len(due) >= int(stuckAfter/sampleEvery) && due[0] > 0 && slices.IsSorted(due), nil
}
