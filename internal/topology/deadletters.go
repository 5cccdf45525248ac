package topology

import (
	"maps"

	"github.com/ackq/ackq/internal/link"
)

// A Target is where dead letters are published.
type Target struct {
	Exchange, Key string
	HasKey        bool // without one, a message keeps its own
}

// DeadLetterTarget returns the Target in q's arguments, if there is one.
func (q *Queue) DeadLetterTarget() (t Target, ok bool) {
	t.Exchange, ok = q.Args[ArgDeadExchange].(string)
	t.Key, t.HasKey = q.Args[ArgDeadKey].(string)
	return t, ok
}

// FindDeadLetterTarget returns the Target of q, with the routing key of the existing queue,
// since the exchange is useless without that key. If declares is false, Q.dlx may be
// missing, and then the existing queue's exchange is returned too. FindDeadLetters
// declares nothing, but needs configure permission on q.
func FindDeadLetterTarget(s *link.Session, q *Queue, declares bool) (Target, error) {
	want, _ := q.DeadLetterTarget()
	// A caller that declares has already had the same long replies, and the connection survived.
	canProbe := declares && s.SafeInShortError(q.Name) || s.SafeInLongError(q.Name+want.Exchange)
	if want.HasKey || q.Stream() || q.Exclusive || !canProbe {
		return want, nil
	}
	found, err := FindArguments(s, q)
	if err != nil {
		return Target{}, err
	}
	have, ok := found.DeadLetterTarget()
	if ok && (have.Exchange == want.Exchange || q.HasDeadLetterQueue && !declares && found.Verified && ExchangeMissing(s, want.Exchange)) {
		return have, nil
	}
	return want, nil
}

// FindArguments returns the arguments of an existing queue. It cannot create one: the broker
// checks the invalid argument only when the queue is missing.
func FindArguments(s *link.Session, q *Queue) (Found, error) {
	probe := *q
	probe.Args, probe.Required = maps.Clone(q.Args), nil
	probe.Args[ArgSegmentBytes] = int64(-1) // only a stream compares it
	found, _, err := declareQueue(s, &probe)
	return found, err
}
