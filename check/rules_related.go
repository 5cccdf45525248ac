package check

import (
	"slices"
	"time"

	"github.com/ackq/ackq/internal/topology"
)

// These are the rules for the dead-letter, delay, suspects, changes and handover queues of a work queue.

func deadTTL(s *settings) []violation {
	violations := violationsFor(s.limits(keyTTL), Danger, "dead letters are removed after that many ms")
	for i := range violations {
		if violations[i].cause.policy == nil && s.name != topology.DeadQueue(s.owner) { // as its owner declared it
			violations[i].level = Warning
		}
	}
	return violations
}

func deadLength(s *settings) (violations []violation) {
	if !s.dropsHead() {
		return violationsFor(s.lengthLimits(), Warning, "when the queue is full it refuses dead letters, and work waits until some are replayed or purged")
	}
	for _, cause := range s.lengthLimits() {
		violations = append(violations, violation{Danger, cause, "when the queue is full it drops its oldest dead letter", s.stopDropping(cause)})
	}
	return violations
}

func deadDeliveryLimit(s *settings) (violations []violation) {
	for _, cause := range s.deliveryLimits() {
		const effect = "a dead letter is destroyed once it has been looked at too often: in the management UI, " +
			"with an older ackq, or with any ackq unless the limit covers names that end in .probe-N.dlq too"
		violations = append(violations, violation{Danger, cause, effect, s.removeDeliveryLimit(cause)})
	}
	return violations
}

func delayTTL(s *settings) []violation {
	return violationsFor(s.below(keyTTL, s.tier), Warning, "a retry comes back after that many ms and is sent to wait again; an older ackq runs it early")
}

func delayLength(s *settings) []violation {
	if s.dropsHead() {
		return violationsFor(s.lengthLimits(), Warning, "when the queue is full its oldest retry comes back and is sent to wait again; an older ackq runs it early")
	}
	return violationsFor(s.lengthLimits(), Warning, "when the queue is full it refuses retries, and work waits")
}

// atMostOnce checks a delay queue or a suspects queue that another program declared. The
// overflow rule checks the policies.
func atMostOnce(s *settings) []violation {
	if s.atLeastOnce() || s.wantsAtLeastOnce() && s.overflow().policy != nil {
		return nil
	}
	const effect = "what the queue passes on is not confirmed, and is lost if its target is full, missing or down"
	if s.wantsAtLeastOnce() {
		return []violation{{Danger, s.overflow(), effect, replaceSetting(s.overflow(), topology.RejectPublish)}}
	}
	cause, _ := s.argumentFirst(keyDeadStrategy)
	if s.kind != topology.Quorum || s.args[topology.ArgDeadStrategy] != nil {
		return []violation{{Danger, cause, effect, nil}}
	}
	violations := []violation{{Danger, cause, effect, replaceSetting(cause, "at-least-once")}}
	if s.dropsHead() {
		violations = append(violations, violation{Danger, s.overflow(), effect, replaceSetting(s.overflow(), topology.RejectPublish)})
	}
	return violations
}

func suspectLimits(s *settings) []violation {
	violations := slices.Concat(
		violationsFor(s.limits(keyTTL), Warning, "a message that is watched for crashes goes back to its queue after that many ms, out of order"),
		violationsFor(s.lengthLimits(), Warning, "when the queue is full, messages that may crash the worker cannot be set apart"))
	for _, cause := range s.deliveryLimits() {
		violations = append(violations, violation{Warning, cause, "a message that crashes the worker may go back to its queue and run again", s.removeDeliveryLimit(cause)})
	}
	return violations
}

// notesLimits allows a minute for a partition to get its next owner.
func notesLimits(s *settings) []violation {
	return violationsFor(slices.Concat(s.below(keyTTL, time.Minute), s.below(keyExpires, time.Minute)), Warning,
		"a message that waits for a retry can start again at attempt 1 when its partition moves")
}

func changesLimits(s *settings) []violation {
	return violationsFor(slices.Concat(s.below(keyTTL, topology.ChangesExpiry), s.below(keyExpires, topology.ChangesExpiry), s.limits(keyMaxLength)), Warning,
		"workers can miss that dead letters were replayed or purged, and report them as lost")
}
