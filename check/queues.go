package check

import (
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// A queueViolation is a violation, with the queue and the policies under which it was found.
type queueViolation struct {
	violation
	settings
}

func checkPolicies(v *vhost, p *plan) (findings []Finding) {
	fx := &fixer{vhost: v, plan: p}
	for _, q := range p.queues {
		for _, s := range v.settingsOf(q) {
			for _, rule := range rules[q.role] {
				for _, f := range rule(&s) {
					fx.violations = append(fx.violations, queueViolation{f, s})
				}
			}
		}
	}
	type group struct{ scope, problem string }
	index := map[group]int{}
	for i := range fx.violations {
		f := &fx.violations[i]
		g := group{fx.scope(f), f.describe()}
		if at, ok := index[g]; ok {
			if first := &findings[at]; first.Queue != f.name && !slices.Contains(first.Others, f.name) {
				first.Others = append(first.Others, f.name)
			}
			continue
		}
		index[g] = len(findings)
		finding := Finding{Level: f.level, Queue: f.name, Key: f.cause.key, Problem: g.problem + f.effectOnShared(), Command: fx.command(f)}
		if by := f.cause.policy; by != nil {
			finding.Policy, finding.Operator = by.Name, by.operator
		} else if f.cause.value != nil {
			finding.Key = "x-" + f.cause.key
		}
		findings = append(findings, finding)
	}
	return findings
}

// checkTopology finds what is missing and will not be declared, or has the wrong type or durability.
func checkTopology(v *vhost, p *plan) (findings []Finding) {
	report := func(name, key, format string, args ...any) {
		findings = append(findings, Finding{Level: Danger, Queue: name, Key: key, Problem: fmt.Sprintf(format, args...)})
	}
	for _, q := range p.queues {
		missing := q.info == nil && (q.role != roleExchange || v.exchanges[q.name] == nil)
		switch {
		case missing && slices.ContainsFunc(p.readers, func(r *reader) bool { return r.named && slices.Contains(r.partitions, q.name) }):
			report(q.name, "missing", "it does not exist, and ackq declares no named partition; check the binding keys, or use rabbitmq-streams add_super_stream")
		case missing && p.noDeclare && q.role != roleDelay && q.role != roleChanges && q.role != roleNotes && !p.lacksPartitions(q):
			report(q.name, "missing", "it does not exist, and the workers declare nothing; declare it with Conn.DeclareQueue or stream.Declare, as a user who may")
		case q.info == nil:
		case (q.kind == topology.Stream) != (q.role == roleStream) || applyTo[q.kind] == nil:
			report(q.name, topology.ArgType, "it exists with the type %q, which ackq cannot use for it; use another name", q.kind)
		case !q.info.Durable && !p.temporary(q):
			report(q.name, topology.FlagDurable, "it is not durable, so a restart of the broker deletes it with its messages; delete it once it is empty and let ackq declare it")
		}
	}
	for _, w := range p.workers {
		isDelay := func(q *queue) bool { return q.role == roleDelay && q.owner == w.name && q.info != nil }
		if w.parent != "" && w.name != w.parent+"-0" { // the first partition stands for all
			continue
		}
		if noDelay := p.noDeclare && !w.temporary && !slices.ContainsFunc(p.queues, isDelay); noDelay && w.parent != "" {
			findings = append(findings, Finding{
				Level: Warning, Queue: topology.DelayQueueName(w.name, firstRetry), Key: "missing",
				Problem: "there is no delay queue, and the workers declare nothing, so a message with an empty key that fails stays unacked; call retry.Declare as a user who may",
			})
		} else if noDelay {
			report(topology.DelayQueueName(w.name, firstRetry), "missing",
				"there is no delay queue, and the workers declare nothing, so a message that fails stays unacked; call retry.Declare as a user who may")
		}
		// A service may declare this exchange itself, after the check.
		if t, ok := w.want.DeadLetterTarget(); ok && !w.want.HasDeadLetterQueue && t.Exchange != "" && v.exchanges[t.Exchange] == nil {
			findings = append(findings, Finding{
				Level: Warning, Queue: t.Exchange, Key: "missing",
				Problem: fmt.Sprintf("the dead-letter exchange of %q does not exist, so its dead letters wait until it is declared, and what is behind it was not checked", w.want.Base()),
			})
		}
	}
	return findings
}

// lacksPartitions reports whether q belongs to a partitioned queue that checkCounts reports as a whole.
func (p *plan) lacksPartitions(q *queue) bool {
	return slices.ContainsFunc(p.partitioned, func(whole *partitioned) bool { return whole.Name == q.parent && whole.have != whole.Count })
}

func (p *plan) temporary(q *queue) bool {
	return slices.ContainsFunc(p.workers, func(w *worker) bool { return w.queue == q && w.temporary })
}
