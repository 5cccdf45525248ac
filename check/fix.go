package check

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/topology"
)

// The protective policy, as the docs show it.
const (
	protectiveName     = "ackq"
	protectivePriority = 1000
	tierPattern        = `retry\.(high\.)?[0-9]+m?s`
	protectivePattern  = `\.(dlq|dlq\.changes|suspects|` + tierPattern + `)$`
)

var protectiveRegexp = regexp.MustCompile(protectivePattern)

// A fixer writes the commands that fix violations. It never edits an existing policy of the
// operator, because other queues rely on it. It adds a policy with a higher priority: the
// protective policy, or else an exception. An exception is a copy of the policy for one queue,
// without the harmful keys.
type fixer struct {
	*vhost
	plan       *plan
	violations []queueViolation
}

// base returns the policy that the fix for f overrides. It may be nil.
func (f *queueViolation) base() *policy {
	if f.edit != nil && f.edit.operator {
		return f.operator
	}
	return f.ordinary
}

// scope returns a key that is equal for all violations that one exception fixes.
func (fx *fixer) scope(f *queueViolation) string {
	name := f.name
	if f.parent != "" {
		name = f.parent + "-*"
	} else if f.role == roleDelay || f.isShared() {
		name = f.owner
	}
	return fmt.Sprintf("%q %d %t %p", name, f.sharedGroup(), f.edit != nil && f.edit.operator, f.base())
}

func (fx *fixer) command(f *queueViolation) string {
	switch {
	case f.edit == nil:
		return ""
	case fx.protectiveIsEnough(f):
		priority := max(protectivePriority, fx.priorityAbove(protectiveName, f.edit.operator, f.base()))
		return fx.setPolicy(f.edit.operator, "queues", priority, protectiveName, protectivePattern, table{keyOverflow: topology.RejectPublish})
	}
	return fx.exception(f)
}

// protectiveIsEnough reports whether the protective policy fixes f and changes nothing else.
// It must match only ackq's queues, and override no policy except the harmful one.
func (fx *fixer) protectiveIsEnough(f *queueViolation) bool {
	operator, existing := f.edit.operator, fx.policy(protectiveName, f.edit.operator)
	if f.role == roleWork || f.role == roleStream || f.role == roleExchange || !protectiveRegexp.MatchString(f.name) ||
		f.edit.value != nil && f.edit.key != keyOverflow ||
		!onlyFlowKeys(f.base()) || !onlyFlowKeys(existing) || existing != nil && existing.Pattern != protectivePattern {
		return false
	}
	harmless := func(name, kind string, args table) bool {
		if kind == topology.Stream || kind == kindExchange || !protectiveRegexp.MatchString(name) {
			return true
		}
		return (declaredByAckq(args) || strings.HasSuffix(name, ".dlq.changes") || strings.HasPrefix(name, delay.Shared+".count.")) &&
			!slices.ContainsFunc(fx.effectivePolicies(name, kind, operator), func(p *policy) bool { return p != nil && p != f.base() && p != existing })
	}
	for _, q := range fx.queues {
		if !harmless(q.Name, q.Type, q.Arguments) {
			return false
		}
	}
	return !slices.ContainsFunc(fx.plan.queues, func(q *queue) bool { return !harmless(q.name, q.kind, q.args) })
}

func onlyFlowKeys(p *policy) bool {
	return p == nil || !slices.ContainsFunc(slices.Collect(maps.Keys(p.Definition)), func(key string) bool { return !slices.Contains(flowKeys, key) })
}

// priorityAbove returns a priority for the policy called name. It is higher than that of base,
// and not lower than the policy's current one.
func (fx *fixer) priorityAbove(name string, operator bool, base *policy) int64 {
	priority := int64(1)
	if base != nil && base.Name != name {
		priority = int64(math.Floor(base.Priority)) + 1
	}
	if same := fx.policy(name, operator); same != nil {
		priority = max(priority, int64(math.Ceil(same.Priority)))
	}
	return priority
}

// exception returns a command that fixes all of the queue's dangers. If f is a warning, it
// fixes the warnings too. So a later command of a report does not undo an earlier one.
func (fx *fixer) exception(f *queueViolation) string {
	definition := table{}
	if f.base() != nil {
		maps.Copy(definition, f.base().Definition)
	}
	scope := fx.scope(f)
	for i := range fx.violations {
		other := &fx.violations[i]
		if other.edit == nil || cmp.Or(other.parent, other.owner) != cmp.Or(f.parent, f.owner) || other.level.rank() > f.level.rank() || fx.scope(other) != scope {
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
		definition = f.noopDefinition()
	}
	name, pattern := fx.nameAndPattern(f)
	name = protectiveName + "-" + escapeText(name)
	priority, applyTo := fx.priorityAbove(name, f.edit.operator, f.base()), "queues"
	if f.role == roleExchange {
		applyTo = "exchanges"
	} else if protectiveRegexp.MatchString(f.name) { // the protective policy may be added later
		priority = max(priority, protectivePriority+1)
	}
	return fx.setPolicy(f.edit.operator, applyTo, priority, name, pattern, definition)
}

// noopDefinition returns a definition that changes nothing, since the broker refuses an empty one.
func (s *settings) noopDefinition() table {
	if s.args[topology.ArgOverflow] == topology.RejectPublish && !s.dropsHead() {
		return table{keyOverflow: topology.RejectPublish}
	}
	if own, ok := s.argument(keyMaxBytes); ok {
		return table{keyMaxBytes: own.value}
	}
	return table{keyMaxBytes: unlimited}
}

// nameAndPattern returns a name and a pattern for the queue of f, or for all the delay queues that share its policy.
func (fx *fixer) nameAndPattern(f *queueViolation) (name, pattern string) {
	switch {
	case f.parent != "":
		return fx.partitionsPattern(f)
	case f.isShared():
		return fx.sharedNameAndPattern(f)
	case f.role != roleDelay:
		return f.name, "^" + quotePattern(f.name) + "$"
	}
	var tiers []string
	all := true
	for _, q := range fx.plan.queues {
		if q.role != roleDelay || q.owner != f.owner {
			continue
		}
		if slices.Contains(fx.effectivePolicies(q.name, q.kind, f.edit.operator), f.base()) {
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

func (fx *fixer) setPolicy(operator bool, applyTo string, priority int64, name, pattern string, definition table) string {
	verb := "set_policy"
	if operator {
		verb = "set_operator_policy"
	}
	options := append(fx.vhostOption(), "--apply-to", applyTo, "--priority", strconv.FormatInt(priority, 10))
	return rabbitmqctl(verb, options, name, pattern, toJSON(definition))
}
