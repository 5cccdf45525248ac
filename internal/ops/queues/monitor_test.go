package queues

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/loss"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/internal/topology"
)

// shop starts a queue of each kind, and returns their names.
func (s *scene) shop() []string {
	s.work(consumer.Config{Queue: "calm"})
	s.work(consumer.Config{Queue: "payments", RemoteControl: true})
	s.work(consumer.Config{Queue: "orders", Partitions: 2, RemoteControl: true})
	s.read("billing", 2)
	s.declare("unread")
	s.send("unread", "a", "b")
	s.send("payments", "retry", "retry", "dead")
	s.schedule("payments")
	s.send("events-1", "dead")
	time.Sleep(time.Second)
	return []string{"calm", "events@billing", "orders", "payments", "unread"}
}

var shopRows = []string{
	"unread 2 0 0 0 0 0 [no consumers]", "events@billing - - - - - 1 [dead letters]", "payments 0 1 2 1 0 1 [dead letters]",
	"calm 0 1 0 0 0 0", "orders 0 2 0 0 0 0",
}

func TestReadPutsTroubleFirst(t *testing.T) {
	inScene(t, func(s *scene) {
		names := append(s.shop(), "typo", "events", "events@typo", "calm")
		before := s.names()
		view, err := Read(s.ctx, s.conn, Config{Names: names}, time.Minute)
		s.must(err)
		s.shows(view, slices.Concat([]string{"typo - - - - - - [does not exist]"}, shopRows[:3],
			[]string{"events@typo - - - - - - [no sign of this group]", "events - - - - - - [a stream, with no group named]"}, shopRows[3:])...)
		s.equal("the missing queue is ErrNotFound", errors.Is(view.Queues[0].Err, broker.ErrNotFound), true)
		orders := view.Queues[len(view.Queues)-1]
		s.equal("the partitions, and those of the worker", fmt.Sprint(orders.Partitions, orders.Workers[0].Partitions), "2 [0 1]")
		s.equal("the names after looking", s.names(), before)
	})
}

func TestTheAPIFindsQueuesAndSparesTheLog(t *testing.T) {
	inScene(t, func(s *scene) {
		s.shop()
		m := s.monitor(Config{Management: s.api()})
		s.shows(m.View(), shopRows...)
		before := s.logged.Load()
		watch(m, 2*watchedListInterval)
		s.equal("errors in the broker's log", s.logged.Load()-before, 0)
	})
}

func TestTheListOfQueuesFollowsTheAPI(t *testing.T) {
	inScene(t, func(s *scene) {
		m := s.monitor(Config{Management: s.api()})
		s.declare("new")
		s.shows(watch(m, 20*time.Second), "new 0 0 0 0 0 0")
		s.apiDown.Store(true)
		view := watch(m, 20*time.Second)
		s.equal("queues and error while the API is down", fmt.Sprint(len(view.Queues), errors.Is(view.ManagementErr, check.ErrUnchecked)), "1 true")
		s.apiDown.Store(false)
		s.equal("the error once it is back", watch(m, 80*time.Second).ManagementErr, nil)
	})
}

func TestADangerBelongsToItsQueue(t *testing.T) {
	t.Parallel()
	findings := []check.Finding{{Level: check.Warning, Queue: "q"}, {Level: check.Danger, Queue: "other", Others: []string{"q-1.retry.1s"}}}
	for _, name := range []string{"q.dlq", "q-2", "q2", "s-0", "s@other.dlq"} {
		findings = append(findings, check.Finding{Level: check.Danger, Queue: name})
	}
	for whole, want := range map[target]string{
		{name: "q", kind: plainQueue, partitions: 0}: "[q.dlq]", {name: "q", kind: partitionedQueue, partitions: 2}: "[other q.dlq]", {name: "s@g", kind: streamGroup, partitions: 1}: "[s-0]",
	} {
		queue := newTracked(nil, whole.name, "")
		queue.last.value.target = whole
		var got []string
		for _, f := range queue.facts(time.Now(), findings).dangers {
			got = append(got, f.Queue)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%v has the dangers of %v, want %s", whole, got, want)
		}
	}
}

