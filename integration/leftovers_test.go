package integration_test

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/integration/internal/rig"
)

// eachWayToDeclare runs f with each call that declares a queue.
func eachWayToDeclare(t *testing.T, f func(t *testing.T, b *bed, declare func(broker.QueueOptions) error)) {
	t.Helper()
	t.Run("New", func(t *testing.T) {
		eachBed(t, func(t *testing.T, b *bed) {
			f(t, b, func(opts broker.QueueOptions) error {
				c, err := consumer.New(b.ctx, b.conn, consumer.Config{Queue: b.queue, QueueOptions: opts})
				if err == nil {
					err = c.Close(b.ctx)
				}
				return err
			})
		})
	})
	t.Run("DeclareQueue", func(t *testing.T) {
		eachBed(t, func(t *testing.T, b *bed) {
			f(t, b, func(opts broker.QueueOptions) error { return b.conn.DeclareQueue(b.ctx, b.queue, opts) })
		})
	})
}

func (b *bed) wantTopology(queue, dlq, dlx bool) {
	b.t.Helper()
	if got, want := [3]bool{mq.Exists(b.t, b.queue), mq.Exists(b.t, b.dlq), b.hasExchange(b.queue + ".dlx")}, [3]bool{queue, dlq, dlx}; got != want {
		b.t.Errorf("Q, Q.dlq and Q.dlx exist: %v, want %v", got, want)
	}
}

// refusedOptions are those that only the broker finds fault with.
func refusedOptions(b *bed) map[string]broker.QueueOptions {
	kind := broker.QueueType(b.kind)
	return map[string]broker.QueueOptions{
		"x-expires":                  {Type: kind, Args: map[string]any{"x-expires": "soon"}},
		"declare the exchange first": {Type: kind, Bindings: []broker.Binding{{Exchange: mq.Exchange(b.t)}}},
		"x-match":                    {Type: kind, Bindings: []broker.Binding{{Exchange: "amq.headers", Args: map[string]any{"x-match": "some"}}}},
	}
}

func TestAFailedDeclarationLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	eachWayToDeclare(t, func(t *testing.T, b *bed, declare func(broker.QueueOptions) error) {
		refused := refusedOptions(b)
		delete(refused, "x-match") // which is refused only once the queue exists
		for says, opts := range refused {
			dialWantErr(t, declare(opts), says)
			b.wantTopology(false, false, false)
		}
		b.must(declare(b.cfg.QueueOptions))
		b.wantTopology(true, true, true)
	})
}

func TestAFailedDeclarationAddsNothingToAnExistingQueue(t *testing.T) {
	t.Parallel()
	eachWayToDeclare(t, func(t *testing.T, b *bed, declare func(broker.QueueOptions) error) {
		mq.Declare(t, b.queue, b.kind, nil)
		refused := refusedOptions(b)
		refused["x-queue-type"] = broker.QueueOptions{Type: map[string]broker.QueueType{"classic": broker.Quorum, "quorum": broker.Classic}[b.kind]}
		for _, opts := range refused {
			if declare(opts) == nil {
				t.Fatalf("%+v was accepted", opts)
			}
			b.wantTopology(true, false, false)
		}
	})
}

func TestAFailedDeclarationDeletesNothingThatExisted(t *testing.T) {
	t.Parallel()
	eachWayToDeclare(t, func(t *testing.T, b *bed, declare func(broker.QueueOptions) error) {
		b.must(declare(b.cfg.QueueOptions))
		for _, queue := range []bool{true, false} {
			for says, opts := range refusedOptions(b) {
				if !queue && says == "x-match" { // it would create the queue
					continue
				}
				if declare(opts) == nil {
					t.Fatalf("%+v was accepted", opts)
				}
				b.wantTopology(queue, true, true)
			}
			mq.Delete(t, b.queue)
		}
	})
}

func TestAFailedDeclarationKeepsAQueueThatAnotherProcessHasDeclared(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		s, other, exchange := snagged(b), b.dial(b.url), mq.Exchange(t)
		b.foreignExchange(exchange, "fanout")
		s.hold(queueBind, 1, 0) // that of Q.dlq, by when it has seen that Q is missing
		failed := dialAsync(func() error { return b.conn.DeclareQueue(b.ctx, b.queue, refusedOptions(b)["x-match"]) })
		b.holds(b.dlq, 0)
		b.cfg.QueueOptions.Bindings = []broker.Binding{{Exchange: exchange}}
		b.must(other.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
		releaseNextCall(t, s)
		dialWantErr(t, <-failed, "x-match")
		b.wantTopology(true, true, true)
		mq.Publish(t, exchange, "", amqp.Publishing{})
		b.holds(b.queue, 1)
	})
}

func TestANewQueueNeverLacksItsDeadLetterQueue(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		s := snagged(b)
		s.hold(queueBind, 1, 0)
		done := dialAsync(func() error { return b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions) })
		b.holds(b.dlq, 0)
		b.wantTopology(false, true, true)
		releaseNextCall(t, s)
		b.must(<-done)
		mq.Publish(t, b.queue+".dlx", "", amqp.Publishing{})
	})
}

func releaseNextCall(t *testing.T, s *snag) {
	t.Helper()
	rig.Eventually(t, "a call is held", func() bool { return s.releaseFirst(1) })
}

func TestAFailedDeclareExchangeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	b, exchange := newBed(t, "classic"), mq.Exchange(t)
	for _, existed := range []bool{false, true} {
		for says, opts := range refusedOptions(b) {
			if opts.Bindings == nil {
				continue
			}
			dialWantErr(t, b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Bindings: opts.Bindings}), says)
			if b.hasExchange(exchange) != existed {
				t.Errorf("after %q the exchange exists: %t", says, !existed)
			}
		}
		b.foreignExchange(exchange, "direct")
	}
}
