package copier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const frameMax = 131072

var (
	errHandler   = errors.New("the handler failed")
	retried      = envelope.Verdict{Outcome: envelope.Retried, Cause: errHandler, Delay: 3 * time.Second}
	brief        = envelope.Verdict{Outcome: envelope.Retried, Cause: errHandler, Delay: 999 * time.Millisecond}
	deadLettered = envelope.Verdict{Outcome: envelope.DeadLettered, Cause: errHandler}
)

type setup struct {
	queue     broker.QueueOptions
	version   server.Version
	noDeclare bool
}

// A fixture is the Copier of the queue "q" and its broker, on virtual time.
type fixture struct {
	*Copier
	t        *testing.T
	ctx      context.Context
	broker   testBroker
	conn     *broker.Conn
	shutDown context.CancelFunc
	dropped  int
}

type noJournal struct{}

func (noJournal) NoteLoss(error) {}
func (noJournal) Note(error)     {}

func (s setup) run(t *testing.T, test func(*testing.T, *fixture)) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		f := &fixture{t: t, ctx: ctx, broker: testBroker{server.New()}}
		defer f.broker.Close()
		if s.version != nil {
			f.broker.SetVersion(s.version)
		}
		var err error
		f.conn, err = broker.Dialer{NetDial: f.broker.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, brokerURL)
		wantError(t, err, nil, "")
		defer f.conn.Close()
		wantError(t, f.conn.DeclareExchange(ctx, "own", broker.ExchangeOptions{}), nil, "")
		wantError(t, f.conn.DeclareQueue(ctx, "q", s.queue), nil, "")
		q, err := topology.NewQueue("q", topology.Options[broker.QueueType, broker.Binding](s.queue))
		wantError(t, err, nil, "")

		conn := handle.Link(f.conn)
		cfg := Config{Conn: conn, Levels: handle.Levels(f.conn), Queue: &q, Log: conn.Log, OnDropped: func() { f.dropped++ }, Losses: loss.NewWatcher(conn, conn.Log, noJournal{})}
		if cfg.RetryUntil, f.shutDown = context.WithCancel(ctx); !s.noDeclare {
			cfg.Declarer = &topology.Declarer{Log: conn.Log}
		}
		f.Copier = New(cfg)
		defer f.Close()
		test(t, f)
	})
}

func delivery() *amqp.Delivery {
	return &amqp.Delivery{MessageId: "id", Exchange: "orders", RoutingKey: "created", Body: []byte("body")}
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), text) {
		t.Fatalf("got %v, want %v with %q", err, want, text)
	}
}

// only returns the one message in a queue.
func (f *fixture) only(queue string) storedCopy {
	f.t.Helper()
	all, _ := f.broker.Messages(queue)
	if len(all) != 1 {
		f.t.Fatalf("%s has %d messages, want 1", queue, len(all))
	}
	return readCopy(&all[0])
}

// blocked starts call, and fails if it returns within d of virtual time.
func (f *fixture) blocked(d time.Duration, call func() error) <-chan error {
	f.t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		f.t.Fatalf("it returned %v, and should keep trying", err)
	case <-time.After(d):
	}
	synctest.Wait()
	return result
}

func (f *fixture) retry() error { return f.Send(f.ctx, delivery(), retried, 2, frameMax) }

func TestWhereACopyGoes(t *testing.T) {
	for name, c := range map[string]struct {
		setup
		verdict  envelope.Verdict
		priority uint8

		queue    string
		attempts int
		cause    string
	}{
		"retry":                {verdict: retried, queue: "ackq.delay.retry.2s", attempts: 2, cause: errHandler.Error()},
		"delay of one level":   {verdict: envelope.Verdict{Outcome: envelope.Retried, Delay: 8 * time.Second}, queue: "ackq.delay.retry.8s", attempts: 2, cause: "no cause given"},
		"postponed":            {verdict: envelope.Verdict{Outcome: envelope.Postponed, Delay: time.Minute}, queue: "ackq.delay.retry.32s"},
		"dead letter":          {verdict: deadLettered, queue: "q.dlq", attempts: 2, cause: errHandler.Error()},
		"high priority":        {verdict: retried, priority: 5, queue: "ackq.delay.retry.high.2s", attempts: 2, cause: errHandler.Error()},
		"under a second":       {verdict: brief, priority: 4, queue: "q.retry.1s", attempts: 2, cause: errHandler.Error()},
		"high priority on 4.2": {verdict: brief, priority: 5, queue: "q.retry.high.1s", attempts: 2, cause: errHandler.Error()},
		"high priority on 4.3": {setup: setup{version: server.V43}, verdict: brief, priority: 5, queue: "q.retry.1s", attempts: 2, cause: errHandler.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			c.run(t, func(t *testing.T, f *fixture) {
				d := delivery()
				d.Priority = c.priority
				wantError(t, f.Send(f.ctx, d, c.verdict, 2, frameMax), nil, "")
				m := f.only(c.queue)
				if m.Attempts != c.attempts || m.Error != c.cause || m.Exchange != "orders" || m.RoutingKey != "created" || string(m.Body) != "body" {
					t.Errorf("the copy is %+v", m)
				}
			})
		})
	}
}

