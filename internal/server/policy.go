package server

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ackq/ackq/internal/wire"
)

// A Policy is a RabbitMQ policy or operator policy.
type Policy struct {
	Name     string
	Pattern  string // a regular expression of names, in Go's syntax
	ApplyTo  string // "queues", "classic_queues", "quorum_queues", "streams", "exchanges", or "all", which is the default
	Priority int
	Operator bool

	// Definition has RabbitMQ's keys, such as "max-length". Values are strings and integers.
	Definition map[string]any
}

// A policy is a Policy that has been checked.
type policy struct {
	Policy
	pattern *regexp.Regexp
	values  wire.Table // named as the arguments are, with x- in front
}

const exchangeKind = "exchange" // beside the queue types

var applyTo = map[string][]string{
	"all": {classic, quorum, stream, exchangeKind}, "queues": {classic, quorum, stream}, "exchanges": {exchangeKind},
	"classic_queues": {classic}, "quorum_queues": {quorum}, "streams": {stream},
}

// SetPolicy sets a policy, or replaces the one of that name. It takes effect at
// once, on existing queues too.
func (s *Server) SetPolicy(p Policy) (err error) {
	s.do(func() {
		var checked *policy
		if checked, err = checkPolicy(s.version, p); err != nil {
			err = fmt.Errorf("policy %q: %w", p.Name, err)
			return
		}
		s.removePolicy(p.Name, p.Operator)
		s.policies = append(s.policies, checked)
		s.applyPolicies()
	})
	return err
}

// ClearPolicy removes a policy, if there is one of that name.
func (s *Server) ClearPolicy(name string, operator bool) {
	s.do(func() {
		s.removePolicy(name, operator)
		s.applyPolicies()
	})
}

func (s *Server) removePolicy(name string, operator bool) {
	s.policies = slices.DeleteFunc(s.policies, func(p *policy) bool { return p.Name == name && p.Operator == operator })
}

func (s *Server) applyPolicies() {
	for _, name := range sortedKeys(s.queues) {
		if q := s.queues[name]; q.policies != s.policiesFor(q.kind, name) {
			q.configure()
		}
	}
	for c := range s.conns {
		for _, ch := range c.channels {
			for _, d := range ch.unackedUpTo(ch.lastTag) {
				ch.setDeadline(d)
			}
		}
	}
}

func checkPolicy(v Version, p Policy) (*policy, error) {
	p.ApplyTo = cmp.Or(p.ApplyTo, "all")
	pattern, err := regexp.Compile(p.Pattern)
	switch {
	case err != nil:
		return nil, err
	case applyTo[p.ApplyTo] == nil:
		return nil, fmt.Errorf("it cannot apply to %q; use one of %q", p.ApplyTo, sortedKeys(applyTo))
	case len(p.Definition) == 0:
		return nil, errors.New("its definition is empty")
	}
	checked, known := &policy{Policy: p, pattern: pattern}, v.policyKeys()
	for _, name := range sortedKeys(p.Definition) {
		key, ok := known["x-"+name]
		if !ok || p.Operator && !key.operator {
			return nil, fmt.Errorf("%q is not a setting that RabbitMQ %v recognizes in such a policy", name, v)
		}
		value := policyValue(p.Definition[name])
		if !key.valid(value) {
			return nil, fmt.Errorf("%#v is not a valid %s", p.Definition[name], name)
		}
		checked.values = checked.values.With("x-"+name, value)
	}
	return checked, nil
}

func policyValue(v any) wire.Value {
	switch v := v.(type) {
	case string:
		return wire.String(v)
	case int:
		return wire.Int(int64(v))
	case int32:
		return wire.Int(int64(v))
	case int64:
		return wire.Int(v)
	case float64: // from JSON
		if n := int64(v); float64(n) == v {
			return wire.Int(n)
		}
	}
	return wire.Value{}
}

// A policyPair is what applies to one queue or exchange. Either may be nil.
type policyPair struct{ ordinary, operator *policy }

// policiesFor returns the policy of each sort that has the highest priority.
func (s *Server) policiesFor(kind, name string) (best policyPair) {
	for _, p := range s.policies {
		slot := &best.ordinary
		if p.Operator {
			slot = &best.operator
		}
		if p.matches(kind, name) && (*slot == nil || p.Priority > (*slot).Priority) {
			*slot = p
		}
	}
	return best
}

// matches reports whether p applies. A policy with one key that a type of queue does not
// support is not applied to it at all.
func (p *policy) matches(kind, name string) bool {
	unsupported := func(f wire.Field) bool { return slices.Contains(unsupportedKeys[kind], f.Name) }
	return slices.Contains(applyTo[p.ApplyTo], kind) && p.pattern.MatchString(name) && !slices.ContainsFunc(p.values, unsupported)
}

// merge returns the settings that result from these policies and a queue's arguments.
func (pair policyPair) merge(kind string, args wire.Table) wire.Table {
	var values wire.Table
	if pair.ordinary != nil {
		values = pair.ordinary.values
	}
	if pair.operator != nil {
		for _, f := range pair.operator.values {
			values = values.With(f.Name, stricter(f.Value, values.Get(f.Name)))
		}
	}
	for _, f := range values {
		switch arg := args.Get(f.Name); {
		case kind == stream:
			args = args.With(f.Name, f.Value)
		case arg.Present() && argumentWins(kind, f.Name):
		default:
			args = args.With(f.Name, stricter(f.Value, arg))
		}
	}
	return args
}

func argumentWins(kind, name string) bool {
	return name == argDeadExchange || name == argDeadKey || name == argDeadStrategy || name == argOverflow && kind == classic
}

// stricter returns the smaller of two limits, where a negative one is no limit.
// Of any other two values it returns the first.
func stricter(first, second wire.Value) wire.Value {
	a, aIsInt := first.Int()
	b, bIsInt := second.Int()
	if aIsInt && bIsInt && b >= 0 && (a < 0 || b < a) {
		return second
	}
	return first
}

// alternate returns the name of the exchange that takes what x cannot route.
func (s *Server) alternate(x *exchange) (name string, ok bool) {
	if name, ok = x.args.Get(argAlternate).Text(); ok || x.name == "" {
		return name, ok
	}
	return s.policiesFor(exchangeKind, x.name).merge(exchangeKind, nil).Get("x-" + argAlternate).Text()
}
