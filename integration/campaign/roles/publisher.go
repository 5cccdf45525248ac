package roles

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

const (
	tick          = 100 * time.Millisecond
	maxWaiting    = 500 // calls of Publish in one lane
	longestDelay  = 6 * time.Second
	paymentsTwice = 10 // one in so many is published twice, so that the inbox has work without a fault
)

// A sender publishes every lane that does not come from the outbox.
type sender struct {
	*process
	ctx            context.Context
	queues, orders *publisher.Publisher
	events         *stream.Publisher

	open     atomic.Int64 // messages with no outcome, and lanes that are about to send
	mu       sync.Mutex
	outcomes work.Report
}

func (p *process) runPublisher(ctx context.Context) error {
	conn, err := p.dialer().Dial(ctx, p.URLs...)
	if err != nil {
		return err
	}
	defer conn.Close()
	transport, err := p.dialStreams(ctx)
	if err != nil {
		return err
	}
	s := &sender{process: p, ctx: ctx}
	var errs [3]error
	s.queues, errs[0] = publisher.New(ctx, conn, publisher.Config{})
	s.orders, errs[1] = publisher.New(ctx, conn, publisher.Config{Exchange: string(work.Orders), Partitions: work.OrderPartitions})
	s.events, errs[2] = stream.NewPublisher(ctx, conn, stream.PublisherConfig{
		Stream: string(work.Events), Options: stream.Options{Partitions: work.EventPartitions}, Transport: transport,
	})
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}

	share := func(percent int) float64 { return float64(p.Rate*percent) / 100 }
	go s.pace(work.Plain, share(30), s.pipelined(s.send))
	go s.pace(work.Batch, share(15), s.concurrently(s.publish))
	go s.pace(work.Keyed, share(15), s.inKeyOrder(s.publish))
	go s.pace(work.Orders, share(20), s.inKeyOrder(s.publishOrder))
	go s.pace(work.Scheduled, share(10), s.pipelined(s.schedule))
	go s.pace(work.Payments, share(10), s.concurrently(s.publishPayment))
	go s.pace(work.Events, float64(p.StreamRate), s.pipelined(s.append))
	for ticks := time.Tick(tick); ctx.Err() == nil; <-ticks {
		s.sendOutcomes()
	}
	return nil
}

// pace starts a lane's messages at that rate while publishing is on. It does not make up for time in which start was blocked.
func (s *sender) pace(lane work.Lane, perSecond float64, start func(work.Message)) {
	next, owed := work.Message{Lane: lane}, 0.0
	for range time.Tick(tick) {
		if s.open.Add(1); s.publishing.Load() {
			for owed += perSecond * tick.Seconds(); owed >= 1; owed-- {
				s.open.Add(1)
				start(next)
				next.Number++
			}
		}
		s.open.Add(-1)
	}
}

// pipelined sends in the order of the numbers, and does not wait for a confirm.
func (s *sender) pipelined(send func(work.Message) (*publisher.Receipt, error)) func(work.Message) {
	type sent struct {
		work.Message
		receipt *publisher.Receipt
	}
	pending := make(chan sent, 1<<15)
	go func() {
		for m := range pending {
			s.finish(m.Message, m.receipt.Wait(s.ctx))
		}
	}()
	return func(m work.Message) {
		if receipt, err := send(m); err != nil {
			s.finish(m, err)
		} else {
			pending <- sent{m, receipt}
		}
	}
}

func (s *sender) concurrently(publish func(work.Message) error) func(work.Message) {
	var calls errgroup.Group
	calls.SetLimit(maxWaiting)
	return func(m work.Message) {
		calls.Go(func() error {
			s.finish(m, publish(m))
			return nil
		})
	}
}

// inKeyOrder sends a key's next message only once the one before is confirmed.
func (s *sender) inKeyOrder(publish func(work.Message) error) func(work.Message) {
	var byKey [work.Keys]chan work.Message
	for key := range byKey {
		byKey[key] = make(chan work.Message, work.Keyed.Burst())
		go func() {
			for m := range byKey[key] {
				for err := publish(m); err != nil; err = publish(m) {
					s.note(m, err)
					time.Sleep(time.Second)
				}
				s.finish(m, nil)
			}
		}()
	}
	return func(m work.Message) { byKey[m.KeyNumber()] <- m }
}

func (s *sender) send(m work.Message) (*publisher.Receipt, error) {
	return s.queues.Send(s.ctx, string(m.Lane), m.Build(time.Time{}))
}

func (s *sender) schedule(m work.Message) (*publisher.Receipt, error) {
	due := time.Now().Add(rand.N(longestDelay))
	return s.queues.SendAt(s.ctx, work.Later, m.Build(due), due)
}

func (s *sender) append(m work.Message) (*publisher.Receipt, error) {
	return s.events.Send(s.ctx, m.Key(), m.Build(time.Time{}))
}

func (s *sender) publish(m work.Message) error {
	return s.queues.Publish(s.ctx, string(m.Lane), m.Build(time.Time{}))
}

func (s *sender) publishOrder(m work.Message) error {
	return s.orders.Publish(s.ctx, m.Key(), m.Build(time.Time{}))
}

func (s *sender) publishPayment(m work.Message) error {
	if m.Number%paymentsTwice == 0 {
		_ = s.publish(m) // the second one's outcome counts
	}
	return s.publish(m)
}

func (s *sender) finish(m work.Message, err error) {
	s.note(m, err)
	s.open.Add(-1)
}

func (s *sender) note(m work.Message, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		log.Printf("%v: %v", m, err)
		s.outcomes.Refused = append(s.outcomes.Refused, m)
	} else {
		s.outcomes.Confirmed = append(s.outcomes.Confirmed, m)
	}
}

func (s *sender) sendOutcomes() {
	resting := !s.publishing.Load() && s.open.Load() == 0
	s.mu.Lock()
	report := s.outcomes
	s.outcomes = work.Report{}
	s.mu.Unlock()
	report.Resting = resting
	report.Send()
}
