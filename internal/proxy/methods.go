package proxy

import "sync"

// AMQP 0-9-1 classes, for CutOn and Sent.
const (
	Connection = 10
	Channel    = 20
	Exchange   = 40
	Queue      = 50
	Basic      = 60
	Confirm    = 85
)

// AMQP 0-9-1 methods that clients send, each named after its class:
// p.CutOn(proxy.Basic, proxy.BasicConsume).
const (
	ConnectionStartOk      = 11
	ConnectionOpen         = 40
	ConnectionClose        = 50
	ConnectionUpdateSecret = 70
	ChannelOpen            = 10
	ChannelClose           = 40
	ExchangeDeclare        = 10
	QueueDeclare           = 10
	QueueBind              = 20
	QueuePurge             = 30
	QueueDelete            = 40
	BasicQos               = 10
	BasicConsume           = 20
	BasicCancel            = 30
	BasicPublish           = 40
	BasicGet               = 70
	BasicAck               = 80
	BasicReject            = 90
	BasicNack              = 120
	ConfirmSelect          = 10
)

type methodID struct{ class, method uint16 }

// methods counts what the clients of one proxy send, and holds the pending CutOn calls.
type methods struct {
	traffic traffic

	mu   sync.Mutex
	sent map[methodID]int
	cuts map[methodID][]chan struct{}

	cutAt     chan struct{} // nil unless CutAfter waits
	untilThen int
}

func (m *methods) cutAfter(n int) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cutAt, m.untilThen = make(chan struct{}), n
	return m.cutAt
}

func (m *methods) addCut(id methodID) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cuts == nil {
		m.cuts = map[methodID][]chan struct{}{}
	}
	fired := make(chan struct{})
	m.cuts[id] = append(m.cuts[id], fired)
	return fired
}

func (m *methods) count(id methodID) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sent[id]
}

// observe counts the methods in a link's next bytes. If CutOn or CutAfter waits for one of them, it
// stops there and returns the channel to close once the link is cut.
func (m *methods) observe(s *scanner, data []byte) chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sent == nil {
		m.sent = map[methodID]int{}
	}
	for {
		id, rest, ok := s.next(data)
		if !ok {
			return nil
		}
		m.sent[id]++
		if waiting := m.cuts[id]; len(waiting) > 0 {
			m.cuts[id] = waiting[1:]
			return waiting[0]
		}
		if m.untilThen--; m.cutAt != nil && m.untilThen < 0 {
			fired := m.cutAt
			m.cutAt = nil
			return fired
		}
		data = rest
	}
}
