package check

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// A violation is a problem that a rule finds.
type violation struct {
	level  Level
	cause  setting
	effect string
	edit   *edit // nil if no policy can fix it
}

// An edit changes one key of the ordinary or the operator policy of a queue.
type edit struct {
	operator bool
	key      string
	value    any // nil removes the key
}

// removeSetting removes a setting, if it is a policy's.
func removeSetting(s setting) *edit {
	if s.policy == nil {
		return nil
	}
	return &edit{s.policy.operator, s.key, nil}
}

// replaceSetting gives a key another value in the policy that sets it, or else in the ordinary one.
func replaceSetting(s setting, value any) *edit {
	return &edit{s.policy != nil && s.policy.operator, s.key, value}
}

type rule func(*settings) []violation

var rules = map[role][]rule{
	roleWork:     {expiry, workTTL, workLength, overflow, workDeliveryLimit, consumerTimeout, disconnectedTimeout, delayedRetry, deadKey, mirrors, unknownKeys},
	roleDead:     {expiry, deadTTL, deadLength, overflow, deadDeliveryLimit, consumerTimeout, delayedRetry, federation, mirrors, unknownKeys},
	roleDelay:    {expiry, delayTTL, delayLength, overflow, atMostOnce, federation, unknownKeys},
	roleLevel:    {expiry, sharedTTL, sharedLength, overflow, atMostOnce, sharedKey, federation, unknownKeys},
	roleExit:     {expiry, sharedLength, overflow, atMostOnce, sharedKey, federation, unknownKeys},
	roleCount:    {countLimits},
	roleSuspects: {expiry, suspectLimits, overflow, atMostOnce, consumerTimeout, disconnectedTimeout, delayedRetry, federation, unknownKeys},
	roleChanges:  {changesLimits},
	roleNotes:    {notesLimits},
	roleStream:   {retention, unknownKeys}, // after a consumer timeout a reader subscribes again, and repeats nothing
	roleExchange: {alternateExchange},
}

// violationsFor returns one violation for each setting. The fix is to remove the setting.
func violationsFor(causes []setting, level Level, effect string) (violations []violation) {
	for _, cause := range causes {
		violations = append(violations, violation{level, cause, effect, removeSetting(cause)})
	}
	return violations
}

// below returns the values that policies set for key and that are shorter than limit.
func (s *settings) below(key string, limit time.Duration) []setting {
	return slices.DeleteFunc(s.limits(key), func(one setting) bool { return one.policy == nil || one.number() >= limit.Milliseconds() })
}

func (s *settings) lengthLimits() []setting {
	return slices.Concat(s.limits(keyMaxLength), s.limits(keyMaxBytes))
}

func expiry(s *settings) []violation {
	if s.role == roleWork || s.role == roleSuspects {
		return violationsFor(s.limits(keyExpires), Danger, "the queue is deleted with its messages when the workers are away for that many ms")
	}
	return violationsFor(s.limits(keyExpires), Danger, "the queue has no consumer, and is deleted with its messages after that many ms")
}

// overflow checks a policy that makes a queue drop its oldest message.
func overflow(s *settings) []violation {
	switch cause := s.overflow(); {
	case cause.policy == nil:
	case s.declaredDropHead() && !s.dropsHead():
		return violationsFor([]setting{cause}, Warning, "the queue, which was declared to drop its oldest message when full, refuses publishers instead")
	case s.declaredDropHead() || !s.dropsHead():
	case s.wantsAtLeastOnce() && s.role != roleDead:
		effect := "what the queue passes on to another is not confirmed, and is lost if that one is full, missing or down"
		return []violation{{Danger, cause, effect, replaceSetting(cause, topology.RejectPublish)}}
	case s.hasLengthLimit():
		return []violation{{Danger, cause, "the queue drops its oldest message when it is full", replaceSetting(cause, topology.RejectPublish)}}
	}
	return nil
}

// stopDropping makes a full queue reject publishes. If the queue's argument overrides that, it
// removes the limit instead.
func (s *settings) stopDropping(limit setting) *edit {
	if cause := s.overflow(); !s.declaredDropHead() && (s.kind != topology.Classic || s.args[topology.ArgOverflow] == nil) {
		return replaceSetting(cause, topology.RejectPublish)
	}
	return removeSetting(limit)
}

