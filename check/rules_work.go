package check

import (
	"fmt"

	"github.com/ackq/ackq/internal/topology"
)

// fate says what becomes of a message that the broker takes out of a work queue.
func (s *settings) fate() (Level, string) {
	switch {
	case !s.routes:
		return Danger, "is dropped, since the queue dead-letters to nowhere"
	case !s.confirms():
		return Danger, "is dead-lettered with no confirm, and can be lost on the way"
	}
	return Warning, "is dead-lettered"
}

// shedding judges a setting by which the broker takes messages out of a work queue. The
// queue's own argument is somebody's choice, and worth a word only if they go nowhere.
func (s *settings) shedding(cause setting, message string, mend *edit) []fault {
	level, fate := s.fate()
	if own := cause.policy == nil && cause.value != nil; own && s.routes {
		return nil
	} else if own {
		level = Warning
	}
	return []fault{{level, cause, message + " " + fate, mend}}
}

func workTTL(s *settings) (faults []fault) {
	for _, cause := range s.bounds(keyTTL) {
		faults = append(faults, s.shedding(cause, "a message that waits for that many ms does not run, and", without(cause))...)
	}
	return faults
}

func workDeliveries(s *settings) (faults []fault) {
	for _, cause := range s.deliveryLimits() {
		const message = "a message that is delivered too often, if only prefetched by workers that restart,"
		faults = append(faults, s.shedding(cause, message, s.liftDeliveryLimit(cause))...)
	}
	return faults
}

func workLength(s *settings) (faults []fault) {
	for _, cause := range s.lengths() {
		switch own := cause.policy == nil; {
		case own && (!s.drops() || s.meantToDrop()):
		case s.drops():
			_, fate := s.fate()
			faults = append(faults, fault{Danger, cause, "when the queue is full its oldest message " + fate, s.stopDropping(cause)})
		default:
			faults = append(faults, fault{Warning, cause, "when the queue is full it refuses publishers, and retries come back minutes late", without(cause)})
		}
	}
	return faults
}

// deadKey judges a key that the broker uses for dead letters and the worker cannot see.
func deadKey(s *settings) []fault {
	cause, _ := s.argumentFirst(keyDeadKey)
	exchange, ok := s.argumentFirst(keyDeadExchange)
	if cause.policy == nil || !ok || exchange.value == topology.DeadExchange(s.name) {
		return nil
	}
	effect := fmt.Sprintf("the broker's dead letters take that key to %q and the worker's do not; set QueueOptions.DeadLetterKey to the same", fmt.Sprint(exchange.value))
	return []fault{{Warning, cause, effect, nil}}
}
