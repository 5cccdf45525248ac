package check

import (
	"cmp"
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// A permission is configure, write or read.
type permission string

const (
	configure permission = "configure"
	write     permission = "write"
	read      permission = "read"

	defaultExchange = "amq.default"
	probeID         = "42" // any ID works
)

// A need is a set of permissions on names that serve one purpose.
type need struct {
	permissions  []permission
	names        []string
	pattern      string // matches the names, and others of their kind
	level        Level
	effect       string   // what happens without the permissions
	alternatives []string // permissions on one of these names are enough too
	passive      bool     // for a passive declare, which any permission allows on most versions
	minor        bool     // not reported if the mend for an earlier need covers it
}

// A topicNeed is permission for a routing key, which matters only if the exchange has topic permissions.
type topicNeed struct {
	permission    permission
	exchange, key string
	anyKey        bool
	level         Level
	effect        string
}

type needs struct {
	resources []need
	topics    []topicNeed
}

func (n *needs) add(level Level, effect, name string, permissions ...permission) {
	n.resources = append(n.resources, need{permissions: permissions, names: []string{name}, pattern: quotePattern(name), level: level, effect: effect})
}

func (p *plan) needs(v *vhost) *needs {
	n := new(needs)
	for _, w := range p.workers {
		if w.want.Parent == "" {
			n.worker(v, p, w)
		}
	}
	for _, q := range p.partitioned {
		n.partitioned(v, p, q)
	}
	for _, r := range p.readers {
		n.reader(v, p, r)
	}
	n.shared(p)
	return n
}

func (n *needs) worker(v *vhost, p *plan, w *worker) {
	const cannotStart = "the worker cannot start"
	n.add(Danger, cannotStart, w.name, read)
	if !p.noDeclare {
		n.add(Danger, cannotStart, w.name, configure)
		for _, b := range w.want.Bindings {
			n.binding(Danger, cannotStart, w.name, b.Exchange, b.Key)
		}
		for _, b := range w.bindings {
			if b.Source != "" && len(w.want.Bindings) == 0 {
				n.binding(Warning, "a worker that declares the queue's bindings cannot start", w.name, b.Source, b.Key)
			}
		}
	}
	if t, ok := w.want.DeadLetterTarget(); w.want.HasDeadLetterQueue {
		n.deadLetterQueue(v, p, w.want.Base())
	} else if ok {
		const effect = "messages cannot be dead-lettered, and stay unacked"
		n.add(Danger, effect, cmp.Or(t.Exchange, defaultExchange), write)
		key, _ := w.args[topology.ArgDeadKey].(string)
		topic := topicNeed{write, t.Exchange, cmp.Or(t.Key, key), false, Danger, effect}
		if topic.key == "" {
			topic.anyKey, topic.level, topic.effect = true, Warning, "a message whose own key is not allowed cannot be dead-lettered, and stays unacked"
		}
		n.topics = append(n.topics, topic)
	}
	if w.temporary {
		return
	}
	const noRetry = "messages cannot be retried, and stay unacked"
	n.add(Danger, noRetry, defaultExchange, write)
	delays := need{permissions: []permission{configure, read}, pattern: quotePattern(w.name) + `\.retry\..*`, level: Danger, effect: noRetry}
	for _, q := range p.queues {
		if q.role == roleDelay && q.owner == w.name {
			delays.names = append(delays.names, q.name)
		}
	}
	if !p.noDeclare {
		n.resources = append(n.resources, delays)
	} else {
		n.passiveDeclare(v, delays.pattern, delays.names...)
		n.passiveDeclare(v, quotePattern(w.name), w.name)
	}
	if p.usesSuspectsQueue(w) {
		n.add(Warning, "there is no protection from a message that crashes the worker", topology.SuspectsQueue(&w.want).Name, configure, read)
	}
}

func (n *needs) binding(level Level, effect, queue, exchange, key string) {
	n.add(level, effect, queue, write)
	n.add(level, effect, exchange, read)
	n.topics = append(n.topics, topicNeed{read, exchange, key, false, level, effect})
}

// passiveDeclare adds what a passive declare needs.
func (n *needs) passiveDeclare(v *vhost, pattern string, names ...string) {
	if !v.version.atLeast(4, 2, 6) {
		return
	}
	one := need{
		permissions: []permission{read}, names: names, pattern: pattern, level: Warning, passive: true,
		effect: "on this version of RabbitMQ ackq cannot count the messages there, or notice that some are lost",
	}
	if v.version.is(4, 2, 6) || v.version.is(4, 3, 0) {
		one.permissions, one.passive = []permission{configure}, false
	}
	n.resources = append(n.resources, one)
}

func (n *needs) deadLetterQueue(v *vhost, p *plan, owner string) {
	exchange, dead := topology.DeadExchange(owner), topology.DeadQueue(owner)
	if p.noDeclare {
		n.add(Danger, "messages cannot be dead-lettered, and stay unacked", exchange, write)
		n.passiveDeclare(v, quotePattern(dead), dead)
		return
	}
	n.add(Danger, "the worker cannot start", exchange, configure, write, read)
	n.add(Danger, "the worker cannot start", dead, configure, write)
	n.add(Warning, "this user cannot browse or replay dead letters", dead, read)
	if changes, ok := topology.ChangesQueue(dead); ok {
		n.add(Warning, "a worker reports dead letters that were replayed or purged as lost", changes.Name, configure, read)
	}
	n.resources = append(n.resources, need{
		permissions: []permission{configure, read}, names: []string{dead + ".probe-" + probeID + ".dlq"}, alternatives: []string{owner + ".retry.probe-" + probeID + ".dlq"},
		pattern: quotePattern(dead) + `\.probe-.*`, level: Warning, effect: "this user cannot find out the delivery limit before browsing dead letters",
	})
}

func (n *needs) reader(v *vhost, p *plan, r *reader) {
	const cannotStart = "the reader cannot start"
	addPerPartition := func(level Level, effect, suffix, pattern string, permissions ...permission) {
		one := need{permissions: permissions, level: level, effect: effect}
		var patterns []string
		for _, partition := range r.partitions {
			one.names = append(one.names, partition+suffix)
			patterns = append(patterns, partitionPattern(r, partition)+pattern)
		}
		one.pattern = joinPatterns(patterns)
		n.resources = append(n.resources, one)
	}
	addPerPartition(Danger, cannotStart, "", "", read)
	if r.group != "" {
		group := quotePattern(r.withGroup(""))
		addPerPartition(Danger, "the reader cannot take the group's lock", r.withGroup("")+".lock", group+`\..*`, configure, read)
		addPerPartition(Warning, "the reader cannot start if it keeps its positions in the broker", r.withGroup("")+".started", group+`\..*`, configure)
		n.members(r.withGroup(r.name))
	}
	n.deadLetterQueue(v, p, r.withGroup(r.name))
	if p.noDeclare || r.named {
		return
	}
	addPerPartition(Danger, cannotStart, "", "", configure)
	for _, b := range r.bindings {
		n.binding(Danger, cannotStart, r.name, b.Exchange, b.Key)
	}
	if !r.super {
		return
	}
	level, effect := Warning, "a partition that is deleted cannot be declared again"
	if slices.ContainsFunc(r.partitions, func(name string) bool { return v.queues[name] == nil }) {
		level, effect = Danger, cannotStart
	}
	n.add(level, effect, r.name, configure, read)
	addPerPartition(level, effect, "", "", write)
	const unnoticed = "a missing last partition is not noticed"
	n.add(Warning, unnoticed, r.name, write)
	addPerPartition(Warning, unnoticed, "@partition", "@partition", configure, read)
}

// partitionPattern gives numbered partitions one pattern.
func partitionPattern(r *reader, partition string) string {
	if numbered.MatchString(partition) && numbered.ReplaceAllString(partition, "") == r.name {
		return quotePattern(r.name) + "-[0-9]+"
	}
	return quotePattern(partition)
}
