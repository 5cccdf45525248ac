package integration_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
)

// wantFirstAttempt takes a replayed message and checks its history.
func (s *dlxScene) wantFirstAttempt(exchange, key string) amqp.Delivery {
	s.t.Helper()
	d := mq.Take(s.t, s.queue, 1)[0]
	want := header.History{Queue: s.queue, Exchange: exchange, RoutingKey: key}
	if got := header.Read(&d, s.queue); got != want || d.Exchange != "" || d.Headers["x-death"] != nil {
		s.t.Errorf("replayed through %q with %+v and headers %v, want %+v", d.Exchange, got, d.Headers, want)
	}
	return d
}

func TestDLXParkedLetter(t *testing.T) {
	s := dlxSetup(t, "quorum")
	mq.Publish(t, "", s.dlq, dlxCopy(s.queue, amqp.Delivery{
		MessageId: "id", Body: []byte{0, 255}, ContentType: "application/x-order", DeliveryMode: amqp.Persistent,
		UserId: "alice", Expiration: "1", Headers: amqp.Table{"nested": amqp.Table{"n": int64(1) << 40}},
	}))
	want := &dlx.Letter{
		Message: envelope.Message{
			ID: "id", Body: []byte{0, 255}, ContentType: "application/x-order", TTL: time.Millisecond,
			Headers: map[string]any{"nested": map[string]any{"n": int64(1) << 40}},
		},
		Queue: s.queue, Exchange: "shop", RoutingKey: "order.paid", OriginalUserID: "alice",
		Reason: dlx.Failed, Attempts: 5, Error: "card declined", FailedAt: dlxFailedAt,
	}
	if got := s.browse(dlx.Filter{})[0]; !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
	s.wantN(s.dead.Replay, dlx.Filter{Match: func(l *dlx.Letter) bool {
		l.Queue, l.RoutingKey = "elsewhere", "changed"
		clear(l.Headers)
		return true
	}}, 1)
	d := s.wantFirstAttempt("shop", "order.paid")
	var e envelope.Envelope
	header.FillEnvelope(&e, &d, s.queue)
	if !reflect.DeepEqual(e.Message, want.Message) || e.OriginalUserID != "alice" {
		t.Errorf("replayed as %+v", e)
	}
}

func TestDLXLettersOfOtherProducers(t *testing.T) {
	s := dlxSetup(t, "quorum")
	long := strings.Repeat("q", 300)
	odd := []amqp.Publishing{
		{},
		{Headers: amqp.Table{"ackq-queue": int32(7), "ackq-attempt": "x", "ackq-failed-at": true, "x-death": "no"}},
		{Headers: amqp.Table{"ackq-queue": long, "x-death": []any{amqp.Table{"queue": long}}}},
		{Headers: amqp.Table{"x-death": []any{nil}, "decimal": amqp.Decimal{Scale: 1, Value: 5}, "bytes": []byte{1}}},
	}
	mq.Publish(t, "", s.dlq, odd...)
	s.wantN(s.dead.Replay, dlx.Filter{Match: func(l *dlx.Letter) bool {
		return l.Queue == s.queue && l.Reason == dlx.Unknown && l.Attempts == 0 && l.FailedAt.IsZero()
	}}, len(odd))
	s.wantReady(s.dlq, 0)
	s.wantMessages(s.queue, make([]string, len(odd)))
}

func TestDLXBrokerLetters(t *testing.T) {
	for reason, c := range map[dlx.Reason]struct {
		kind    string
		args    amqp.Table
		rejects []bool // whether each one requeues
	}{
		dlx.Rejected:      {"quorum", amqp.Table{}, []bool{false}},
		dlx.DeliveryLimit: {"quorum", amqp.Table{"x-delivery-limit": int64(1)}, []bool{true, true}},
		dlx.Expired:       {"classic", amqp.Table{"x-message-ttl": int64(1)}, nil},
		dlx.MaxLength:     {"classic", amqp.Table{"x-max-length": int64(0)}, nil},
	} {
		t.Run(string(reason), func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			exchange, bystander, ch := mq.Exchange(t), mq.Queue(t), mq.Channel(t)
			c.args["x-dead-letter-exchange"], c.args["x-dead-letter-routing-key"] = "", s.dlq
			mq.Delete(t, s.queue)
			mq.Declare(t, s.queue, c.kind, c.args)
			mq.Declare(t, bystander, "classic", nil)
			s.must(ch.ExchangeDeclare(exchange, "fanout", true, false, false, false, nil))
			s.must(ch.QueueBind(s.queue, "", exchange, false, nil))
			s.must(ch.QueueBind(bystander, "", exchange, false, nil))
			mq.Publish(t, exchange, "order.new", amqp.Publishing{MessageId: "id"})
			for _, requeue := range c.rejects {
				s.reject(ch, requeue)
			}
			s.awaitReady(s.dlq, 1)

			l := s.browse(dlx.Filter{})[0]
			if l.Reason != reason || l.Queue != s.queue || l.Exchange != exchange || l.RoutingKey != "order.new" ||
				l.Attempts != 0 || l.Error != "" || l.Headers != nil || time.Since(l.FailedAt).Abs() > time.Hour {
				t.Fatalf("got %+v", l)
			}
			mq.Delete(t, s.queue)
			mq.Declare(t, s.queue, "classic", nil)
			s.wantN(s.dead.Replay, dlx.Filter{}, 1)
			s.wantFirstAttempt(exchange, "order.new")
			s.wantReady(bystander, 1)
		})
	}
}

// Such a letter has ackq's headers, and two entries in x-death.
func TestDLXRejectedAfterRetry(t *testing.T) {
	s := dlxSetup(t, "quorum")
	delay := s.queue + ".retry.125ms"
	mq.Delete(t, s.queue)
	mq.Declare(t, s.queue, "quorum", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.dlq})
	mq.Declare(t, delay, "quorum", amqp.Table{
		"x-message-ttl": int64(1), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.queue,
	})
	mq.Publish(t, "", delay, dlxLetter(s.queue, "id", nil))
	s.reject(mq.Channel(t), false)
	s.awaitReady(s.dlq, 1)
	s.wantN(s.dead.Replay, dlx.Filter{Match: func(l *dlx.Letter) bool {
		return l.Reason == dlx.Rejected && l.Attempts == 5 && l.Error == "card declined" && l.FailedAt.After(dlxFailedAt)
	}}, 1)
	s.wantFirstAttempt("shop", "order.paid")
}

func (s *dlxScene) reject(ch *amqp.Channel, requeue bool) {
	s.t.Helper()
	rig.Eventually(s.t, "there is a message to reject", func() bool {
		d, ok, err := ch.Get(s.queue, false)
		s.must(err)
		if ok {
			s.must(d.Reject(requeue))
		}
		return ok
	})
}