func TestARetryComesBackAfterItsOwnDelay(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		wantError(t, f.retry(), nil, "")
		time.Sleep(retried.Delay - time.Millisecond) // virtual
		synctest.Wait()
		f.only("ackq.delay.retry.1s")
		time.Sleep(time.Millisecond)
		synctest.Wait()
		f.only("q")
	})
}

func TestDeadLettersToTheUsersExchange(t *testing.T) {
	for configured, key := range map[string]string{"": "created", "dead": "dead"} {
		setup{queue: broker.QueueOptions{DeadLetterExchange: "own", DeadLetterKey: configured}}.run(t, func(t *testing.T, f *fixture) {
			sent := f.blocked(time.Second, func() error { return f.Send(f.ctx, delivery(), deadLettered, 1, frameMax) })
			wantError(t, f.Err(), pipe.ErrUnroutable, fmt.Sprintf(`exchange "own" with routing key %q (check QueueOptions`, key))
			wantError(t, f.conn.DeclareQueue(f.ctx, "letters", broker.QueueOptions{Bindings: []broker.Binding{{Exchange: "own", Key: key}}}), nil, "")
			wantError(t, <-sent, nil, "")
			f.only("letters")
		})
	}
}

func TestADeadLetterWithNowhereToGoIsDropped(t *testing.T) {
	setup{queue: broker.QueueOptions{NoDeadLetter: true}}.run(t, func(t *testing.T, f *fixture) {
		if err := f.Send(f.ctx, delivery(), deadLettered, 1, frameMax); err != nil || f.dropped != 1 {
			t.Errorf("got %v, with %d dropped", err, f.dropped)
		}
	})
}

func TestARetryWithNoRoomForItsHistoryIsDeadLettered(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		d := delivery()
		d.Headers = amqp.Table{"large": strings.Repeat("x", frameMax-header.DelayRoom("q.retry.4s")-header.DueRoom-60)}
		wantError(t, f.Send(f.ctx, d, retried, 1, frameMax), nil, "")
		if m := f.only("q.dlq"); !strings.HasPrefix(m.Error, "cannot be retried") {
			t.Errorf("its error is %q", m.Error)
		}
		wantError(t, f.SendToSuspects(f.ctx, d, header.Crashes{}, frameMax), ErrUnsendable, "")
	})
}

func TestACopyThatTheBrokerNeverAccepts(t *testing.T) {
	d := delivery()
	d.Headers = amqp.Table{"large": strings.Repeat("x", 2*frameMax)} // the broker closes the connection
	setup{}.run(t, func(t *testing.T, f *fixture) {
		wantError(t, f.Send(f.ctx, d, retried, 1, frameMax), ErrUnsendable, "")
	})
	// Nothing shows that a rejected message would reach q.dlq, so it must not be given up.
	setup{noDeclare: true}.run(t, func(t *testing.T, f *fixture) {
		sent := f.blocked(time.Minute, func() error { return f.Send(f.ctx, d, deadLettered, 1, frameMax) })
		f.shutDown()
		wantError(t, <-sent, context.Canceled, "")
	})
}

func TestARefusedCopyIsSentAgain(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		f.broker.NackPublishes(true)
		long := retried
		long.Delay = 64500 * time.Millisecond // long, so that the random pause before a resend cannot change its level
		sent := f.blocked(time.Second, func() error { return f.Send(f.ctx, delivery(), long, 2, frameMax) })
		wantError(t, f.Err(), pipe.ErrRefused, `of "q" in the shared delay queues (a full queue`)
		f.broker.NackPublishes(false)
		wantError(t, <-sent, nil, "")
		wantError(t, f.Err(), nil, "")
		f.only("ackq.delay.retry.32s") // not 64s: the time that it was refused counts toward the delay
	})
}

