package queues

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
)

func (s *scene) pause(name string, paused bool) PauseResult {
	s.Helper()
	result, err := Pause(s.ctx, s.conn, name, paused)
	s.must(err)
	return result
}

func TestPauseSaysWhoFollows(t *testing.T) {
	inScene(t, func(s *scene) {
		s.work(consumer.Config{Queue: "q", RemoteControl: true})
		_, stopOther := s.work(consumer.Config{Queue: "q"})
		s.work(consumer.Config{Queue: "orders", Partitions: 2, RemoteControl: true})
		s.read("billing", 0)
		s.equal("q", s.pause("q", true), PauseResult{Workers: 1, Others: 1})
		s.equal("orders", s.pause("orders", true), PauseResult{Workers: 1})
		s.equal("the group", s.pause("events@billing", true), PauseResult{Workers: 1})

		m := s.monitor(Config{Names: []string{"events@billing", "orders", "q"}})
		s.shows(m.View(), "events@billing - - - - - 0 [paused]", "orders 0 0 0 0 0 0 [paused]", "q 0 1 0 0 0 0 [paused, but still has 1 consumer]")
		stopOther()
		s.send("q", "a")
		s.must(m.Pause(s.ctx, "events@billing", false))
		s.pause("orders", false)
		s.shows(watch(m, 10*time.Second), "q 1 0 0 0 0 0 [paused]", "events@billing - - - - - 0", "orders 0 2 0 0 0 0")
	})
}

func TestSendRetriesOfEachKind(t *testing.T) {
	inScene(t, func(s *scene) {
		s.shop()
		s.send("orders-1", "retry")
		s.send("events-0", "retry")
		time.Sleep(time.Second)
		for name, want := range map[string]int{"payments": 2, "orders": 1, "events@billing": 1, "calm": 0} {
			last := 0
			sent, err := SendRetries(s.ctx, s.conn, name, func(n int) { last = n })
			s.must(err)
			s.equal("sent and progress of "+name, []int{sent, last}, []int{want, want})
		}
		workers, err := Workers(s.ctx, s.conn, []string{"payments", "orders", "events@billing"})
		s.must(err)
		s.equal("acked", []int64{workers["payments"][0].Acked, workers["orders"][0].Acked, workers["events@billing"][0].Acked}, []int{2, 1, 1})
		status, err := ReadStatus(s.ctx, s.conn, "payments", StatusOptions{Timeout: time.Minute})
		s.must(err)
		s.equal("retrying and scheduled", []int{*status.Retrying, status.Scheduled}, []int{0, 1})
	})
}

func TestOnlyAWholeQueueCanBeChanged(t *testing.T) {
	inScene(t, func(s *scene) {
		s.must(s.app.DeclarePartitions(s.ctx, "orders", 2, broker.QueueOptions{}))
		s.read("billing", 0)
		before := s.names()
		for name, want := range map[string]string{
			"typo": "check the name", "orders-1": "name the whole queue", "events": "events@GROUP", "ackq.delay.dlq": "all queues share", "orders\r": "line break",
		} {
			_, pauseErr := Pause(s.ctx, s.conn, name, true)
			_, retryErr := SendRetries(s.ctx, s.conn, name, nil)
			_, workersErr := Workers(s.ctx, s.conn, []string{name})
			_, retireErr := Retire(s.ctx, s.conn, name, RetireOptions{Force: true})
			for i, err := range []error{pauseErr, retryErr, workersErr, retireErr} {
				if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, broker.ErrNotFound) != (name == "typo") {
					s.Errorf("call %d for %q returned %v", i, name, err)
				}
			}
		}
		s.equal("the names afterwards", s.names(), before)
	})
}

func TestAPartOfAQueueIsSteeredOnlyIfItHasWorkers(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		_, pauseErr := Pause(s.ctx, s.conn, "q.dlq", true)
		_, retryErr := SendRetries(s.ctx, s.conn, "q.dlq", nil)
		for _, err := range []error{pauseErr, retryErr} {
			if err == nil || !strings.Contains(err.Error(), "ackq dlq replay q") {
				s.Errorf("got %v", err)
			}
		}
		s.work(consumer.Config{Queue: "q.dlq", NoDeclare: true, RemoteControl: true})
		s.equal("the workers that pause", s.pause("q.dlq", true).Workers, 1)
		s.equal("the workers that resume", s.pause("q.dlq", false).Workers, 1)
	})
}

func TestASharedNameStandsForBothQueues(t *testing.T) {
	inScene(t, func(s *scene) {
		_, stop := s.work(consumer.Config{Queue: "q"})
		s.send("q", "retry")
		time.Sleep(time.Second)
		stop()
		s.work(consumer.Config{Queue: "q", Partitions: 2, RemoteControl: true})
		s.send("q-0", "retry")
		s.send("q", "a")
		time.Sleep(time.Second)
		for _, cfg := range []Config{{Names: []string{"q"}}, {Management: s.api()}} {
			s.shows(s.monitor(cfg).View(), "q 1 2 1 0 0 0 [the plain queue has no consumer]")
		}
		sent, err := SendRetries(s.ctx, s.conn, "q", nil)
		s.must(err)
		s.equal("sent", sent, 2)
		s.work(consumer.Config{Queue: "q", Partitions: 2})
		s.pause("q", true)
		time.Sleep(10 * time.Second)
		s.equal("the consumers that go on", s.pause("q", true).Others, 2)
	})
}

func TestTemporaryQueuesCanBeSteered(t *testing.T) {
	inScene(t, func(s *scene) {
		s.work(consumer.Config{Queue: "mine", QueueOptions: broker.QueueOptions{Exclusive: true}, RemoteControl: true})
		s.send("mine", "retry")
		time.Sleep(time.Second)
		sent, err := SendRetries(s.ctx, s.conn, "mine", nil)
		s.must(err)
		workers, err := Workers(s.ctx, s.conn, []string{"mine"})
		s.must(err)
		s.equal("sent, listed, paused and resumed", []int{sent, len(workers["mine"]), s.pause("mine", true).Workers, s.pause("mine", false).Workers}, []int{1, 1, 1, 1})

		c, stop := s.work(consumer.Config{Queue: "brief", QueueOptions: broker.QueueOptions{AutoDelete: true}, RemoteControl: true})
		s.pause("brief", true)
		stop()
		s.must(c.Close(s.ctx))
		s.equal("it exists", hasQueue(s.ctx, s.conn, "brief"), false)
		s.pause("brief", false)
		s.equal("it is paused", isPaused(s.ctx, s.conn, "brief"), false)
	})
}
