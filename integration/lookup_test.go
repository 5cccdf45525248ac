package integration_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/retry"
)

func anyName(string) bool { return true }

// hide gives the scene a Conn whose passive declares are all refused.
func (s *dlxScene) hide() {
	s.through(func(p *proxy.Proxy) { p.DenyPassive(anyName) })
}

// through gives the scene a Conn that goes through a proxy.
func (s *dlxScene) through(setUp func(*proxy.Proxy)) {
	p, url := mq.Proxy(s.t)
	setUp(p)
	conn, err := broker.Dialer{Logger: rig.NewLogs(s.t).Logger()}.Dial(s.ctx, url)
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	s.conn = conn
	s.dead = s.open(dlx.Config{Queue: s.queue})
}

func TestDeadLettersWithoutPermissionToCount(t *testing.T) {
	t.Parallel()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		s := dlxSetup(t, kind)
		s.hide()
		if _, err := dlx.New(s.ctx, s.conn, dlx.Config{Queue: mq.Queue(t)}); !errors.Is(err, broker.ErrNotFound) {
			t.Errorf("New on a missing queue: %v", err)
		}
		if _, err := s.dead.Len(s.ctx); !errors.Is(err, broker.ErrNoPermission) || !strings.Contains(err.Error(), "configure permission") {
			t.Errorf("Len: %v", err)
		}
		s.wantN(s.dead.Count, dlx.Filter{}, 0)

		ids := s.park(100)
		s.wantLetters(dlx.Filter{}, ids)
		s.wantLetters(dlx.Filter{Limit: 1}, ids[:1])
		s.wantLetters(dlx.Filter{}, ids)

		even := func(i int) bool { return i%2 == 0 }
		replayed, rest := dlxSplit(ids, even)
		s.wantN(s.dead.Replay, dlxWhere(even), len(replayed))
		s.wantMessages(s.queue, replayed)
		s.wantLetters(dlx.Filter{}, rest)

		// It covers the letters that were there at the start, though more keep coming.
		s.wantN(s.dead.Purge, dlx.Filter{Match: func(l *dlx.Letter) bool {
			if l.ID == rest[0] {
				s.park(1)
			}
			return true
		}}, len(rest))
		s.wantMessages(s.dlq, []string{"0"})

		// It ends if someone else takes the rest.
		s.park(5)
		s.wantN(s.dead.Count, dlx.Filter{Match: func(*dlx.Letter) bool { return len(s.takeIDs(s.dlq, 4)) > 0 }}, 1)
	})
}

func TestLookUpsWithoutPermission(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(1)
	b.proxy.DenyPassive(anyName)
	b.conn = b.dial(b.url)

	_, inspect := b.conn.Inspect(b.ctx, b.queue)
	_, tiers := retry.Inspect(b.ctx, b.conn, b.queue)
	for call, err := range map[string]error{
		"Inspect": inspect, "retry.Inspect": tiers, "DeleteQueue": b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}),
	} {
		if !errors.Is(err, broker.ErrNoPermission) || !strings.Contains(err.Error(), "configure permission") {
			t.Errorf("%s: %v", call, err)
		}
	}
	if _, err := consumer.New(b.ctx, b.conn, consumer.Config{Queue: mq.Queue(t), NoDeclare: true}); !errors.Is(err, broker.ErrNotFound) {
		t.Errorf("NoDeclare on a missing queue: %v", err)
	}
	b.cfg.NoDeclare = true
	if e := b.next(b.consumer()); e.Redelivered {
		t.Error("looking for the queue took a message")
	}
}

func TestDeleteQueueKeepsWhatItCannotCount(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(0)
	mq.Fill(t, b.dlq, 1)
	b.proxy.DenyPassive(func(name string) bool { return name == b.dlq })
	conn := b.dial(b.url)
	if err := conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}); !errors.Is(err, broker.ErrNoPermission) || !mq.Exists(t, b.queue) {
		t.Fatalf("it is gone, or: %v", err)
	}
	if b.must(conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true})); mq.Exists(t, b.queue) {
		t.Error("Force left it")
	}
}

// wantUnavailable checks every call that could take b's queues, which are down, for missing.
func (b *bed) wantUnavailable() {
	b.t.Helper()
	_, inspect := b.conn.Inspect(b.ctx, b.queue)
	_, dead := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
	_, noDeclare := consumer.New(b.ctx, b.conn, consumer.Config{Queue: b.queue, NoDeclare: true})
	for call, err := range map[string]error{
		"Inspect": inspect, "dlx.New": dead, "NoDeclare": noDeclare,
		"DeleteQueue": b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{}),
	} {
		if !errors.Is(err, broker.ErrUnavailable) || errors.Is(err, broker.ErrNotFound) {
			b.t.Errorf("%s: %v", call, err)
		}
	}
}

func TestAQueueWhoseNodeIsDownIsNotMissing(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	ids := b.fill(1)
	var down atomic.Bool
	b.proxy.DenyNodeDown(func(queue string) bool { return down.Load() && slices.Contains([]string{b.queue, b.dlq}, queue) })
	b.conn = b.dial(b.url)
	c := b.consumer()
	down.Store(true)
	b.wantUnavailable()
	if err := b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{Force: true}); !errors.Is(err, broker.ErrUnavailable) {
		t.Errorf("DeleteQueue with Force: %v", err)
	}

	var l rig.Ledger
	go func() { _ = c.Run(b.ctx, acker(&l)) }()
	rig.Eventually(t, "Status says why", func() bool { return errors.Is(c.Status().Err, broker.ErrUnavailable) })
	down.Store(false)
	rig.Eventually(t, "the message is handled", func() bool { return l.Distinct() == len(ids) })
}

// The broker's own words, for a classic queue that it has stopped.
func TestAStoppedQueueIsNotMissing(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	mq.Declare(t, b.queue, "classic", nil)
	mq.Declare(t, b.dlq, "classic", nil)
	mq.Ctl(t, "eval", `[begin {ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"`+mq.Vhost(t)+`">>, queue, N)), `+
		`rabbit_amqqueue:update(amqqueue:get_name(Q), fun(X) -> amqqueue:set_state(X, crashed) end) `+
		`end || N <- [<<"`+b.queue+`">>, <<"`+b.dlq+`">>]].`)
	b.wantUnavailable()
}

// quorumServer does "stop" or "restart" to the only member of a quorum queue.
func (b *bed) quorumServer(verb, queue string) {
	b.t.Helper()
	mq.Ctl(b.t, "eval", `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"`+mq.Vhost(b.t)+`">>, queue, <<"`+queue+`">>)), `+
		`ra:`+verb+`_server(quorum_queues, amqqueue:get_pid(Q)).`)
}

// The broker counts 0 messages in a quorum queue that is down, and would delete it.
func TestDeleteQueueKeepsAQuorumQueueThatIsDown(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	b.fill(0)
	mq.Fill(t, b.dlq, 1)
	b.quorumServer("stop", b.dlq)
	err := b.conn.DeleteQueue(b.ctx, b.queue, broker.DeleteQueueOptions{})
	if !errors.Is(err, broker.ErrUnavailable) || !mq.Exists(t, b.queue) || !mq.Exists(t, b.dlq) {
		t.Errorf("a queue is gone, or: %v", err)
	}
}
