package check

import (
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// unlimited is a length that stands for no limit, where a policy cannot leave the key out.
const unlimited = int64(1e15)

// A setting is a key's value, and where it comes from.
type setting struct {
	key    string
	value  any
	policy *policy // nil for the queue's own argument; value is nil too for the broker's default
}

func (s setting) number() int64 {
	n, _ := number(s.value)
	return n
}

func (s setting) String() string {
	value := fmt.Sprintf("%q", fmt.Sprint(s.value))
	if _, isText := s.value.(string); !isText {
		value = toJSON(s.value)
	}
	if s.policy == nil {
		return fmt.Sprintf("its argument x-%s is %s", s.key, value)
	}
	return fmt.Sprintf("%v sets %s to %s", s.policy, escapeText(s.key), value)
}

// settings is a queue under one policy and one operator policy, either of which may be nil.
type settings struct {
	*queue
	ordinary, operator *policy
	version            version
}

// settingsOf returns each way in which the policies may apply to q.
func (v *vhost) settingsOf(q *queue) (all []settings) {
	for _, ordinary := range v.effectivePolicies(q.name, q.kind, false) {
		for _, operator := range v.effectivePolicies(q.name, q.kind, true) {
			all = append(all, settings{q, ordinary, operator, v.version})
		}
	}
	return all
}

func (s *settings) argument(key string) (setting, bool) {
	value, ok := s.args["x-"+key]
	return setting{key: key, value: value}, ok
}

// byPolicy returns what the policies set a key to, the operator's first.
func (s *settings) byPolicy(key string) (all []setting) {
	for _, p := range []*policy{s.operator, s.ordinary} {
		if p != nil && p.Definition[key] != nil {
			all = append(all, setting{key, p.Definition[key], p})
		}
	}
	if s.info == nil || s.info.Effective == nil {
		return all
	}
	// For an existing queue, trust the definition that the broker reports over its list of policies.
	effective := s.info.Effective[key]
	if effective == nil {
		return nil
	}
	if !slices.ContainsFunc(all, func(one setting) bool { return toJSON(one.value) == toJSON(effective) }) {
		p := s.ordinary
		if p == nil {
			p = &policy{Name: s.info.Policy, Definition: table{key: effective}}
		}
		return []setting{{key, effective, p}}
	}
	return all
}

// limits returns the settings of a key for which the smallest value wins: the argument, and
// each policy value below it. A larger one applies once a smaller one is fixed. An argument
// that the caller's options ask for is left out.
func (s *settings) limits(key string) []setting {
	ceiling := unlimited
	own, hasOwn := s.argument(key)
	if hasOwn && own.number() >= 0 {
		ceiling = own.number()
	}
	all := slices.DeleteFunc(s.byPolicy(key), func(one setting) bool { return one.number() < 0 || one.number() >= ceiling })
	if hasOwn && !slices.Contains(s.requested, "x-"+key) {
		all = append(all, own)
	}
	return all
}

// argumentFirst returns the setting of a key for which the argument wins.
func (s *settings) argumentFirst(key string) (setting, bool) {
	if own, ok := s.argument(key); ok {
		return own, true
	}
	return s.policyFirst(key)
}

// policyFirst returns the setting of a key for which a policy wins.
func (s *settings) policyFirst(key string) (setting, bool) {
	if all := s.byPolicy(key); len(all) > 0 {
		return all[0], true
	}
	return s.argument(key)
}

func (s *settings) overflow() setting {
	resolve := s.policyFirst
	if s.kind == topology.Classic {
		resolve = s.argumentFirst
	}
	winner, _ := resolve(keyOverflow)
	return winner
}

// dropsHead reports whether the queue, when full, drops its oldest message. A quorum queue does so
// for reject-publish-dlx too, which it does not support.
func (s *settings) dropsHead() bool {
	value := s.overflow().value
	return value != topology.RejectPublish && (value != "reject-publish-dlx" || s.kind != topology.Classic)
}

// declaredDropHead reports whether a work queue was declared with DropOldest.
func (s *settings) declaredDropHead() bool {
	return s.role == roleWork && s.args[topology.ArgOverflow] == topology.DropHead
}

func (s *settings) hasLengthLimit() bool {
	return s.args[topology.ArgMaxLength] != nil || s.args[topology.ArgMaxBytes] != nil || len(s.limits(keyMaxLength))+len(s.limits(keyMaxBytes)) > 0
}

func (s *settings) wantsAtLeastOnce() bool {
	strategy, _ := s.argumentFirst(keyDeadStrategy)
	return s.kind == topology.Quorum && strategy.value == "at-least-once"
}

// atLeastOnce reports whether the queue keeps a dead letter until the target queue confirms it.
func (s *settings) atLeastOnce() bool { return s.wantsAtLeastOnce() && !s.dropsHead() }