func TestAFailingCopyIsGivenUpAtShutdown(t *testing.T) {
	setup{noDeclare: true}.run(t, func(t *testing.T, f *fixture) {
		sent := f.blocked(time.Second, f.retry)
		wantError(t, f.Err(), pipe.ErrUnroutable, "with NoDeclare, retry.Declare creates it")
		f.shutDown()
		wantError(t, <-sent, pipe.ErrUnroutable, "")
		wantError(t, f.Err(), nil, "")
		wantError(t, f.Send(f.ctx, delivery(), deadLettered, 1, frameMax), nil, "") // one that works still goes
	})
}

func TestADeletedDelayQueueIsDeclaredAgain(t *testing.T) {
	for deleted, verdict := range map[string]envelope.Verdict{"q.retry.1s": brief, delay.QueueExit("q").Name: retried, "ackq.delay.retry.2s": retried} {
		setup{}.run(t, func(t *testing.T, f *fixture) {
			wantError(t, f.Send(f.ctx, delivery(), verdict, 2, frameMax), nil, "")
			time.Sleep(verdict.Delay + time.Millisecond) // virtual
			wantError(t, f.declare(f.ctx, func(s *link.Session) error {
				return s.With(func(ch *amqp.Channel) error {
					_, err := ch.QueueDelete(deleted, false, false, false)
					return err
				})
			}), nil, "")
			wantError(t, f.Send(f.ctx, delivery(), verdict, 2, frameMax), nil, "")
			time.Sleep(verdict.Delay + time.Millisecond)
			if back, _ := f.broker.Messages("q"); len(back) != 2 {
				t.Errorf("without %s, %d came back", deleted, len(back))
			}
		})
	}
}

func TestOnlyOneCopyAtATimeTriesAFailingRoute(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		var tries atomic.Int32
		r := newRoute(func(context.Context) error {
			if tries.Add(1) <= 3 {
				return net.ErrClosed
			}
			return nil
		})
		var copies sync.WaitGroup
		for range 20 {
			copies.Go(func() {
				to := func() address { return address{key: "q"} }
				if err := f.deliver(f.ctx, r, to, new(amqp.Publishing), func() func(error) { return func(error) {} }); err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); tries.Load() != 1 {
			t.Errorf("%d tries before the first pause, want 1", tries.Load())
		}
		copies.Wait()
		if all, _ := f.broker.Messages("q"); len(all) != 20 || tries.Load() != 4 {
			t.Errorf("%d copies after %d tries, want 20 after 4", len(all), tries.Load())
		}
	})
}

func TestASlowCopyIsReportedAfterAWhile(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		wantError(t, f.retry(), nil, "")
		r := newRoute(nil)
		remove := r.addWaiter()
		time.Sleep(reportUnconfirmedAfter - time.Millisecond)
		wantError(t, r.waitError(f.cfg.Conn), nil, "")
		time.Sleep(time.Millisecond)
		if err := r.waitError(f.cfg.Conn); !strings.Contains(fmt.Sprint(err), "confirmed no retry or dead letter for 5s") {
			t.Errorf("got %v", err)
		}
		remove()
		time.Sleep(reportUnconfirmedAfter)
		wantError(t, r.waitError(f.cfg.Conn), nil, "")
	})
}

func TestIsolateTriesOnce(t *testing.T) {
	setup{}.run(t, func(t *testing.T, f *fixture) {
		isolate := func() error { return f.SendToSuspects(f.ctx, delivery(), header.Crashes{Total: 1}, frameMax) }
		wantError(t, isolate(), pipe.ErrUnroutable, "")
		suspects := topology.SuspectsQueue(f.cfg.Queue)
		wantError(t, f.declareQueue(f.ctx, &suspects), nil, "")
		wantError(t, isolate(), nil, "")
		if m := f.only(suspects.Name); m.Attempts != 0 || m.RoutingKey != "created" {
			t.Errorf("the copy is %+v", m)
		}

		// The first copy during an alarm times out. The second is not sent.
		f.broker.BlockPublishers(true)
		for _, want := range []time.Duration{isolateTimeout, 0} {
			began := time.Now()
			if err := isolate(); err == nil || time.Since(began) != want {
				t.Errorf("got %v after %v, want an error after %v", err, time.Since(began), want)
			}
		}
	})
}
