package check

import (
	"fmt"
	"math"
)

// retention judges the policies that remove a stream's old messages. They win over its
// arguments. One that is meant for streams, and overrides nothing, is how retention is usually set.
func retention(s *settings) (faults []fault) {
	for _, key := range []string{keyMaxAge, keyMaxBytes} {
		own, hasOwn := s.argument(key)
		for _, cause := range s.byPolicy(key) {
			const effect = "old messages are removed whether or not they were read"
			switch forStreams := cause.policy.ApplyTo == "streams" || cause.policy.Definition[keyMaxAge] != nil; {
			case cause.number() >= unlimited, hasOwn && extent(cause) >= extent(own):
			case hasOwn:
				faults = append(faults, fault{Danger, cause, fmt.Sprintf("%s, and sooner than it was declared for: %v", effect, own), replace(cause, own.value)})
			case forStreams:
				faults = append(faults, fault{Warning, cause, effect + "; readers must keep up, and report a gap if they do not", nil})
			default:
				faults = append(faults, fault{Danger, cause, effect + "; if that is meant, set it in a policy that applies to streams only", without(cause)})
			}
		}
	}
	return faults
}

// extent returns a retention in bytes, or for an age such as "7D" in seconds.
func extent(s setting) float64 {
	if s.key != keyMaxAge {
		return float64(s.number())
	}
	const day = 24 * 60 * 60
	var count int64
	var unit string
	if _, err := fmt.Sscanf(fmt.Sprint(s.value), "%d%s", &count, &unit); err != nil {
		return math.NaN() // which is not at least anything
	}
	return float64(count) * map[string]float64{"s": 1, "m": 60, "h": 60 * 60, "D": day, "M": 30 * day, "Y": 365 * day}[unit]
}
