package combination_test

import (
	"context"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

// scheduleProducer leaves the messages that have no wait to another producer.
func (w *world) scheduleProducer(conn *broker.Conn, other func(*message) error) func(*message) error {
	ctx := context.Background()
	_, exchange, _ := w.routeOf(w.messages[0])
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: exchange, Partitions: w.cfg.Partitions})
	w.must(err)
	return func(m *message) error {
		if m.suspect || m.wait == 0 {
			return other(m)
		}
		_, _, key := w.routeOf(m)
		due := time.Now().Add(m.wait)
		m.due.Store(due.UnixNano())
		if pub.PublishAt(ctx, key, envelope.Message{ID: m.id, CorrelationID: m.key}, due) != nil { // a policy has made a delay queue full
			m.due.Store(0)
			return other(m)
		}
		return nil
	}
}

// checkNotEarly is rule 6. In Auto mode nothing holds back a message that a policy has sent early.
func (w *world) checkNotEarly(m *message) {
	early := time.Until(time.Unix(0, m.due.Load()))
	if early > 0 && (isManual(w.plan) || !w.drawn["policy-retry-ttl"] && !w.drawn["policy-retry-drop-head"]) {
		w.history.failf("rule 6: %s runs %v before it is due", m.id, early)
	}
}
