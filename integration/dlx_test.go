package integration_test

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

func TestDLXNew(t *testing.T) {
	s := dlxSetup(t, "classic")
	for want, cfg := range map[string]dlx.Config{
		"Config.Queue is empty":               {DeadLetterQueue: s.dlq},
		"Config.Queue is 256 bytes":           {Queue: strings.Repeat("q", 256), DeadLetterQueue: s.dlq},
		"Config.DeadLetterQueue is 256 bytes": {Queue: strings.Repeat("q", 252)},
		"DeadLetterQueue equals":              {Queue: s.queue, DeadLetterQueue: s.queue},
	} {
		if _, err := dlx.New(s.ctx, s.conn, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := dlx.New(s.ctx, nil, dlx.Config{Queue: s.queue}); err == nil {
		t.Error("a nil conn was accepted")
	}
	if _, err := s.dead.Purge(s.ctx, dlx.Filter{Limit: -1}); err == nil || !strings.Contains(err.Error(), "Filter.Limit") {
		t.Errorf("a negative limit: %v", err)
	}
	s.wantN(s.dead.Replay, dlx.Filter{}, 0)

	mq.Delete(t, s.dlq)
	_, newErr := dlx.New(s.ctx, s.conn, dlx.Config{Queue: s.queue})
	_, countErr := s.dead.Count(s.ctx, dlx.Filter{})
	for _, err := range []error{newErr, countErr} {
		if !errors.Is(err, broker.ErrNotFound) || !strings.Contains(err.Error(), s.dlq) {
			t.Errorf("got %v, want ErrNotFound with the name", err)
		}
	}
}

func TestDLXBrowseKeepsOrder(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		s := dlxSetup(t, kind)
		ids := s.park(200)
		s.wantLetters(dlx.Filter{Limit: 3}, ids[:3])
		s.wantLetters(dlx.Filter{}, ids)
		for range 22 { // past RabbitMQ 4's default delivery limit
			s.wantLetters(dlx.Filter{Limit: 3}, ids[:3])
			s.wantReady(s.dlq, len(ids))
		}
		for range s.dead.Browse(s.ctx, dlx.Filter{}) {
			break
		}
		s.wantN(s.dead.Count, dlxWhere(func(i int) bool { return i%4 == 0 }), 50)
		s.wantN(s.dead.Count, dlx.Filter{Limit: 7}, 7)
		if n, err := s.dead.Len(s.ctx); n != len(ids) || err != nil {
			t.Fatalf("Len: %d, %v", n, err)
		}
		s.wantMessages(s.dlq, ids)
	})
}

func TestDLXRemovesOnlyWhatIsSelected(t *testing.T) {
	cases := map[string]struct {
		match func(i int) bool
		limit int
	}{
		"all":        {func(int) bool { return true }, 0},
		"limit":      {func(int) bool { return true }, 30},
		"not first":  {func(i int) bool { return i > 0 }, 0},
		"gap, limit": {func(i int) bool { return i != 10 }, 300},
		"odd":        {func(i int) bool { return i%2 == 1 }, 0},
	}
	for name, c := range cases {
		for _, op := range []string{"replay", "purge"} {
			t.Run(op+" "+name, func(t *testing.T) {
				s := dlxSetup(t, "quorum")
				ids := s.park(700)
				s.wantLetters(dlx.Filter{}, ids)
				n := 0
				gone, rest := dlxSplit(ids, func(i int) bool {
					if !c.match(i) {
						return false
					}
					n++
					return c.limit == 0 || n <= c.limit
				})
				f := dlxWhere(c.match)
				f.Limit = c.limit
				if op == "purge" {
					s.wantN(s.dead.Purge, f, len(gone))
					gone = nil
				} else {
					s.wantN(s.dead.Replay, f, len(gone))
				}
				s.wantMessages(s.dlq, rest)
				s.wantMessages(s.queue, gone)
			})
		}
	}
}

func TestDLXManyWindows(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		s := dlxSetup(t, kind)
		ids := s.park(12000)
		match := func(i int) bool { return i%10 == 3 }
		gone, rest := dlxSplit(ids, match)
		s.wantN(s.dead.Replay, dlxWhere(match), len(gone))
		if n := s.proxy.Sent(proxy.Basic, proxy.BasicConsume); n < 10 || n > 30 {
			t.Errorf("%d subscriptions, want about 17", n)
		}
		s.wantMessages(s.dlq, rest)
		s.wantMessages(s.queue, gone)
	})
}