// deliveryLimits returns what limits how often a message is delivered.
func (s *settings) deliveryLimits() []setting {
	if s.kind != topology.Quorum {
		return nil
	}
	if _, ok := s.policyFirst(keyDeliveryLimit); !ok && s.version.atLeast(4) {
		return []setting{{key: keyDeliveryLimit}}
	}
	return slices.DeleteFunc(s.limits(keyDeliveryLimit), func(one setting) bool {
		return one.number() >= topology.NoDeliveryLimit || one.number() < 0 && s.version.atLeast(4)
	})
}

// removeDeliveryLimit removes the limit. If the queue has no limit argument, it sets a very
// high limit instead, or the default of RabbitMQ 4 would apply.
func (s *settings) removeDeliveryLimit(cause setting) *edit {
	if s.args[topology.ArgDeliveryLimit] == nil {
		return replaceSetting(cause, topology.NoDeliveryLimit)
	}
	return removeSetting(cause)
}

func consumerTimeout(s *settings) []violation {
	const usual = 30 * time.Minute
	if s.version.atLeast(4, 3) && s.kind != topology.Quorum {
		return nil
	}
	limit := usual
	if own, ok := s.argument(keyConsumerTimeout); ok {
		limit = time.Duration(own.number()) * time.Millisecond
	}
	effect := "a message that a worker holds for more than that many ms is taken back and runs again"
	switch {
	case s.role == roleDead:
		effect = "browsing or replaying fails if it takes more than that many ms"
	case s.version.atLeast(4, 3): // the timeout that ackq subscribes with overrides a policy
		effect += ", unless the worker has AckTimeout or keys"
	default:
		effect += ", and AckTimeout cannot raise it"
	}
	return violationsFor(s.below(keyConsumerTimeout, limit), Warning, effect)
}

func disconnectedTimeout(s *settings) []violation {
	cause, _ := s.policyFirst(keyDisconnectedTimeout)
	if _, own := s.argument(keyDisconnectedTimeout); own || s.kind != topology.Quorum || cause.number() <= time.Minute.Milliseconds() {
		return nil
	}
	return violationsFor([]setting{cause}, Warning, "after a worker's node is lost its messages, or with keys the whole queue, wait that many ms")
}

func delayedRetry(s *settings) []violation {
	cause, _ := s.policyFirst(keyRetryType)
	if cause.policy == nil || cause.value == "disabled" || s.kind != topology.Quorum {
		return nil
	}
	if s.role == roleDead {
		return violationsFor([]setting{cause}, Warning, "letters that were browsed are hidden for a while, from counts and replays too")
	}
	return violationsFor([]setting{cause}, Warning, "a message that a worker hands back waits while later ones pass it, which breaks key order")
}

func federation(s *settings) []violation {
	return violationsFor(slices.Concat(s.byPolicy(keyUpstream), s.byPolicy(keyUpstreamSet)), Warning,
		"the queue is linked to one on another broker, and messages may move between them")
}

func mirrors(s *settings) []violation {
	mode, mirrored := s.policyFirst(keyMirrors)
	sync, _ := s.policyFirst(keyMirrorSync)
	onFailure, _ := s.policyFirst("ha-promote-on-failure")
	onShutdown, _ := s.policyFirst("ha-promote-on-shutdown")
	if !mirrored || s.version.atLeast(4) || sync.value == "automatic" || onFailure.value == "when-synced" && onShutdown.value != "always" {
		return nil
	}
	effect := "a mirror that has not been synchronised by hand can take over, without the older messages"
	return []violation{{Danger, mode, effect, &edit{mode.policy != nil && mode.policy.operator, keyMirrorSync, "automatic"}}}
}

func unknownKeys(s *settings) (violations []violation) {
	for _, p := range []*policy{s.operator, s.ordinary} {
		if p == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
			if !slices.Contains(knownKeys, key) {
				violations = append(violations, violation{Warning, setting{key, p.Definition[key], p}, "look up what that does, since ackq does not know the key", nil})
			}
		}
	}
	return violations
}

func alternateExchange(s *settings) []violation {
	if s.args[keyAlternate] != nil { // an exchange's argument has no x-
		return nil
	}
	return violationsFor(s.byPolicy(keyAlternate), Warning, "while a queue behind this exchange is missing its messages go there, and the sender does not notice")
}

// describe says what is set, and what its effect is.
func (f *violation) describe() string {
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
