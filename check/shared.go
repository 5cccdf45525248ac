package check

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/topology"
)

// This file has the delay queues that a vhost shares: what exists or will be declared, and what that needs.

// usesLevels reports whether w sends its longer retries through the shared queues, if the broker lets it.
func (p *plan) usesLevels(w *worker) bool { return !p.noDeclare && !w.temporary }

// addShared adds the shared queues that the workers may declare. It adds all that exist too, since
// publishers use them, whatever the workers do.
func (p *planner) addShared() {
	declared := slices.ContainsFunc(p.workers, p.usesLevels)
	add := func(role role, want topology.Queue, tier time.Duration) {
		if declared || p.v.queues[want.Name] != nil {
			p.add(role, delay.Shared, want).tier = tier
		}
	}
	for _, high := range []bool{false, true} {
		for i := range delay.NumLevels {
			add(roleLevel, delay.Level(i, high), delay.LevelTTL(i))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.v.queues)) {
		if strings.HasPrefix(name, delay.ExitPrefix) {
			add(roleExit, topology.Queue{Name: name}, 0)
		}
	}
	for _, w := range p.workers {
		if p.usesLevels(w) {
			add(roleExit, delay.QueueExit(w.name), 0)
		}
	}
	keyless := slices.ContainsFunc(p.queues, func(q *queue) bool { return q.role == roleExit && q.args[topology.ArgDeadKey] == nil })
	for _, q := range p.queues {
		q.keylessExit = keyless && q.sharedGroup() == roleLevel
	}
	for i, q := range delay.CountQueues() {
		add(roleCount, q, delay.CountTTL(i))
	}
	add(roleDead, p.deadLetterQueue(delay.Shared), 0)
	// The other exchanges have an alternate exchange as their argument, which no policy overrides.
	for _, name := range []string{delay.Entry, delay.DeadEnd, topology.DeadExchange(delay.Shared)} {
		if declared || p.v.exchanges[name] != nil {
			p.add(roleExchange, delay.Shared, topology.Queue{Name: name})
		}
	}
}

// isShared reports whether q belongs to the whole vhost.
func (q *queue) isShared() bool { return q.owner == delay.Shared }

const (
	sharedPattern = `ackq\.delay\..*`
	lessPrecise   = "retries wait in each queue's own delay queues, where one can take up to twice its delay"
)

// shared adds what the workers need to use the levels. The broker asks for read on a queue or an
// exchange that passes messages on, and for write on the exchange that it passes them to.
func (n *needs) shared(p *plan) {
	if !slices.ContainsFunc(p.workers, p.usesLevels) {
		return
	}
	names := map[role][]string{}
	for _, q := range p.queues {
		names[q.role] = append(names[q.role], q.name)
	}
	dead := topology.DeadQueue(delay.Shared)
	passOn := append([]string{delay.Entry, delay.Out, delay.Direct, topology.DeadExchange(delay.Shared)}, names[roleLevel]...)
	for _, w := range p.workers {
		if p.usesLevels(w) {
			passOn = append(passOn, delay.QueueExit(w.name).Name)
		}
	}
	add := func(effect string, names []string, permissions ...permission) {
		n.resources = append(n.resources, need{
			permissions: permissions, names: names, pattern: sharedPattern, level: Warning, effect: effect, minor: effect != lessPrecise,
		})
	}
	add(lessPrecise, slices.Concat(passOn, []string{dead, delay.DeadEnd}), configure, write)
	add(lessPrecise, passOn, read)
	add("status counts too few delayed messages, or cannot count them", append(names[roleCount], delay.CountLock), configure, read)
	add("this user cannot browse or replay dead letters", []string{dead}, read)
}

// deniesLevels reports whether findings show that the workers may not use the levels.
func deniesLevels(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return strings.HasSuffix(f.Problem, lessPrecise) })
}

// retryQueues returns the queues without which the default retry policy cannot work.
//
// A worker that is refused a shared queue uses its own delay queues instead. But by then the shared
// ones have taken all the room that max-queues leaves, so that helps only if its own exist.
func (p *plan) retryQueues(v *vhost, denied bool) map[string]bool {
	own, shared := map[string]bool{}, map[string]bool{}
	for _, w := range p.workers {
		if !p.usesLevels(w) || w.parent != "" { // a partition's retries wait in place, unless they have no key
			continue
		}
		shared[delay.QueueExit(w.name).Name] = true
		for tier := firstRetry; tier <= lastRetry; tier *= 2 {
			if name := topology.DelayQueueName(w.name, tier); v.queues[name] == nil {
				own[name] = true
			}
		}
	}
	if denied || len(own) == 0 {
		return own
	}
	for _, name := range delay.QueuesFor(lastRetry) {
		shared[name] = true
	}
	return shared
}

// sharedGroup returns the role of the shared queues that one exception covers with q.
func (q *queue) sharedGroup() role {
	if q.role == roleExit {
		return roleLevel
	}
	return q.role
}

// sharedNameAndPattern is nameAndPattern for the shared queues of f's group that have its policy.
// If all of a role have it, the pattern covers those that are declared later too.
func (fx *fixer) sharedNameAndPattern(f *queueViolation) (name, pattern string) {
	const prefix = `ackq\.delay\.`
	laterExit := &queue{name: delay.ExitPrefix + "any.retry.0ms", kind: topology.Quorum, role: roleExit, owner: delay.Shared}
	forAll := map[role]string{roleLevel: prefix + tierPattern, roleExit: prefix + `to\..*`, roleCount: prefix + `count\.` + tierPattern}
	listed := map[role][]string{}
	for _, q := range slices.Concat(fx.plan.queues, []*queue{laterExit}) {
		switch {
		case !q.isShared() || q.sharedGroup() != f.sharedGroup():
		case !slices.Contains(fx.effectivePolicies(q.name, q.kind, f.edit.operator), f.base()):
			delete(forAll, q.role)
		case q != laterExit:
			name, listed[q.role] = cmp.Or(name, q.name), append(listed[q.role], quotePattern(q.name))
		case listed[q.role] == nil: // there is no exit yet
			listed[q.role] = []string{}
		}
	}
	var patterns []string
	for role, names := range listed {
		if all, ok := forAll[role]; ok {
			names = []string{all}
		}
		patterns = append(patterns, names...)
	}
	return name, "^(" + joinPatterns(patterns) + ")$"
}
