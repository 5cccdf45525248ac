package check

import (
	"fmt"
	"math"
)

// retention checks the policies that remove a stream's old messages. They override its
// arguments. A policy that is meant for streams and overrides nothing is the usual way to set
// retention.
func retention(s *settings) (violations []violation) {
	for _, key := range []string{keyMaxAge, keyMaxBytes} {
		own, hasOwn := s.argument(key)
		for _, cause := range s.byPolicy(key) {
			const effect = "old messages are removed whether or not they were read"
			switch forStreams := cause.policy.ApplyTo == "streams" || cause.policy.Definition[keyMaxAge] != nil; {
			case cause.number() >= unlimited, hasOwn && retentionValue(cause) >= retentionValue(own):
			case hasOwn:
				violations = append(violations, violation{Danger, cause, fmt.Sprintf("%s, and sooner than it was declared for: %v", effect, own), replaceSetting(cause, own.value)})
			case forStreams:
				violations = append(violations, violation{Warning, cause, effect + "; readers must keep up, and report a gap if they do not", nil})
			default:
				violations = append(violations, violation{Danger, cause, effect + "; if that is meant, set it in a policy that applies to streams only", removeSetting(cause)})
			}
		}
	}
	return violations
}

// retentionValue returns a retention in bytes, or for an age such as "7D" in seconds.
func retentionValue(s setting) float64 {
	if s.key != keyMaxAge {
		return float64(s.number())
	}
	const day = 24 * 60 * 60
	var count int64
	var unit string
	if _, err := fmt.Sscanf(fmt.Sprint(s.value), "%d%s", &count, &unit); err != nil {
		return math.NaN() // every comparison with NaN is false
	}
	return float64(count) * map[string]float64{"s": 1, "m": 60, "h": 60 * 60, "D": day, "M": 30 * day, "Y": 365 * day}[unit]
}
