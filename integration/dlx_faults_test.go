package integration_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
)

// dlxAt selects every letter, and calls f on reaching the one with this number.
func dlxAt(at int, f func()) dlx.Filter {
	return dlxWhere(func(i int) bool {
		if i == at {
			f()
		}
		return true
	})
}

// finish replays until every one of ids has reached the work queue.
func (s *dlxScene) finish(ids []string) {
	s.t.Helper()
	var ledger rig.Ledger
	ledger.Sent(ids...)
	rig.Eventually(s.t, "every letter has been replayed", func() bool {
		_, err := s.dead.Replay(s.ctx, dlx.Filter{})
		s.must(err)
		for _, id := range s.takeIDs(s.queue, mq.Ready(s.t, s.queue)) {
			ledger.Handled(id)
		}
		return len(ledger.Lost()) == 0
	})
}

func TestDLXSomeoneElseEmptiesTheQueue(t *testing.T) {
	for _, how := range []string{"purge", "consume", "delete"} {
		t.Run(how, func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			s.park(100)
			n, err := s.dead.Count(s.ctx, dlxAt(10, func() {
				switch how {
				case "purge":
					_, err := mq.Channel(t).QueuePurge(s.dlq, false)
					s.must(err)
				case "consume":
					mq.Take(t, s.dlq, mq.Ready(t, s.dlq)-5)
				case "delete":
					mq.Delete(t, s.dlq)
				}
			}))
			if how == "delete" {
				if !errors.Is(err, broker.ErrNotFound) {
					t.Fatalf("got %v, want ErrNotFound", err)
				}
				return
			}
			if n <= 10 || n >= 100 || err != nil {
				t.Fatalf("got %d, %v", n, err)
			}
			s.wantReady(s.dlq, n)
		})
	}
}

func TestDLXCopyFails(t *testing.T) {
	for name, want := range map[string]error{"missing": publisher.ErrUnroutable, "full": publisher.ErrRefused} {
		t.Run(name, func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			bad := mq.Queue(t)
			if name == "full" {
				mq.Declare(t, bad, "classic", amqp.Table{"x-max-length": int64(0), "x-overflow": "reject-publish"})
			}
			mq.Publish(t, "", s.dlq, dlxLetter(s.queue, "before", nil), dlxLetter(bad, "bad", nil))
			ids := s.park(50)
			n, err := s.dead.Replay(s.ctx, dlx.Filter{AllQueues: true})
			if n < 1 || n > 50 || !errors.Is(err, want) || !strings.Contains(err.Error(), bad) {
				t.Fatalf("got %d, %v; want a few, and %v", n, err, want)
			}
			s.wantMessages(s.queue, append([]string{"before"}, ids[:n-1]...))
			s.wantMessages(s.dlq, append([]string{"bad"}, ids[n-1:]...))
		})
	}
}

func TestDLXContextEnds(t *testing.T) {
	s := dlxSetup(t, "quorum")
	ids := s.park(100)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	n, err := s.dead.Replay(ctx, dlxAt(30, cancel))
	if !errors.Is(err, context.Canceled) || n < 20 || n > 30 {
		t.Fatalf("got %d, %v; want about 30, cancelled", n, err)
	}
	s.awaitReady(s.dlq, len(ids)-n)
	s.finish(ids)
}

// A mute context ends without telling those derived from it. Any context is like
// that for a moment, in which whoever waits on it can already be running.
type mute struct{ context.Context }

func (mute) Value(any) any                       { return nil }
func (mute) AfterFunc(func()) (stop func() bool) { return func() bool { return true } }

func TestDLXTakesNothingOnceMatchHasSeenTheContextEnd(t *testing.T) {
	s := dlxSetup(t, "classic")
	s.park(3)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	if n, err := s.dead.Replay(mute{ctx}, dlxAt(1, cancel)); n != 1 || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %d, %v; want 1, cancelled", n, err)
	}
	s.awaitReady(s.dlq, 2)
}

func TestDLXPacedReplayRemovesAsItGoes(t *testing.T) {
	s := dlxSetup(t, "classic")
	s.park(2)
	s.wantN(s.dead.Replay, dlxWhere(func(i int) bool {
		if i == 0 {
			time.Sleep(300 * time.Millisecond) // the pace
		} else if s.proxy.Sent(proxy.Basic, proxy.BasicAck) == 0 {
			t.Error("the first letter is still unacked")
		}
		return true
	}), 2)
}

func TestDLXMatchPanics(t *testing.T) {
	s := dlxSetup(t, "quorum")
	ids := s.park(50)
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
		s.wantMessages(s.queue, ids[:10])
		s.wantMessages(s.dlq, ids[10:])
	}()
	_, _ = s.dead.Replay(s.ctx, dlxAt(10, func() { panic("in Match") }))
}

