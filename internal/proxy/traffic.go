package proxy

import "sync/atomic"

const basicDeliver = 60

// Traffic is what a proxy has read, on all its links.
type Traffic struct {
	BytesToBroker, BytesToClient int64
	Deliveries                   int64 // it means nothing if a link is not plain AMQP
}

// Traffic returns the totals so far.
func (p *Proxy) Traffic() Traffic {
	t := &p.methods.traffic
	return Traffic{t.toBroker.Load(), t.toClient.Load(), t.deliveries.Load()}
}

type traffic struct{ toBroker, toClient, deliveries atomic.Int64 }

// add counts the result of one read. It uses s only for what goes to the client.
func (t *traffic) add(dir Direction, s *scanner, data []byte) {
	if dir == ToBroker {
		t.toBroker.Add(int64(len(data)))
		return
	}
	t.toClient.Add(int64(len(data)))
	for id, rest, ok := s.next(data); ok; id, rest, ok = s.next(rest) {
		if id == (methodID{Basic, basicDeliver}) {
			t.deliveries.Add(1)
		}
	}
}