func TestMissingNamesAreAskedForRarely(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		m := s.monitor(Config{Names: []string{"q", "typo"}})
		watch(m, 4*time.Minute)
		before := s.logged.Load()
		watch(m, maxPause)
		if n := s.logged.Load() - before; n > 15 {
			s.Errorf("%d errors in the log in %v, which is more than one for each missing name", n, maxPause)
		}
		time.Sleep(2 * watchedFor)
		before = s.logged.Load()
		time.Sleep(2 * maxPause)
		s.equal("errors in the log while nobody looks", s.logged.Load()-before, 0)

		s.declare("typo")
		s.shows(watch(m, 5*time.Second), "q 0 0 0 0 0 0", "typo 0 0 0 0 0 0")
	})
}

func TestAQueueIsDeletedAndComesBackWithPartitions(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		s.send("q.dlq", "a")
		m := s.monitor(Config{Names: []string{"q"}})
		s.must(s.app.DeleteQueue(s.ctx, "q", broker.DeleteQueueOptions{KeepDeadLetters: true}))
		s.shows(watch(m, 5*time.Second), "q - - - - - 1 [does not exist] [dead letters]")
		s.must(s.app.DeclarePartitions(s.ctx, "q", 2, broker.QueueOptions{}))
		s.send("q-1", "a")
		s.must(m.Refresh(s.ctx))
		s.shows(m.View(), "q 1 0 0 0 0 1 [no consumers] [dead letters]")
		s.must(s.app.DeleteQueue(s.ctx, "q-0", broker.DeleteQueueOptions{}))
		s.shows(watch(m, 5*time.Second), "q 1 0 0 0 0 1 [a partition does not exist] [no consumers] [dead letters]")
	})
}

func TestAnOutageLeavesAGap(t *testing.T) {
	inScene(t, func(s *scene) {
		s.work(consumer.Config{Queue: "q", RemoteControl: true})
		m := s.monitor(Config{Names: []string{"q"}})
		s.server.RefuseConnections(true)
		s.server.DropConnections()
		last := watch(m, 5*time.Second).At
		if err := m.Refresh(s.ctx); err == nil || !watch(m, time.Minute).At.Equal(last) {
			s.Errorf("there is a reading with no broker; Refresh returned %v", err)
		}
		s.server.RefuseConnections(false)
		view := watch(m, 30*time.Second)
		s.shows(view, "q 0 1 0 0 0 0")
		q := view.Queues[0]
		s.equal("workers, and a gap", fmt.Sprint(len(q.Workers), slices.ContainsFunc(q.History, func(s Sample) bool { return s.Ready == nil })), "1 true")
	})
}

func TestCountsGoOnDuringAMemoryAlarm(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		s.send("q", "a")
		s.server.BlockPublishers(true)
		m := s.monitor(Config{Names: []string{"q"}})
		view := watch(m, 10*time.Second)
		s.shows(view, "q 1 0 0 0 0 0 [no consumers]")
		s.equal("the workers are unknown", view.Queues[0].WorkersErr != nil, true)
		s.server.BlockPublishers(false)
		s.equal("the error after the alarm", watch(m, 10*time.Second).Queues[0].WorkersErr, nil)
	})
}

