package integration_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	connhandle "github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
)

// inherit gives the bed a queue of another program's, which dead-letters to a
// direct exchange with the key "dead". The names are short, so that the broker's
// replies are whole.
func (b *bed) inherit() (exchange, parked string) {
	b.t.Helper()
	b.queue = b.queue[len(b.queue)-10:]
	exchange, parked = b.queue+".parking", mq.Queue(b.t)
	b.cfg.Queue, b.dlq = b.queue, b.queue+".dlq"
	b.t.Cleanup(func() {
		_ = b.conn.Close()
		for _, queue := range []string{b.queue, b.dlq, b.queue + ".suspects"} {
			mq.Delete(b.t, queue)
		}
		b.dropExchange(exchange)
		b.dropExchange(b.queue + ".dlx")
	})
	b.foreignExchange(exchange, "direct")
	mq.Declare(b.t, parked, "classic", nil)
	b.must(mq.Channel(b.t).QueueBind(parked, "dead", exchange, false, nil))
	mq.Declare(b.t, b.queue, b.kind, amqp.Table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": "dead"})
	return exchange, parked
}

// parksIn checks that a handler's dead letter reaches parked and leaves the bed's queue.
func (b *bed) parksIn(parked string) {
	b.t.Helper()
	id := mq.Fill(b.t, b.queue, 1)[0]
	w := b.run(deadLetterAll)
	if d := mq.Take(b.t, parked, 1)[0]; d.MessageId != id || d.Headers["ackq-attempt"] != int64(1) {
		b.t.Errorf("parked %q with %v", d.MessageId, d.Headers)
	}
	b.must(w.stop(b.t))
	b.holds(b.queue, 0)
}

func TestDeadLettersTakeTheKeyOfAnExistingQueue(t *testing.T) {
	t.Parallel()
	for _, noDeclare := range []bool{false, true} {
		t.Run(fmt.Sprint("NoDeclare=", noDeclare), func(t *testing.T) {
			eachBed(t, func(t *testing.T, b *bed) {
				exchange, parked := b.inherit()
				wrong := mq.Queue(t) // where the message's own key leads
				mq.Declare(t, wrong, "classic", nil)
				b.must(mq.Channel(t).QueueBind(wrong, b.queue, exchange, false, nil))
				// As in docs/migrating.md.
				b.cfg.QueueOptions = broker.QueueOptions{Type: broker.QueueType(b.kind), DeadLetterExchange: exchange}
				b.cfg.NoDeclare = noDeclare
				b.parksIn(parked)
			})
		})
	}
}

func TestNoDeclareFindsTheDeadLetterExchangeOfAnExistingQueue(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		_, parked := b.inherit()
		b.cfg.NoDeclare = true
		b.parksIn(parked)
		if mq.Exists(t, b.dlq) {
			t.Error("it declared a queue")
		}
	})
}

// A consumer looks only at a queue that it has just consumed, so no public call meets this moment at will.
func TestLookingForTheDeadLetterKeyCreatesNoQueue(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		q, err := topology.NewQueue(b.queue, topology.Options[broker.QueueType, broker.Binding](b.cfg.QueueOptions))
		b.must(err)
		_, err = link.Do(b.ctx, connhandle.Link(b.conn).Consume, func(s *link.Session) (topology.Target, error) {
			return topology.FindDeadLetterTarget(s, &q, false)
		})
		if link.Code(err) != amqp.PreconditionFailed || mq.Exists(t, b.queue) {
			t.Errorf("it declared the queue, or failed with %v", err)
		}
	})
}

func TestAStrandedDeadLetterSaysWhereItWasSent(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		exchange, parked := b.inherit()
		b.must(mq.Channel(t).QueueUnbind(parked, "dead", exchange, nil))
		b.cfg.QueueOptions.DeadLetterExchange = exchange
		mq.Fill(t, b.queue, 1)
		w := b.run(deadLetterAll)
		rig.Eventually(t, "Status names the place and the fix", func() bool {
			err := w.Status().Err
			return errors.Is(err, publisher.ErrUnroutable) && strings.Contains(err.Error(), "DeadLetterKey") &&
				strings.Contains(err.Error(), fmt.Sprintf(`cannot dead-letter to exchange %q with routing key "dead"`, exchange))
		})
		b.must(mq.Channel(t).QueueBind(parked, "dead", exchange, false, nil))
		b.holds(parked, 1)
		rig.Eventually(t, "the trouble is over", func() bool { return w.Status().Err == nil })
	})
}

func TestAConsumerWithNoCopyWaitingHasNoTroubleWithThePublishingSocket(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	c := b.consumer()
	mq.Fill(t, b.queue, 1)
	e := b.next(c)
	b.proxy.Refuse(true) // the consuming socket is open already
	if _, err := publisher.New(dialCtx(t, dialBrief), b.conn, publisher.Config{}); err == nil {
		t.Fatal("the publishing socket connected")
	}
	if err := c.Status().Err; err != nil {
		t.Errorf("with no copy to send, Status has %v", err)
	}
	b.must(e.DeadLetter(errBoom))
	rig.Eventually(t, "Status says why the copy waits", func() bool {
		return strings.Contains(fmt.Sprint(c.Status().Err), "cannot send a retry or dead letter: not connected")
	})
	b.proxy.Refuse(false)
	b.holds(b.dlq, 1)
	rig.Eventually(t, "the trouble is over", func() bool { return c.Status().Err == nil })
}
