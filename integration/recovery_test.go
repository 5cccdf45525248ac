package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
)

func TestNothingIsLostThroughCuts(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) { throughFaults(t, b, 2000, false) })
}

func TestNothingIsLostThroughCutsAndAKill(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) { throughFaults(t, newBed(t, kind), 10_000, true) })
}

// throughFaults publishes and consumes n messages, some of which fail once,
// while the links are cut 10 times and the broker is perhaps killed.
func throughFaults(t *testing.T, b *bed, n int, kill bool) {
	b.must(retry.Declare(b.ctx, b.conn, b.queue, time.Second)) // a queue made in the instant of a kill may not survive it
	var seen rig.Ledger
	w := b.run(func(_ context.Context, e *envelope.Envelope) error {
		if strings.HasSuffix(e.ID, "00") && e.Attempt == 1 {
			return errBoom
		}
		seen.Handled(e.ID)
		return e.Ack()
	})
	p, err := publisher.New(b.ctx, b.conn, publisher.Config{})
	b.must(err)

	// Each fault strikes while its share of the messages is on the way.
	const faults = 11
	var receipts []*publisher.Receipt
	send := func(upTo int) {
		for len(receipts) < upTo {
			id := fmt.Sprintf("m%05d", len(receipts))
			r, err := p.Send(b.ctx, b.queue, envelope.Message{ID: id})
			b.must(err)
			seen.Sent(id)
			receipts = append(receipts, r)
		}
	}
	for i := range faults {
		from, to := len(receipts), n*(i+1)/faults
		switch {
		case i != faults/2:
			send(to)
			rig.Eventually(t, "this share is flowing", func() bool { return seen.Distinct() > from })
			b.proxy.Cut()
		case kill:
			b.proxy.SetDelay(100 * time.Millisecond) // which makes the share outlast the kill's own delay
			send(to)
			mq.Kill(t)
			b.proxy.SetDelay(0)
			if seen.Distinct() >= to*98/100 {
				t.Error("the kill came after the traffic")
			}
			mq.Start(t)
		}
	}
	for _, r := range receipts {
		b.must(r.Wait(b.ctx))
	}
	seen.Wait(t)
	b.must(errors.Join(p.Close(b.ctx), w.stop(t)))
	t.Logf("%v; %d sockets replaced", &seen, b.conn.Status().Reconnects)
	if len(receipts) != n || b.conn.Status().Reconnects < 10 || mq.Ready(t, b.dlq) > 0 {
		t.Errorf("sent %d, reconnected %d times, parked %d", len(receipts), b.conn.Status().Reconnects, mq.Ready(t, b.dlq))
	}
}

func TestStaleEnvelopeSettlesNothing(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(2)
		b.cfg.Workers, b.cfg.Prefetch = 2, prefetch.Fixed(1)
		type run struct {
			ctx context.Context
			e   *envelope.Envelope
		}
		runs, release := make(chan run, 4), make(chan struct{})
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			runs <- run{ctx, e}
			<-release
			return e.Ack()
		})
		old := rig.Receive(t, "a delivery", runs)
		b.proxy.Cut()
		fresh := rig.Receive(t, "a delivery on the new channel", runs) // with the same tag
		if err := old.e.Ack(); !errors.Is(err, envelope.ErrStale) || !errors.Is(context.Cause(old.ctx), envelope.ErrStale) || fresh.ctx.Err() != nil {
			t.Fatalf("the old Envelope's ack returned %v, and its context ended with %v", err, context.Cause(old.ctx))
		}
		b.must(fresh.e.Postpone(time.Hour)) // which could not be, had the old ack reached it
		b.must(fresh.e.Commit(b.ctx))
		close(release)
		rig.Receive(t, "the other message", runs)
		b.must(w.stop(t))
		b.left(0, 0)
		b.retrying(1)
	})
}

func TestDeletedQueueIsReportedAndResumed(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		w := b.run(acker(&seen))
		b.await(w.Consumer, health.Subscribed)
		mq.Delete(t, b.queue)
		b.logged("cancelled the subscription")
		b.logged("subscribed again")
		seen.Sent(mq.Fill(t, b.queue, 3)...)
		seen.Wait(t)
		b.must(w.stop(t))

		b.cfg.NoDeclare = true
		w = b.run(acker(&seen))
		b.await(w.Consumer, health.Subscribed)
		mq.Delete(t, b.queue)
		rig.Eventually(t, "the gap is reported", func() bool {
			s := w.Status()
			return s.State == health.Subscribing && strings.Contains(fmt.Sprint(s.Err), "is missing")
		})
		mq.Declare(t, b.queue, b.kind, nil)
		seen.Sent(mq.Fill(t, b.queue, 3)...)
		seen.Wait(t)
	})
}

func TestAckTimeoutIsReportedAndSurvived(t *testing.T) {
	for _, single := range []bool{false, true} {
		t.Run(fmt.Sprint("single active ", single), func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				mq.ChannelTick(t)
				b.cfg.QueueOptions.AckTimeout, b.cfg.QueueOptions.SingleActiveConsumer = time.Second, single
				b.cfg.Prefetch = prefetch.Fixed(1)
				var seen rig.Ledger
				seen.Sent(b.fill(5)...)
				late := make(chan error, 2)
				var stalls atomic.Int32
				for range 2 { // each stalls once
					var once sync.Once
					b.run(func(ctx context.Context, e *envelope.Envelope) (err error) {
						once.Do(func() {
							stalls.Add(1)
							<-ctx.Done()
							err = e.Ack()
							late <- err
						})
						if err != nil {
							return err
						}
						return acker(&seen)(ctx, e)
					})
				}
				if err := rig.Receive(t, "the timeout", late); !errors.Is(err, envelope.ErrStale) {
					t.Errorf("the late ack returned %v", err)
				}
				seen.Wait(t)
				b.logged("timed out")
				if single {
					rig.Eventually(t, "the standby has timed out too", func() bool { return b.logs.Count("timed out") >= 2 })
				}
				// On a busy broker, the second one's message can time out before its handler starts.
				if stalls.Load() == 2 && !errors.Is(rig.Receive(t, "the second timeout", late), envelope.ErrStale) {
					t.Error("the second late ack was taken")
				}
			})
		})
	}
}

