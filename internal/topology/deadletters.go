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

// DeadLetters returns the Target in q's arguments, if there is one.
func (q *Queue) DeadLetters() (t Target, ok bool) {
	t.Exchange, ok = q.Args[ArgDeadExchange].(string)
	t.Key, t.HasKey = q.Args[ArgDeadKey].(string)
	return t, ok
}

// FindDeadLetters returns the Target of q, completed from the queue that exists:
// an exchange is of no use without the key that the queue has for it. A user who
// does not declare has no Q.dlx unless someone made it, and then gets the queue's
// own exchange too. It declares nothing, but needs configure permission on q.
func FindDeadLetters(s *link.Session, q *Queue, declares bool) (Target, error) {
	want, _ := q.DeadLetters()
	// A user who declares has had the same long replies already, and kept the connection.
	mayAsk := declares && s.CanQuote(q.Name) || s.CanQuoteAtLength(q.Name+want.Exchange)
	if want.HasKey || q.Stream() || q.Exclusive || !mayAsk {
		return want, nil
	}
	found, err := Look(s, q)
	if err != nil {
		return Target{}, err
	}
	have, ok := found.DeadLetters()
	if ok && (have.Exchange == want.Exchange || q.Parks && !declares && found.Verified && ExchangeMissing(s, want.Exchange)) {
		return have, nil
	}
	return want, nil
}

// Look finds out the arguments of an existing queue. It cannot create one: the
// broker checks the invalid argument only when the queue is missing.
func Look(s *link.Session, q *Queue) (Found, error) {
	probe := *q
	probe.Args, probe.Required = maps.Clone(q.Args), nil
	probe.Args[ArgSegmentBytes] = int64(-1) // only a stream compares it
	found, _, err := declareQueue(s, &probe)
	return found, err
}
