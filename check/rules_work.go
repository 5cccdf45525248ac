package check

import (
	"cmp"
	"fmt"

	"github.com/ackq/ackq/internal/topology"
)

// removalResult says what happens to a message that the broker takes out of a work queue.
func (s *settings) removalResult() (Level, string) {
	switch {
	case !s.routes:
		return Danger, "is dropped, since the queue dead-letters to nowhere"
	case !s.atLeastOnce():
		return Danger, "is dead-lettered with no confirm, and can be lost on the way"
	}
	return Warning, "is dead-lettered"
}

// removalViolations checks a setting that makes the broker remove messages from a work queue.
// The queue's own argument was chosen on purpose, so it is reported only if the messages are
// dropped.
func (s *settings) removalViolations(cause setting, message string, fix *edit) []violation {
	level, result := s.removalResult()
	if own := cause.policy == nil && cause.value != nil; own && s.routes {
		return nil
	} else if own {
		level = Warning
	}
	return []violation{{level, cause, message + " " + result, fix}}
}

func workTTL(s *settings) (violations []violation) {
	for _, cause := range s.limits(keyTTL) {
		violations = append(violations, s.removalViolations(cause, "a message that waits for that many ms does not run, and", removeSetting(cause))...)
	}
	return violations
}

func workDeliveryLimit(s *settings) (violations []violation) {
	for _, cause := range s.deliveryLimits() {
		const message = "a message that is delivered too often, if only prefetched by workers that restart,"
		violations = append(violations, s.removalViolations(cause, message, s.removeDeliveryLimit(cause))...)
	}
	return violations
}

func workLength(s *settings) (violations []violation) {
	for _, cause := range s.lengthLimits() {
		switch own := cause.policy == nil; {
		case own && (!s.dropsHead() || s.declaredDropHead()):
		case s.dropsHead():
			_, result := s.removalResult()
			violations = append(violations, violation{Danger, cause, "when the queue is full its oldest message " + result, s.stopDropping(cause)})
		default:
			violations = append(violations, violation{Warning, cause, "when the queue is full it refuses publishers, and retries come back minutes late", removeSetting(cause)})
		}
	}
	return violations
}

// deadKey checks a key that the broker uses for dead letters and the worker cannot see.
func deadKey(s *settings) []violation {
	cause, _ := s.argumentFirst(keyDeadKey)
	exchange, ok := s.argumentFirst(keyDeadExchange)
	if cause.policy == nil || !ok || exchange.value == topology.DeadExchange(cmp.Or(s.parent, s.name)) {
		return nil
	}
	effect := fmt.Sprintf("the broker's dead letters take that key to %q and the worker's do not; set QueueOptions.DeadLetterKey to the same", fmt.Sprint(exchange.value))
	return []violation{{Warning, cause, effect, nil}}
}
