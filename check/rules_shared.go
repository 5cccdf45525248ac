package check

import (
	"fmt"
	"slices"
)

// These are the rules for the delay queues that a vhost shares.

const earlyForOthers = "an ackq worker sends it to wait again, but any other consumer gets it early"

func sharedTTL(s *settings) []violation {
	return violationsFor(s.below(keyTTL, s.tier), Warning, "a delayed message moves on after that many ms; "+earlyForOthers)
}

func sharedLength(s *settings) []violation {
	if s.dropsHead() {
		return violationsFor(s.lengthLimits(), Warning, "when the queue is full its oldest delayed message moves on; "+earlyForOthers)
	}
	return violationsFor(s.lengthLimits(), Warning, "when the queue is full it refuses delayed messages, which holds up the retries and scheduled messages of every queue")
}

// sharedKey checks a key that replaces a delayed message's own. Most exits set the right key again,
// but the one that the further keys of an exchange share has none to set.
func sharedKey(s *settings) []violation {
	cause, _ := s.argumentFirst(keyDeadKey)
	switch {
	case cause.policy == nil:
		return nil
	case s.keylessExit:
		return violationsFor([]setting{cause}, Danger, "a scheduled message that leaves by a .rest exit reaches its exchange with that key, and goes to the wrong queue or to none")
	}
	return violationsFor([]setting{cause}, Warning,
		"a message that is scheduled for an exchange with more than 32 keys can lose its own key")
}

func countLimits(s *settings) []violation {
	return violationsFor(slices.Concat(s.limits(keyExpires), s.below(keyTTL, s.tier), s.lengthLimits()), Warning,
		"status and DeleteQueue can count too few delayed messages; the messages themselves are not affected")
}

// effectOnShared returns what f also does to the levels, if it is about their dead-letter queue.
func (f *queueViolation) effectOnShared() string {
	if isLength := f.cause.key == keyMaxLength || f.cause.key == keyMaxBytes; isLength && !f.dropsHead() && f.isShared() && f.role == roleDead {
		return fmt.Sprintf("; while %q is full it can hold up the retries and scheduled messages of every queue", f.name)
	}
	return ""
}
