package check

import (
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// These are the rules for the queues beside a work queue.

func deadTTL(s *settings) []fault {
	faults := each(s.bounds(keyTTL), Danger, "dead letters are removed after that many ms")
	for i := range faults {
		if faults[i].cause.policy == nil && s.name != topology.DeadQueue(s.owner) { // as its owner declared it
			faults[i].level = Warning
		}
	}
	return faults
}

func deadLength(s *settings) (faults []fault) {
	if !s.drops() {
		return each(s.lengths(), Warning, "when the queue is full it refuses dead letters, and work waits until some are replayed or purged")
	}
	for _, cause := range s.lengths() {
		faults = append(faults, fault{Danger, cause, "when the queue is full it drops its oldest dead letter", s.stopDropping(cause)})
	}
	return faults
}

func deadDeliveries(s *settings) (faults []fault) {
	for _, cause := range s.deliveryLimits() {
		const effect = "a dead letter is destroyed once it has been looked at too often: in the management UI, " +
			"with an older ackq, or with any ackq unless the limit covers names that end in .probe-N.dlq too"
		faults = append(faults, fault{Danger, cause, effect, s.liftDeliveryLimit(cause)})
	}
	return faults
}

func delayTTL(s *settings) []fault {
	return each(s.below(keyTTL, s.tier), Warning, "a retry comes back after that many ms and is sent to wait again; an older ackq runs it early")
}

func delayLength(s *settings) []fault {
	if s.drops() {
		return each(s.lengths(), Warning, "when the queue is full its oldest retry comes back and is sent to wait again; an older ackq runs it early")
	}
	return each(s.lengths(), Warning, "when the queue is full it refuses retries, and work waits")
}

// unconfirmed judges a delay queue or Q.suspects that another program declared. Rule overflow has the policies.
func unconfirmed(s *settings) []fault {
	if s.confirms() || s.wantsConfirms() && s.overflow().policy != nil {
		return nil
	}
	const effect = "what the queue passes back is not confirmed, and is lost if the work queue is full, missing or down"
	if s.wantsConfirms() {
		return []fault{{Danger, s.overflow(), effect, replace(s.overflow(), topology.RejectPublish)}}
	}
	cause, _ := s.argumentFirst(keyDeadStrategy)
	if s.kind != topology.Quorum || s.args[topology.ArgDeadStrategy] != nil {
		return []fault{{Danger, cause, effect, nil}}
	}
	faults := []fault{{Danger, cause, effect, replace(cause, "at-least-once")}}
	if s.drops() {
		faults = append(faults, fault{Danger, s.overflow(), effect, replace(s.overflow(), topology.RejectPublish)})
	}
	return faults
}

func suspectLimits(s *settings) []fault {
	faults := slices.Concat(
		each(s.bounds(keyTTL), Warning, "a message that is watched for crashes goes back to its queue after that many ms, out of order"),
		each(s.lengths(), Warning, "when the queue is full, messages that may crash the worker cannot be set apart"))
	for _, cause := range s.deliveryLimits() {
		faults = append(faults, fault{Warning, cause, "a message that crashes the worker may go back to its queue and run again", s.liftDeliveryLimit(cause)})
	}
	return faults
}

func changesLimits(s *settings) []fault {
	return each(slices.Concat(s.below(keyTTL, topology.ChangesLife), s.below(keyExpires, topology.ChangesLife), s.bounds(keyMaxLength)), Warning,
		"workers can miss that dead letters were replayed or purged, and report them as lost")
}