func TestHeldLettersAreStillCounted(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		s.send("q.dlq", "a", "b", "c")
		m := s.monitor(Config{Management: s.api()})
		watch(m, 10*time.Second)
		before := s.logged.Load()

		session, err := handle.Link(s.app).Consume.Session(s.ctx)
		s.must(err)
		ch := loss.Announce(session, "q.dlq")
		var last amqp.Delivery
		for range 2 {
			last, _, err = ch.Get("q.dlq", false)
			s.must(err)
		}
		s.shows(watch(m, 5*time.Second), "q 0 0 0 0 0 3 [dead letters]")
		s.must(last.Ack(false))
		time.AfterFunc(releaseTime/2, func() { _ = ch.Close() })
		s.must(m.Refresh(s.ctx))
		s.shows(m.View(), "q 0 0 0 0 0 2 [dead letters]")
		s.equal("errors in the broker's log", s.logged.Load()-before, 0)
	})
}

func TestLettersThatAnotherProgramRemovesAreNotCounted(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		s.send("q.dlq", "a")
		m := s.monitor(Config{Names: []string{"q"}})
		s.must(s.app.WithChannel(s.ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueuePurge("q.dlq", false)
			return err
		}))
		s.shows(watch(m, 5*time.Second), "q 0 0 0 0 0 0")
	})
}

func TestGrowthIsTrouble(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		m := s.monitor(Config{Names: []string{"q"}})
		s.send("q.dlq", "a")
		for range 30 {
			s.send("q", "a")
			watch(m, 2*time.Second)
		}
		s.shows(watch(m, 2*time.Second), "q 30 0 0 0 0 1 [no consumers] [dead letters growing] [backlog growing]")
		s.shows(watch(m, deadGrowthTime), "q 30 0 0 0 0 1 [no consumers] [dead letters]")
	})
}

func TestLocalWorkersAreShownOnce(t *testing.T) {
	inScene(t, func(s *scene) {
		optedIn, _ := s.work(consumer.Config{Queue: "q", RemoteControl: true})
		stuck := health.Status{Name: "q", State: health.Stuck}
		stuck.Acked = 7
		cfg := Config{More: func() []string { return []string{"q"} }, Local: func() []health.Status { return []health.Status{stuck, optedIn.Status()} }}
		view, err := Read(s.ctx, s.conn, cfg, time.Minute)
		s.must(err)
		s.shows(view, "q 0 1 0 0 0 0 [1 worker stuck]")
		s.equal("workers", len(view.Queues[0].Workers), 2)
	})
}

func TestOnlyMaxQueuesAreKept(t *testing.T) {
	t.Parallel()
	m := &Monitor{observer: remote.NewObserver(nil)}
	for i := range MaxQueues + 3 {
		m.cfg.Names = append(m.cfg.Names, fmt.Sprint("q", i))
	}
	names, leftOut := m.names(nil)
	if m.track(names); len(m.queues) != MaxQueues || leftOut != 3 {
		t.Errorf("%d are read, and %d left out", len(m.queues), leftOut)
	}
	if m.track(names[:1]); len(m.queues) != 1 {
		t.Errorf("%d are kept for one name", len(m.queues))
	}
}

func TestAMonitorReleasesANameThatItNoLongerReads(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("old")
		s.declare("new")
		name := "old"
		m := NewMonitor(s.conn, Config{More: func() []string { return []string{name} }})
		defer m.observer.Close()
		workers := topology.ControlOf("old").Workers
		s.must(m.Refresh(s.ctx))
		s.equal("bound while it is read", len(s.server.BoundQueues(workers)), 1)
		name = "new"
		s.must(m.Refresh(s.ctx))
		s.equal("bound afterwards", len(s.server.BoundQueues(workers)), 0)
	})
}

func TestRefreshEndsWithItsContext(t *testing.T) {
	inScene(t, func(s *scene) {
		s.declare("q")
		m := NewMonitor(s.conn, Config{Names: []string{"q"}})
		defer m.observer.Close()
		ctx, cancel := context.WithTimeout(s.ctx, time.Millisecond) // the workers have longer to answer
		defer cancel()
		s.equal("Refresh", m.Refresh(ctx), context.DeadlineExceeded)
		s.must(m.Refresh(s.ctx))
		s.shows(m.View(), "q 0 0 0 0 0 0")
	})
}
