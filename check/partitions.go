package check

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// A partitioned is a partitioned queue. Each of its partitions is a worker of the plan.
type partitioned struct {
	partition.Layout
	have int // the count on the broker, or 0
}

// partitionCount returns the count that the broker records for a queue, or 0.
func (v *vhost) partitionCount(name string) int {
	for l := (partition.Layout{Name: name, Count: 1}); l.Count <= partition.Max; l.Count++ {
		if marker, count := l.Markers(); v.exchanges[marker] == nil {
			break
		} else if v.exchanges[count] != nil {
			return l.Count
		}
	}
	return 0
}

// addQueue adds the worker of a plain queue, or one for each partition.
func (p *planner) addQueue(ctx context.Context, q *Queue) error {
	plain, err := q.declaration()
	if err != nil {
		return err
	}
	count, have := q.Partitions, p.v.partitionCount(q.Name)
	if count == 0 && p.v.queues[q.Name] == nil {
		count = have
	}
	if count == 0 {
		return p.addWorker(ctx, q, plain)
	}
	whole, err := partition.NewQueue(plain, count, "Partitions")
	if err != nil {
		return fmt.Errorf("queue %q has partitions: %w", q.Name, err)
	}
	p.partitioned = append(p.partitioned, &partitioned{whole.Layout, have})
	p.add(roleExchange, q.Name, topology.Queue{Name: q.Name})
	for i := range count {
		first := len(p.queues)
		if err := p.addWorker(ctx, q, whole.Partition(i)); err != nil {
			return err
		}
		p.add(roleNotes, whole.QueueName(i), whole.NotesQueue(i))
		for _, added := range p.queues[first:] {
			if added.role == roleWork || added.role == roleDelay || added.role == roleSuspects || added.role == roleNotes {
				added.parent = q.Name
			}
		}
	}
	return nil
}

// checkCounts finds the partitioned queues whose workers will refuse to start.
func checkCounts(p *plan) (findings []Finding) {
	for _, q := range p.partitioned {
		f := Finding{Level: Danger, Queue: q.Name, Key: "partitions"}
		switch {
		case q.have != 0 && q.have != q.Count:
			f.Problem = fmt.Sprintf(`it has %d partitions, not %d, so the worker cannot start; use %[1]d, or follow "Changing the count" in docs/partitions.md`, q.have, q.Count)
		case q.have == 0 && p.noDeclare:
			f.Problem = "it has no partitions, and the workers declare nothing; declare them with Conn.DeclarePartitions, as a user who may"
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

// partitioned adds what the partitions need, with one pattern for them all, and what the whole queue needs.
func (n *needs) partitioned(v *vhost, p *plan, q *partitioned) {
	const cannotStart = "the worker cannot start"
	var own needs
	for _, w := range p.workers {
		if w.want.Parent != q.Name {
			continue
		}
		first := len(own.resources)
		own.worker(v, p, w)
		i, _ := q.Number(w.name)
		own.add(Warning, "a message that waits for a retry starts again at attempt 1 when its partition moves", q.NotesQueue(i).Name, configure, read)
		for i := first; i < len(own.resources); i++ {
			if rest, ok := strings.CutPrefix(own.resources[i].pattern, quotePattern(w.name)); ok && (rest == "" || strings.HasPrefix(rest, `\.`)) {
				own.resources[i].pattern = quotePattern(q.Name) + "-[0-9]+" + rest
			}
		}
	}
	n.resources = append(n.resources, mergeNeeds(own.resources)...)
	for _, t := range own.topics {
		if t.exchange != q.Name && !slices.Contains(n.topics, t) { // the queue's own is no topic exchange
			n.topics = append(n.topics, t)
		}
	}
	n.members(q.Name)

	marker, count := q.Markers()
	anyCount := quotePattern(marker) + `\.[0-9]+`
	if p.noDeclare {
		first := len(n.resources)
		if n.passiveDeclare(v, anyCount, count); len(n.resources) > first {
			n.resources[first].level, n.resources[first].effect = Danger, cannotStart
		}
		return
	}
	n.add(Danger, cannotStart, q.Name, configure)
	n.add(Danger, cannotStart, marker, configure, read) // the broker asks for read and write for an alternate exchange
	n.resources = append(n.resources, need{permissions: []permission{configure, write}, names: []string{count}, pattern: anyCount, level: Danger, effect: cannotStart})
}

// mergeNeeds joins the needs that differ only in their names.
func mergeNeeds(all []need) (merged []need) {
	for _, n := range all {
		i := slices.IndexFunc(merged, func(m need) bool {
			return m.pattern == n.pattern && m.effect == n.effect && slices.Equal(m.permissions, n.permissions)
		})
		if i < 0 {
			merged = append(merged, n)
		} else if !slices.Equal(merged[i].names, n.names) {
			merged[i].names = append(merged[i].names, n.names...)
		}
	}
	return merged
}

// members adds what the processes of a group need to hear each other.
func (n *needs) members(group string) {
	const effect = "the processes cannot share the partitions evenly, and the first may get them all"
	n.add(Warning, effect, group+".members", configure, write, read)
	n.resources = append(n.resources, need{
		permissions: []permission{configure, write, read}, names: []string{group + ".member." + probeID},
		pattern: quotePattern(group) + `\.member\..*`, level: Warning, effect: effect,
	})
}

// partitionsPattern is nameAndPattern for the queues of f's role, in all partitions, that share its policy.
// It lists the numbers, since an unrelated queue may be named as a partition is.
func (fx *fixer) partitionsPattern(f *queueViolation) (name, pattern string) {
	var names, numbers []string
	all := true
	for _, q := range fx.plan.queues {
		if q.parent != f.parent || q.role != f.role {
			continue
		} else if !slices.Contains(fx.effectivePolicies(q.name, q.kind, f.edit.operator), f.base()) {
			all = false
			continue
		}
		_, i, _ := partition.Split(q.owner)
		names, numbers = append(names, q.name), append(numbers, strconv.Itoa(i))
	}
	if !all {
		name = names[0]
		for i := range names {
			names[i] = quotePattern(names[i])
		}
		return name, "^(" + strings.Join(names, "|") + ")$"
	}
	suffix := strings.TrimPrefix(f.name, f.owner)
	name, pattern = f.parent+".partitions", "^"+quotePattern(f.parent)+"-("+strings.Join(slices.Compact(numbers), "|")+")"
	if f.role == roleDelay {
		return name + ".retry", pattern + `\.` + tierPattern + "$"
	}
	return name + suffix, pattern + quotePattern(suffix) + "$"
}
