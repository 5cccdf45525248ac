package check

import (
	"fmt"
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// The keys of a policy that matter here. A queue's argument is the key after "x-".
const (
	keyExpires             = "expires"
	keyTTL                 = "message-ttl"
	keyMaxLength           = "max-length"
	keyMaxBytes            = "max-length-bytes"
	keyOverflow            = "overflow"
	keyDeliveryLimit       = "delivery-limit"
	keyDeadExchange        = "dead-letter-exchange"
	keyDeadKey             = "dead-letter-routing-key"
	keyDeadStrategy        = "dead-letter-strategy"
	keyConsumerTimeout     = "consumer-timeout"
	keyDisconnectedTimeout = "consumer-disconnected-timeout"
	keyRetryType           = "delayed-retry-type"
	keyRetryMin            = "delayed-retry-min"
	keyRetryMax            = "delayed-retry-max"
	keyMaxAge              = "max-age"
	keyAlternate           = "alternate-exchange"
	keyUpstream            = "federation-upstream"
	keyUpstreamSet         = "federation-upstream-set"
	keyMirrors             = "ha-mode"
	keyMirrorSync          = "ha-sync-mode"
)

// kindExchange is the kind of an exchange. The other kinds are the queue types.
const kindExchange = "exchange"

var (
	mirrorKeys = []string{keyMirrors, "ha-params", keyMirrorSync, "ha-promote-on-shutdown", "ha-promote-on-failure"}
	memoryKeys = []string{"max-in-memory-length", "max-in-memory-bytes"}
	streamKeys = []string{keyMaxAge, "stream-max-segment-size-bytes", "initial-cluster-size"}

	// flowKeys decide which messages a queue takes, keeps and passes on.
	flowKeys = []string{
		keyExpires, keyTTL, keyMaxLength, keyMaxBytes, keyOverflow, keyDeliveryLimit,
		keyDeadExchange, keyDeadKey, keyDeadStrategy, keyRetryType, keyRetryMin, keyRetryMax,
	}

	// knownKeys each have a rule, or change only where and how messages are stored.
	knownKeys = slices.Concat(flowKeys, mirrorKeys, memoryKeys, streamKeys, []string{
		keyConsumerTimeout, keyDisconnectedTimeout, keyAlternate, keyUpstream, keyUpstreamSet, "ha-sync-batch-size", "queue-mode", "queue-version",
		"queue-leader-locator", "queue-master-locator", "target-group-size", "stream-filter-size-bytes",
	})

	// unsupported has the keys that make a type of queue ignore a whole policy.
	unsupported = map[string][]string{
		topology.Quorum:  slices.Concat(mirrorKeys, streamKeys, []string{"max-priority", "queue-mode", "queue-master-locator"}),
		topology.Classic: slices.Concat(memoryKeys, streamKeys, []string{keyDeliveryLimit, keyDeadStrategy, "target-group-size"}),
		topology.Stream: slices.Concat(mirrorKeys, memoryKeys, []string{
			keyExpires, keyTTL, keyMaxLength, keyOverflow, keyDeliveryLimit, keyDeadExchange, keyDeadKey, keyDeadStrategy,
			"max-priority", "queue-mode", "queue-master-locator", "target-group-size",
		}),
	}

	// applyTo has the values of apply-to that cover each kind.
	applyTo = map[string][]string{
		topology.Quorum:  {"all", "queues", "quorum_queues"},
		topology.Classic: {"all", "queues", "classic_queues"},
		topology.Stream:  {"all", "queues", "streams"},
		kindExchange:     {"all", "exchanges"},
	}
)

type policy struct {
	Name, Pattern string
	ApplyTo       string `json:"apply-to"`
	Priority      float64
	Definition    table

	operator bool
}

func (p *policy) String() string {
	if p.operator {
		return fmt.Sprintf("operator policy %q", p.Name)
	}
	return fmt.Sprintf("policy %q", p.Name)
}

// appliesTo reports whether the broker would use p for this kind of queue.
func (p *policy) appliesTo(kind string, v version) bool {
	for key := range p.Definition {
		if slices.Contains(unsupported[kind], key) || key == "queue-leader-locator" && kind == topology.Classic && !v.atLeast(4) {
			return false
		}
	}
	return slices.Contains(applyTo[kind], p.ApplyTo)
}

// effectivePolicies returns the ordinary or the operator policies that may be in effect for a
// name. It returns several if their priorities are equal, because the broker then picks any of
// them. It returns a single nil if there is none.
func (v *vhost) effectivePolicies(name, kind string, operator bool) []*policy {
	if info := v.queues[name]; info != nil && kind != kindExchange {
		reported := info.Policy
		if operator {
			reported = info.OperatorPolicy
		}
		if p := v.policy(reported, operator); p != nil || reported == "" && info.Effective != nil {
			return []*policy{p}
		}
	}
	best := []*policy{nil}
	for _, p := range v.policies {
		if p.operator != operator || !p.appliesTo(kind, v.version) {
			continue
		}
		switch matches, _ := v.patterns.match(pattern{text: p.Pattern, policy: p}, name); {
		case !matches:
		case best[0] == nil || p.Priority > best[0].Priority:
			best = []*policy{p}
		case p.Priority == best[0].Priority:
			best = append(best, p)
		}
	}
	return best
}

func (v *vhost) policy(name string, operator bool) *policy {
	for _, p := range v.policies {
		if p.Name == name && p.operator == operator {
			return p
		}
	}
	return nil
}
