package check

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// A fault is what a rule finds.
type fault struct {
	level  Level
	cause  setting
	effect string
	edit   *edit // nil if no policy can mend it
}

// An edit changes one key of the ordinary or the operator policy of a queue.
type edit struct {
	operator bool
	key      string
	value    any // nil removes the key
}

// without removes a setting, if it is a policy's.
func without(s setting) *edit {
	if s.policy == nil {
		return nil
	}
	return &edit{s.policy.operator, s.key, nil}
}

// replace gives a key another value in the policy that sets it, or else in the ordinary one.
func replace(s setting, value any) *edit {
	return &edit{s.policy != nil && s.policy.operator, s.key, value}
}

type rule func(*settings) []fault

var rules = map[role][]rule{
	roleWork:     {expiry, workTTL, workLength, overflow, workDeliveries, ackTimeout, lostConsumer, delayedRetry, deadKey, mirrors, unknownKeys},
	roleDead:     {expiry, deadTTL, deadLength, overflow, deadDeliveries, ackTimeout, delayedRetry, federation, mirrors, unknownKeys},
	roleDelay:    {expiry, delayTTL, delayLength, overflow, unconfirmed, federation, unknownKeys},
	roleSuspects: {expiry, suspectLimits, overflow, unconfirmed, ackTimeout, lostConsumer, delayedRetry, federation, unknownKeys},
	roleChanges:  {changesLimits},
	roleStream:   {retention, unknownKeys}, // after a consumer timeout a reader subscribes again, and repeats nothing
	roleExchange: {alternate},
}

// each makes a fault of every setting, which removing it mends.
func each(causes []setting, level Level, effect string) (faults []fault) {
	for _, cause := range causes {
		faults = append(faults, fault{level, cause, effect, without(cause)})
	}
	return faults
}

// below returns the settings that policies give a key, where they are under a time.
func (s *settings) below(key string, limit time.Duration) []setting {
	return slices.DeleteFunc(s.bounds(key), func(one setting) bool { return one.policy == nil || one.number() >= limit.Milliseconds() })
}

func (s *settings) lengths() []setting {
	return slices.Concat(s.bounds(keyMaxLength), s.bounds(keyMaxBytes))
}

func expiry(s *settings) []fault {
	if s.role == roleWork || s.role == roleSuspects {
		return each(s.bounds(keyExpires), Danger, "the queue is deleted with its messages when the workers are away for that many ms")
	}
	return each(s.bounds(keyExpires), Danger, "the queue has no consumer, and is deleted with its messages after that many ms")
}

// overflow judges a policy that makes a queue drop its oldest message.
func overflow(s *settings) []fault {
	switch cause := s.overflow(); {
	case cause.policy == nil:
	case s.meantToDrop() && !s.drops():
		return each([]setting{cause}, Warning, "the queue, which was declared to drop its oldest message when full, refuses publishers instead")
	case s.meantToDrop() || !s.drops():
	case s.wantsConfirms() && s.role != roleDead:
		effect := "what the queue passes on to another is not confirmed, and is lost if that one is full, missing or down"
		return []fault{{Danger, cause, effect, replace(cause, topology.RejectPublish)}}
	case s.limited():
		return []fault{{Danger, cause, "the queue drops its oldest message when it is full", replace(cause, topology.RejectPublish)}}
	}
	return nil
}

// stopDropping makes a queue refuse at a limit, or where its argument wins removes the limit.
func (s *settings) stopDropping(limit setting) *edit {
	if cause := s.overflow(); !s.meantToDrop() && (s.kind != topology.Classic || s.args[topology.ArgOverflow] == nil) {
		return replace(cause, topology.RejectPublish)
	}
	return without(limit)
}

// deliveryLimits returns what limits how often a message is delivered.
func (s *settings) deliveryLimits() []setting {
	if s.kind != topology.Quorum {
		return nil
	}
	if _, ok := s.policyFirst(keyDeliveryLimit); !ok && s.version.atLeast(4) {
		return []setting{{key: keyDeliveryLimit}}
	}
	return slices.DeleteFunc(s.bounds(keyDeliveryLimit), func(one setting) bool {
		return one.number() >= topology.NoDeliveryLimit || one.number() < 0 && s.version.atLeast(4)
	})
}