// The window has grown on the small letters by the time that the large ones come.
func TestDLXLargeAfterSmall(t *testing.T) {
	s := dlxSetup(t, "classic")
	ids := s.park(20)
	body := func(id string) []byte { return bytes.Repeat([]byte(id), 1<<20/len(id)) }
	var large []amqp.Publishing
	for i := range 24 {
		id := "large-" + strconv.Itoa(i)
		ids, large = append(ids, id), append(large, dlxLetter(s.queue, id, body(id)))
	}
	mq.Publish(t, "", s.dlq, large...)
	s.wantN(s.dead.Replay, dlx.Filter{}, len(ids))
	for i, d := range mq.Take(t, s.queue, len(ids)) {
		if d.MessageId != ids[i] || i >= 20 && !bytes.Equal(d.Body, body(ids[i])) {
			t.Fatalf("message %d is %q with %d bytes, want %q intact", i, d.MessageId, len(d.Body), ids[i])
		}
	}
}

func TestDLXSharedQueue(t *testing.T) {
	s := dlxSetup(t, "quorum")
	a, b := mq.Queue(t), mq.Queue(t)
	mq.Declare(t, a, "classic", nil)
	mq.Declare(t, b, "classic", nil)
	mq.Publish(t, "", s.dlq, dlxLetter(b, "b1", nil), dlxLetter(a, "a1", nil), amqp.Publishing{MessageId: "stray"},
		dlxLetter(a, "a2", nil), dlxLetter(b, "b2", nil), dlxLetter(a, "a3", nil))
	s.wantLetters(dlx.Filter{}, []string{"stray"}) // even Q.dlq can hold the letters of others

	s.dead = s.open(dlx.Config{Queue: a, DeadLetterQueue: s.dlq})
	s.wantN(s.dead.Count, dlx.Filter{}, 3)
	s.wantN(s.dead.Count, dlx.Filter{AllQueues: true}, 6)
	s.wantN(s.dead.Replay, dlx.Filter{Limit: 1}, 1)
	s.wantN(s.dead.Purge, dlx.Filter{Limit: 1}, 1)
	s.wantLetters(dlx.Filter{AllQueues: true}, []string{"b1", "stray", "b2", "a3"})
	if n, err := s.dead.Replay(s.ctx, dlx.Filter{AllQueues: true}); n != 3 || !errors.Is(err, publisher.ErrUnroutable) {
		t.Fatalf("got %d, %v; want 3 and ErrUnroutable for the stray", n, err)
	}
	s.wantMessages(a, []string{"a1", "a3"})
	s.wantMessages(b, []string{"b1", "b2"})
	s.wantMessages(s.dlq, []string{"stray"})
}

func TestDLXReplayEndsWhileMessagesKeepFailing(t *testing.T) {
	s := dlxSetup(t, "quorum")
	mq.Delete(t, s.queue)
	mq.Declare(t, s.queue, "classic", amqp.Table{
		"x-message-ttl": int64(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.dlq,
	})
	ids := s.park(300)
	s.wantN(s.dead.Replay, dlx.Filter{}, len(ids))
	s.awaitReady(s.dlq, len(ids))
	s.wantN(s.dead.Count, dlx.Filter{Match: func(l *dlx.Letter) bool {
		return l.Reason == dlx.Expired && l.Attempts == 0 && l.RoutingKey == "order.paid" && slices.Contains(ids, l.ID)
	}}, len(ids))
}

// A quorum queue loses a burst of single acks when their channel closes. Leaving
// the first letter rules out a multiple-ack, and the last window is a full one.
func TestDLXAcksStick(t *testing.T) {
	s := dlxSetup(t, "quorum")
	ids := s.park(4 + 16 + 64 + 256 + 1024)
	var subscriptions int
	s.wantN(s.dead.Purge, dlxWhere(func(i int) bool {
		subscriptions = s.proxy.Sent(proxy.Basic, proxy.BasicCancel)
		return i > 0
	}), len(ids)-1)
	s.wantMessages(s.dlq, ids[:1])
	// The loss is a race, so the cure is checked too.
	if s.proxy.Sent(proxy.Basic, proxy.BasicCancel) == subscriptions {
		t.Error("no subscription came and went after the last acks")
	}
}
