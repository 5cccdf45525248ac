package check

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/topology"
)

// The protective policy, as the docs show it.
const (
	protectiveName     = "ackq"
	protectivePriority = 1000
	tierPattern        = `retry\.(high\.)?[0-9]+m?s`
	protectivePattern  = `\.(dlq|dlq\.changes|suspects|` + tierPattern + `)$`
)

var protected = regexp.MustCompile(protectivePattern)

// A mender writes the commands for faults of policies. It never edits an operator's
// policy, which other queues rely on. It adds one that outranks it: the protective
// policy, or else an exception, which is a copy for one queue without the harmful keys.
type mender struct {
	*vhost
	plan   *plan
	faults []queueFault
}

// base returns the policy that the mend of f takes the place of, which may be nil.
func (f *queueFault) base() *policy {
	if f.edit != nil && f.edit.operator {
		return f.operator
	}
	return f.ordinary
}

// scope is equal for faults that one exception mends.
func (m *mender) scope(f *queueFault) string {
	name := f.name
	if f.role == roleDelay {
		name = f.owner
	}
	return fmt.Sprintf("%q %d %t %p", name, f.role, f.edit != nil && f.edit.operator, f.base())
}

func (m *mender) command(f *queueFault) string {
	switch {
	case f.edit == nil:
		return ""
	case m.protectiveMends(f):
		priority := max(protectivePriority, m.above(protectiveName, f.edit.operator, f.base()))
		return m.setPolicy(f.edit.operator, "queues", priority, protectiveName, protectivePattern, table{keyOverflow: topology.RejectPublish})
	}
	return m.exception(f)
}

// protectiveMends reports whether the protective policy mends f and changes nothing else:
// it would cover only queues of ackq's, and hide no policy but the harmful one.
func (m *mender) protectiveMends(f *queueFault) bool {
	operator, existing := f.edit.operator, m.policy(protectiveName, f.edit.operator)
	if f.role == roleWork || f.role == roleStream || f.role == roleExchange || !protected.MatchString(f.name) ||
		f.edit.value != nil && f.edit.key != keyOverflow ||
		!onlyFlowKeys(f.base()) || !onlyFlowKeys(existing) || existing != nil && existing.Pattern != protectivePattern {
		return false
	}
	harmless := func(name, kind string, args table) bool {
		if kind == topology.Stream || kind == kindExchange || !protected.MatchString(name) {
			return true
		}
		return (madeByAckq(args) || strings.HasSuffix(name, ".dlq.changes")) &&
			!slices.ContainsFunc(m.governing(name, kind, operator), func(p *policy) bool { return p != nil && p != f.base() && p != existing })
	}
	for _, q := range m.queues {
		if !harmless(q.Name, q.Type, q.Arguments) {
			return false
		}
	}
	return !slices.ContainsFunc(m.plan.queues, func(q *queue) bool { return !harmless(q.name, q.kind, q.args) })
}

func onlyFlowKeys(p *policy) bool {
	return p == nil || !slices.ContainsFunc(slices.Collect(maps.Keys(p.Definition)), func(key string) bool { return !slices.Contains(flowKeys, key) })
}

// above returns a priority at which the policy called name outranks base, and is no lower than it was.
func (m *mender) above(name string, operator bool, base *policy) int64 {
	priority := int64(1)
	if base != nil && base.Name != name {
		priority = int64(math.Floor(base.Priority)) + 1
	}
	if same := m.policy(name, operator); same != nil {
		priority = max(priority, int64(math.Ceil(same.Priority)))
	}
	return priority
}

// exception mends all of the queue's dangers, and for a warning its warnings too, so
// that the commands of a report add up.
func (m *mender) exception(f *queueFault) string {
	definition := table{}
	if f.base() != nil {
		maps.Copy(definition, f.base().Definition)
	}
	scope := m.scope(f)
	for i := range m.faults {
		other := &m.faults[i]
		if other.edit == nil || other.owner != f.owner || other.level.rank() > f.level.rank() || m.scope(other) != scope {
			continue
		}
		if definition[other.edit.key] = other.edit.value; other.edit.value == nil {
			delete(definition, other.edit.key)
		}
	}
	if definition[keyRetryType] == nil {
		delete(definition, keyRetryMin)
		delete(definition, keyRetryMax)
	}
	if len(definition) == 0 {
		definition = f.neutral()
	}
	name, pattern := m.cover(f)
	name = protectiveName + "-" + plain(name)
	priority, applyTo := m.above(name, f.edit.operator, f.base()), "queues"
	if f.role == roleExchange {
		applyTo = "exchanges"
	} else if protected.MatchString(f.name) { // the protective policy may follow
		priority = max(priority, protectivePriority+1)
	}
	return m.setPolicy(f.edit.operator, applyTo, priority, name, pattern, definition)
}

// neutral returns a definition that changes nothing, since the broker refuses an empty one.
func (s *settings) neutral() table {
	if s.args[topology.ArgOverflow] == topology.RejectPublish && !s.drops() {
		return table{keyOverflow: topology.RejectPublish}
	}
	if own, ok := s.argument(keyMaxBytes); ok {
		return table{keyMaxBytes: own.value}
	}
	return table{keyMaxBytes: unlimited}
}

// cover returns a name and a pattern for the queue of f, or for all the delay queues that share its policy.
func (m *mender) cover(f *queueFault) (name, pattern string) {
	if f.role != roleDelay {
		return f.name, "^" + quotePattern(f.name) + "$"
	}
	var tiers []string
	all := true
	for _, q := range m.plan.queues {
		if q.role != roleDelay || q.owner != f.owner {
			continue
		}
		if slices.Contains(m.governing(q.name, q.kind, f.edit.operator), f.base()) {
			tiers = append(tiers, strings.TrimPrefix(q.name, f.owner+".retry."))
		} else {
			all = false
		}
	}
	if all {
		return f.owner + ".retry", "^" + quotePattern(f.owner) + `\.` + tierPattern + "$"
	}
	return f.owner + ".retry." + tiers[0], "^" + quotePattern(f.owner) + `\.retry\.(` + strings.ReplaceAll(strings.Join(tiers, "|"), ".", `\.`) + ")$"
}

func (m *mender) setPolicy(operator bool, applyTo string, priority int64, name, pattern string, definition table) string {
	verb := "set_policy"
	if operator {
		verb = "set_operator_policy"
	}
	options := append(m.option(), "--apply-to", applyTo, "--priority", strconv.FormatInt(priority, 10))
	return rabbitmqctl(verb, options, name, pattern, toJSON(definition))
}
