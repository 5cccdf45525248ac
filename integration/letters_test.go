package integration_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/ops/letters"
)

// A lettersScene is a dlxScene whose operators each have a connection, as processes do.
type lettersScene struct {
	*dlxScene
	originals string
}

func lettersSetup(t *testing.T, kind string) *lettersScene {
	t.Helper()
	s := &lettersScene{dlxScene: dlxSetup(t, kind)}
	s.originals = letters.OriginalsQueue(s.queue)
	t.Cleanup(func() { mq.Delete(t, s.originals) })
	return s
}

func (s *lettersScene) operatorAt(url string) (*letters.Queue, *broker.Conn) {
	s.t.Helper()
	conn, err := broker.Dialer{Logger: rig.NewLogs(s.t).Logger()}.Dial(s.ctx, url)
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	q, err := letters.Open(s.ctx, conn, letters.Config{Queue: s.queue})
	s.must(err)
	return q, conn
}

func (s *lettersScene) operator() *letters.Queue {
	q, _ := s.operatorAt(mq.URL(s.t))
	return q
}

func (s *lettersScene) look(q *letters.Queue) (ids []string, err error) {
	_, err = q.Each(s.ctx, letters.Look{}, func(l letters.Letter) error { ids = append(ids, l.ID); return nil })
	return ids, err
}

func (s *lettersScene) wantChanged(op func(context.Context, letters.Change) (int, error), set *letters.Set, want int) {
	s.t.Helper()
	if n, err := op(s.ctx, letters.Change{Selection: letters.Selection{Set: set}}); n != want || err != nil {
		s.t.Fatalf("got %d, %v; want %d, nil", n, err, want)
	}
}

func withIDs(ids ...string) letters.Selection {
	return letters.Selection{Filter: letters.Filter{IDs: ids}}
}

func TestLettersOperatorsEachSeeAllInOrder(t *testing.T) {
	t.Parallel()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		s := lettersSetup(t, kind)
		ids := s.park(300)
		var operators sync.WaitGroup
		for _, q := range []*letters.Queue{s.operator(), s.operator(), s.operator(), s.operator(), s.operator()} {
			operators.Go(func() {
				if got, err := s.look(q); !slices.Equal(got, ids) || err != nil {
					t.Errorf("one saw %d letters, or another order: %v", len(got), err)
				}
			})
		}
		operators.Wait()

		stop := make(chan struct{})
		if n, err := s.operator().Each(s.ctx, letters.Look{Stop: stop}, func(letters.Letter) error { close(stop); return nil }); n != 1 || !errors.Is(err, letters.ErrStopped) {
			t.Fatalf("a look that was stopped returned %d, %v", n, err)
		}
		s.wantMessages(s.dlq, ids)
	})
}

func TestLettersAnActionTakesOnlyWhatWasShown(t *testing.T) {
	s := lettersSetup(t, "quorum")
	twin, noID := dlxLetter(s.queue, "twin", nil), dlxLetter(s.queue, "", []byte("a"))
	mq.Publish(t, "", s.dlq, twin, noID, dlxLetter(s.queue, "", []byte("b")), twin,
		dlxLetter(s.queue, "same", []byte("a")), dlxLetter(s.queue, "same", []byte("b")), dlxLetter(s.queue, "gone", nil))
	first, second := s.operator(), s.operator()
	var shown letters.Snapshot
	defer shown.Close()
	s.must(shown.Fill(s.ctx, first, nil, nil))
	chosen, _, err := shown.Take(letters.Query{Numbers: []int{0, 1, 5, 6}})
	s.must(err)

	gone, err := second.Pick(s.ctx, letters.Look{Selection: withIDs("gone")})
	s.must(err)
	s.wantChanged(second.Delete, gone, 1)
	mq.Publish(t, "", s.dlq, noID, twin, dlxLetter(s.queue, "gone", []byte("again")))
	s.wantChanged(first.Replay, chosen, 3)

	for queue, want := range map[string][]string{s.queue: {"/a", "twin/", "same/b"}, s.dlq: {"twin/", "/b", "same/a", "/a", "twin/", "gone/again"}} {
		s.wantReady(queue, len(want))
		var got []string
		for _, d := range mq.Take(t, queue, len(want)) {
			got = append(got, d.MessageId+"/"+string(d.Body))
		}
		s.wantIDs(got, want)
	}
}

// The broker's own record of a failure is in headers that a renewal has to carry over.
func TestLettersKeepTheirRefsNearADeliveryLimit(t *testing.T) {
	s := lettersSetup(t, "classic")
	mq.Delete(t, s.queue)
	mq.Delete(t, s.dlq)
	mq.Declare(t, s.dlq, "quorum", amqp.Table{"x-delivery-limit": int64(3)})
	mq.Declare(t, s.queue, "classic", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.dlq})
	mq.Publish(t, "", s.queue, amqp.Publishing{MessageId: "expired", Expiration: "1", Headers: amqp.Table{"n": int8(1)}})
	s.awaitReady(s.dlq, 1)
	mq.Publish(t, "", s.dlq, amqp.Publishing{MessageId: "unknown", Expiration: "600000"}, dlxLetter(s.queue, "failed", nil))
	q := s.operator()
	set, err := q.Pick(s.ctx, letters.Look{})
	s.must(err)
	for range 4 {
		_, err = s.look(q)
		s.must(err)
	}
	s.wantChanged(q.Delete, set, 3)
}

func TestLettersASlowReplayLetsAnotherOperatorIn(t *testing.T) {
	s := lettersSetup(t, "quorum")
	ids := s.park(100)
	slow, other, stop, done := s.operator(), s.operator(), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := slow.Replay(s.ctx, letters.Change{Rate: 0.001, Stop: stop})
		done <- err
	}()
	s.awaitReady(s.queue, 1)
	got, err := s.look(other)
	s.must(err)
	s.wantIDs(got, ids[1:])
	if close(stop); !errors.Is(rig.Receive(t, "the replay to stop", done), letters.ErrStopped) {
		t.Error("it did not say that it was stopped")
	}
	s.wantMessages(s.dlq, ids[1:])
}

func TestLettersAnEditChangesOnlyWhatItNames(t *testing.T) {
	s := lettersSetup(t, "quorum")
	headers := amqp.Table{"small": int8(-1), "raw": []byte{0xfe}, "price": amqp.Decimal{Scale: 2, Value: 199}, "deep": amqp.Table{"list": []any{float32(1.5), nil}}}
	sent := amqp.Delivery{MessageId: "a", Type: "charge", CorrelationId: "c", Priority: 3, Timestamp: dlxFailedAt, Body: []byte("old"), Headers: headers}
	mq.Publish(t, "", s.dlq, dlxCopy(s.queue, sent))
	s.must(s.operator().Edit(s.ctx, letters.Change{}, &letters.Edit{Body: []byte("new"), SetHeaders: map[string]string{"small": "2"}}))
	s.wantReady(s.dlq, 0)
	for queue, want := range map[string]struct {
		body  string
		small int8
	}{s.queue: {"new", 2}, s.originals: {"old", -1}} {
		d := mq.Take(t, queue, 1)[0]
		if d.MessageId != "a" || d.Type != "charge" || d.CorrelationId != "c" || d.Priority != 3 || d.Timestamp.Unix() != dlxFailedAt.Unix() || string(d.Body) != want.body {
			t.Errorf("%s has %+v", queue, d)
		}
		headers["small"] = want.small
		for name, value := range headers {
			if !reflect.DeepEqual(d.Headers[name], value) {
				t.Errorf("in %s, header %s is %#v", queue, name, d.Headers[name])
			}
		}
	}
}