func TestCutAtEachStepOfRecovery(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange := mq.Exchange(t)
		b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{}))
		b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: exchange}}
		var seen rig.Ledger
		workers := []*worker{b.run(acker(&seen)), b.run(acker(&seen)), b.run(acker(&seen))}
		for _, step := range [][2]uint16{
			{proxy.Connection, proxy.ConnectionStartOk}, {proxy.Channel, proxy.ChannelOpen}, {proxy.Exchange, proxy.ExchangeDeclare},
			{proxy.Queue, proxy.QueueDeclare}, {proxy.Queue, proxy.QueueBind}, {proxy.Basic, proxy.BasicQos}, {proxy.Basic, proxy.BasicConsume},
		} {
			fired := b.proxy.CutOn(step[0], step[1])
			b.proxy.Cut()
			rig.Receive(t, fmt.Sprint("the cut at ", step), fired)
		}
		seen.Sent(mq.Fill(t, b.queue, 10)...)
		seen.Wait(t)
		for _, w := range workers {
			b.await(w.Consumer, health.Subscribed)
		}
		rig.Eventually(t, "each is subscribed once", func() bool { return mq.Consumers(t, b.queue) == len(workers) })
	})
}

func TestConsumersComeAndGoOnOneConn(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		seen.Sent(b.fill(120)...)
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Add(1)
			go func() {
				defer wg.Done()
				cfg := b.cfg
				cfg.Prefetch = prefetch.Fixed(1 + i)
				for range 3 {
					c, err := consumer.New(b.ctx, b.conn, cfg)
					for n := 0; err == nil && n < 5; n++ {
						var e *envelope.Envelope
						if e, err = c.Next(b.ctx); err == nil {
							seen.Handled(e.ID)
							err = e.Commit(b.ctx)
						}
					}
					if err != nil || c.Close(b.ctx) != nil {
						t.Errorf("a consumer failed: %v", err)
					}
				}
			}()
		}
		wg.Wait()
		if len(seen.Lost())+len(seen.Duplicates()) > 0 || b.logs.Warnings() > 0 {
			t.Error(seen.String())
		}
		b.left(0, 0)
	})
}

func TestOutageIsReportedAndOutlasted(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		w := b.run(acker(&seen))
		b.await(w.Consumer, health.Subscribed)
		b.proxy.Refuse(true)
		b.proxy.Cut()
		rig.Eventually(t, "it has tried a few times", func() bool { return b.proxy.Refused() >= 5 })
		if s := w.Status(); s.State != health.Reconnecting || s.Err == nil {
			t.Errorf("during the outage it is %+v", s)
		}
		seen.Sent(mq.Fill(t, b.queue, 3)...)
		b.proxy.Refuse(false)
		seen.Wait(t)

		b.must(b.conn.Close())
		if err := rig.Receive(t, "Run to end", w.result); !errors.Is(err, broker.ErrClosed) {
			t.Errorf("with its Conn closed, Run returned %v", err)
		}
	})
}

func TestAcksGetThroughAMemoryAlarm(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		b := newBed(t, kind)
		b.cfg.Prefetch = prefetch.Fixed(10)
		ids := b.fill(500)
		lift := mq.Alarm(t)
		var seen rig.Ledger
		seen.Sent(ids[1:]...)
		w := b.run(func(ctx context.Context, e *envelope.Envelope) error {
			if e.ID == ids[0] && e.Attempt == 1 {
				return errBoom
			}
			if e.ID == ids[1] { // the rest is acked with the copy stuck
				for b.conn.Status().Blocked == "" && ctx.Err() == nil {
					time.Sleep(time.Millisecond)
				}
			}
			if err := e.Commit(ctx); err != nil {
				return err
			}
			seen.Handled(e.ID)
			return nil
		})
		seen.Wait(t)
		if err := w.Status().Err; !strings.Contains(fmt.Sprint(err), "blocked") {
			t.Errorf("during the alarm its error is %v", err)
		}
		lift()
		seen.Sent(ids[0])
		seen.Wait(t)
		b.must(w.stop(t))
		b.left(0, 0)
	})
}

func TestConsumersResizeWhileOthersDeclareAndSubscribe(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var seen rig.Ledger
		seen.Sent(b.fill(3000)...)
		var crew []*worker
		for range 6 {
			crew = append(crew, b.run(acker(&seen)))
			b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		}
		seen.Wait(t)
		for i, w := range crew {
			rig.Eventually(t, "the broker counts as many as run", func() bool { return mq.Consumers(t, b.queue) == len(crew)-i })
			b.must(w.stop(t))
		}
		if resizes := b.proxy.Sent(proxy.Basic, proxy.BasicConsume) - len(crew); resizes < 1 || b.logs.Warnings() > 0 {
			t.Errorf("%d resizes, and the log is\n%s", resizes, b.logs)
		}
	})
}
