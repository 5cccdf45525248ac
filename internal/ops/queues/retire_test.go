package queues

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/stream"
)

// refuses checks that Retire deletes nothing, and says why.
func (s *scene) refuses(name string, cause error, want string) {
	s.Helper()
	before := s.names()
	if _, err := Retire(s.ctx, s.conn, name, RetireOptions{}); !errors.Is(err, cause) || !strings.Contains(err.Error(), want) {
		s.Errorf("retiring %q returned %v, want %q", name, err, want)
	}
	s.equal("the names after a refusal", s.names(), before)
}

func (s *scene) retire(name string, force bool) Plan {
	s.Helper()
	plan, err := Retire(s.ctx, s.conn, name, RetireOptions{Force: force})
	s.must(err)
	return plan
}

// operate begins an operation on a dead-letter queue.
func (s *scene) operate(deadQueue string) (end func()) {
	session, err := handle.Link(s.app).Consume.Session(s.ctx)
	s.must(err)
	ch := loss.Announce(session, deadQueue)
	return func() { s.must(ch.Close()) }
}

func TestRetireRefusesWhileAnyPartHoldsAMessage(t *testing.T) {
	inScene(t, func(s *scene) {
		empty := s.names()
		for part, want := range map[string]string{
			"q": "1 message", "q.dlq": "1 dead letter", "q.suspects": "1 crash suspect", "q.retry.64s": "1 retry", "q.originals.dlq": "1 original",
		} {
			if s.declare("q"); !slices.Contains(s.names(), part) {
				s.declareAlone(part)
			}
			s.send(part, "a")
			s.refuses("q", broker.ErrNotEmpty, `"`+part+`" holds `+want)
			s.equal("the messages that are lost", s.retire("q", true).Messages, 1)
			s.equal("what is left", s.names(), empty)
			s.app.ForgetQueue("q")
			s.app.ForgetQueue(part)
		}
		s.declare("q")
		s.schedule("q")
		s.refuses("q", broker.ErrNotEmpty, "The shared delay queues hold 1 scheduled message")
		s.equal("the messages that stay", s.retire("q", true).Delayed(), 1)
		s.equal("what is left", s.names(), empty)
	})
}

func TestRetireRefusesWhileInUse(t *testing.T) {
	inScene(t, func(s *scene) {
		s.work(consumer.Config{Queue: "q"})
		s.refuses("q", broker.ErrInUse, `"q" has 1 consumer`)

		s.work(consumer.Config{Queue: "paused", RemoteControl: true})
		s.pause("paused", true)
		s.refuses("paused", broker.ErrInUse, "1 running worker")

		s.work(consumer.Config{Queue: "orders", Partitions: 2})
		s.refuses("orders", broker.ErrInUse, `"orders-1" has 1 consumer`)

		s.read("billing", 2)
		s.refuses("events@billing", broker.ErrInUse, `holds the lock "events-1@billing.lock"`)

		s.declare("read")
		defer s.operate("read.dlq")()
		s.refuses("read", broker.ErrInUse, `An operation is reading "read.dlq"`)
	})
}

func TestRetireDeletesAllOfAQueueAndNothingElse(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q2", "q-0", "q.eu", "orders-2")
		s.must(s.app.DeclareExchange(s.ctx, "q.members", broker.ExchangeOptions{}))
		s.must(stream.Declare(s.ctx, s.app, "events", stream.Options{Partitions: 2}))
		s.read("audit", 2)
		s.schedule("q2")
		s.pause("q2", true)
		others := s.names()

		_, stopPlain := s.work(consumer.Config{Queue: "q", RemoteControl: true})
		_, stopPartitioned := s.work(consumer.Config{Queue: "orders", Partitions: 2, RemoteControl: true})
		stopGroup := s.read("billing", 2)
		s.send("q", "retry")
		s.send("orders-1", "retry")
		time.Sleep(time.Second)
		for name, stop := range map[string]func(){"q": stopPlain, "orders": stopPartitioned, "events@billing": stopGroup} {
			_, err := SendRetries(s.ctx, s.conn, name, nil)
			s.must(err)
			stop()
			s.declareAlone(name+".originals.dlq", name+".retry.125ms")
			s.operate(name + ".dlq")()
			s.operate(name + ".originals.dlq")()
			s.pause(name, true)
			s.equal("the exchanges that are kept", s.retire(name, false).Kept, []string{})
			if _, err := PlanRetire(s.ctx, s.conn, name, RetireOptions{}); !errors.Is(err, broker.ErrNotFound) {
				s.Errorf("after %q is retired, its plan returns %v", name, err)
			}
		}
		s.equal("what is left", s.names(), others)
	})
}

func TestRetireLeavesWhatAnotherQueueUses(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q", "q.originals")
		s.must(s.app.DeclareQueue(s.ctx, "audit", broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: "q.dlx"}}}))
		if _, err := Retire(s.ctx, s.conn, "q.dlq", RetireOptions{Force: true}); err == nil || !strings.Contains(err.Error(), `belongs to "q"`) {
			s.Errorf("retiring a dead-letter queue returned %v", err)
		}
		s.equal("the exchanges that are kept", s.retire("q", true).Kept, []string{"q.dlx"})
		queues, _, _ := s.server.Names()
		s.equal("the queues", queues, []string{"audit", "q.originals", "q.originals.dlq"})
	})
}

func TestRetireFinishesWhatWasHalfDeleted(t *testing.T) {
	inScene(t, func(s *scene) {
		empty := s.names()
		s.declare("q")
		s.must(s.app.DeleteQueue(s.ctx, "q", broker.DeleteQueueOptions{KeepDeadLetters: true}))
		s.retire("q", false)
		s.equal("what is left", s.names(), empty)
	})
}