// liftDeliveryLimit never leaves a queue without the argument to the default of RabbitMQ 4.
func (s *settings) liftDeliveryLimit(cause setting) *edit {
	if s.args[topology.ArgDeliveryLimit] == nil {
		return replace(cause, topology.NoDeliveryLimit)
	}
	return without(cause)
}

func ackTimeout(s *settings) []fault {
	const usual = 30 * time.Minute
	if s.version.atLeast(4, 3) && s.kind != topology.Quorum {
		return nil
	}
	limit := usual
	if own, ok := s.argument(keyAckTimeout); ok {
		limit = time.Duration(own.number()) * time.Millisecond
	}
	effect := "a message that a worker holds for more than that many ms is taken back and runs again"
	switch {
	case s.role == roleDead:
		effect = "browsing or replaying fails if it takes more than that many ms"
	case s.version.atLeast(4, 3): // the timeout that ackq subscribes with outranks a policy
		effect += ", unless the worker has AckTimeout or keys"
	default:
		effect += ", and AckTimeout cannot raise it"
	}
	return each(s.below(keyAckTimeout, limit), Warning, effect)
}

func lostConsumer(s *settings) []fault {
	cause, _ := s.policyFirst(keyLostTimeout)
	if _, own := s.argument(keyLostTimeout); own || s.kind != topology.Quorum || cause.number() <= time.Minute.Milliseconds() {
		return nil
	}
	return each([]setting{cause}, Warning, "after a worker's node is lost its messages, or with keys the whole queue, wait that many ms")
}

func delayedRetry(s *settings) []fault {
	cause, _ := s.policyFirst(keyRetryType)
	if cause.policy == nil || cause.value == "disabled" || s.kind != topology.Quorum {
		return nil
	}
	if s.role == roleDead {
		return each([]setting{cause}, Warning, "letters that were browsed are hidden for a while, from counts and replays too")
	}
	return each([]setting{cause}, Warning, "a message that a worker hands back waits while later ones pass it, which breaks key order")
}

func federation(s *settings) []fault {
	return each(slices.Concat(s.byPolicy(keyUpstream), s.byPolicy(keyUpstreamSet)), Warning,
		"the queue is linked to one on another broker, and messages may move between them")
}

func mirrors(s *settings) []fault {
	mode, mirrored := s.policyFirst(keyMirrors)
	sync, _ := s.policyFirst(keyMirrorSync)
	onFailure, _ := s.policyFirst("ha-promote-on-failure")
	onShutdown, _ := s.policyFirst("ha-promote-on-shutdown")
	if !mirrored || s.version.atLeast(4) || sync.value == "automatic" || onFailure.value == "when-synced" && onShutdown.value != "always" {
		return nil
	}
	effect := "a mirror that has not been synchronised by hand can take over, without the older messages"
	return []fault{{Danger, mode, effect, &edit{mode.policy != nil && mode.policy.operator, keyMirrorSync, "automatic"}}}
}

func unknownKeys(s *settings) (faults []fault) {
	for _, p := range []*policy{s.operator, s.ordinary} {
		if p == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if !slices.Contains(knownKeys, key) {
				faults = append(faults, fault{Warning, setting{key, p.Definition[key], p}, "look up what that does, since ackq does not know the key", nil})
			}
		}
	}
	return faults
}

func alternate(s *settings) []fault {
	if s.args[keyAlternate] != nil { // an exchange's argument has no x-
		return nil
	}
	return each(s.byPolicy(keyAlternate), Warning, "while a queue behind this exchange is missing its messages go there, and the sender does not notice")
}

// describe says what is set, and what comes of it.
func (f *fault) describe() string {
	cause := f.cause.String()
	if f.cause.value == nil {
		cause = fmt.Sprintf("it has the broker's default %s", f.cause.key)
	}
	text := cause + ", so " + f.effect
	if f.edit == nil && f.cause.policy == nil && f.level == Danger {
		text += "; no policy can undo that, so delete the queue once it is empty and let ackq declare it"
	}
	return text
}