func TestDLXLinkIsCut(t *testing.T) {
	for name, method := range map[string]uint16{
		"both": 0, "ack": proxy.BasicAck, "consume": proxy.BasicConsume, "cancel": proxy.BasicCancel, "publish": proxy.BasicPublish,
	} {
		t.Run(name, func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			ids := s.park(200)
			n, err := s.dead.Replay(s.ctx, dlxAt(30, func() {
				if method == 0 {
					s.proxy.Cut()
				} else {
					s.proxy.CutOn(proxy.Basic, method)
				}
			}))
			if name == "publish" { // the copies are sent again
				s.must(err)
			} else if err == nil || !strings.Contains(err.Error(), "connection was lost") {
				t.Fatalf("got %d, %v; want a lost connection", n, err)
			}
			if arrived := mq.Ready(t, s.queue); n < 20 || n > arrived {
				t.Fatalf("reported %d, and %d arrived", n, arrived)
			}
			s.finish(ids)
		})
	}
}

func TestDLXBrokerIsSilent(t *testing.T) {
	for name, at := range map[string]int{"from the start": -1, "between windows": 3, "within a window": 10} {
		t.Run(name, func(t *testing.T) {
			s := dlxSetup(t, "quorum")
			ids := s.park(100)
			ctx, cancel := context.WithCancel(s.ctx)
			defer cancel()
			ended := make(chan time.Time, 1)
			stall := func() {
				s.proxy.Stall(proxy.Both)
				time.AfterFunc(100*time.Millisecond, func() { ended <- time.Now(); cancel() })
			}
			if at < 0 {
				stall()
			}
			_, err := s.dead.Replay(ctx, dlxAt(at, stall))
			if late := time.Since(rig.Receive(t, "the stall", ended)); !errors.Is(err, context.Canceled) || late > 3*time.Second {
				t.Fatalf("got %v, %v after the context ended", err, late)
			}
			s.proxy.Resume()
			s.finish(ids)
		})
	}
}

func TestDLXConnIsClosed(t *testing.T) {
	s := dlxSetup(t, "quorum")
	s.park(100)
	n, err := s.dead.Count(s.ctx, dlxAt(10, func() { _ = s.conn.Close() }))
	if !errors.Is(err, broker.ErrClosed) {
		t.Fatalf("got %d, %v; want ErrClosed", n, err)
	}
	s.awaitReady(s.dlq, 100)
}

// If its node crashes, RabbitMQ does not requeue what a channel holds with no live subscription.
func TestDLXKeepsASubscriptionWhileItHoldsLetters(t *testing.T) {
	s := dlxSetup(t, "quorum")
	s.park(30)
	link, through := mq.Proxy(t)
	conn, err := broker.Dial(s.ctx, through)
	s.must(err)
	defer conn.Close()
	dead, err := dlx.New(s.ctx, conn, dlx.Config{Queue: s.queue})
	s.must(err)
	live := func() int {
		return link.Sent(proxy.Basic, proxy.BasicConsume) - link.Sent(proxy.Basic, proxy.BasicCancel)
	}
	n, err := dead.Count(s.ctx, dlxWhere(func(i int) bool {
		if live() < 2 { // one is on the changes queue
			t.Errorf("at letter %d it has %d subscriptions", i, live())
		}
		return true
	}))
	if s.must(err); n != 30 || mq.Ready(t, s.dlq) != 30 {
		t.Errorf("it has counted %d, and %d are back", n, mq.Ready(t, s.dlq))
	}
}

func (s *dlxScene) redeclare(arg string, value any) {
	args := topology.QuorumArgs(false)
	args[arg] = value
	mq.Delete(s.t, s.dlq)
	mq.Declare(s.t, s.dlq, "quorum", args)
}

// From 4.3 the broker only cancels a live subscription, and leaves its channel open.
func TestDLXNoticesAConsumerTimeout(t *testing.T) {
	tick := mq.ChannelTick(t)
	s := dlxSetup(t, "quorum")
	s.redeclare("x-consumer-timeout", 1000)
	s.park(10)
	n, err := s.dead.Count(s.ctx, dlxAt(1, func() {
		for deadline := time.Now().Add(30*time.Second + tick); mq.Ready(t, s.dlq) < 10 && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
	}))
	if err == nil || !strings.Contains(err.Error(), "took the letters back") {
		t.Errorf("it has counted %d: %v", n, err)
	}
}

func TestDLXReadsPastOneChannelWithASingleActiveConsumer(t *testing.T) {
	s := dlxSetup(t, "quorum")
	s.redeclare(amqp.SingleActiveConsumerArg, true)
	s.park(9000)
	if n, err := s.dead.Count(s.ctx, dlx.Filter{}); n != 9000 || err != nil {
		t.Errorf("it has counted %d: %v", n, err)
	}
}
