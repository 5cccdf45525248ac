package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/stream"
)

func TestStatusOfManyQueues(t *testing.T) {
	s := newOrders(t)
	s.parkThree()
	s.send("orders-1", envelope.Message{})
	s.must(s.conn.DeclareQueue(s.ctx, "calm", broker.QueueOptions{}))
	s.ackq("status", "calm", "q", "typo", "orders").exits(exitNotFound).
		prints("TROUBLE typo - - - - - - does not exist orders 1 0 0 0 0 0 no consumers q 0 0 0 0 0 3 dead letters calm 0 0 0 0 0 0 -").says(`"typo"`)
	s.ackq("status", "calm", "q", "--json").exits(exitOK).prints(`"queue":"q","stream":false,"partition_count":0,"paused":false,"ready":0,"consumers":0,` +
		`"retrying":0,"scheduled":0,"suspects":0,"dead_letter_queue":"q.dlq","dead_letters":3,"workers":0,"troubles":[{"serious":false,"label":"dead letters",`)
}

func TestStatusThroughTheManagementAPI(t *testing.T) {
	s := newScene(t)
	answers := policyOn("^q.dlq$", `{"expires":5}`)
	answers["queues"] = `[{"name":"q","type":"quorum"},{"name":"q.dlq","type":"quorum"},{"name":"deleted","type":"quorum"}]`
	s.ackq("status", s.management(answers)).exits(exitOK).prints("q 0 0 0 0 0 0 check found", `danger: "q.dlq"`, "rabbitmqctl set_policy")
	s.ackq("status", s.management(answers), "--json").exits(exitOK).prints(`{"finding":{"level":"danger"`)
	s.ackq("status", s.management(nil)).exits(exitOK).says("the vhost has no queues")

	refused := s.management(map[string]string{"token": "other"})
	s.ackq("status", refused).exits(exitUnavailable).says("refuses the login")
	s.ackq("status", refused, "--watch").exits(exitUnavailable).says("refuses the login")
	s.ackq("status", "q", refused).exits(exitOK).prints("q 0 0 0 0 0 0 -").says("refuses the login")
}

func TestStatusOfAStreamsGroup(t *testing.T) {
	s := newScene(t)
	s.must(stream.Declare(s.ctx, s.conn, "events", stream.Options{}))
	s.must(s.conn.DeclareQueue(s.ctx, "events@billing.dlq", broker.QueueOptions{NoDeadLetter: true}))
	s.send("events@billing.dlq", envelope.Message{})
	s.ackq("status", "events@billing").exits(exitOK).prints("events@billing - - - - - 1 dead letters")
	s.ackq("status", "events@typo").exits(exitNotFound)
	s.ackq("pause", "events@typo").exits(exitOK).says("no sign of the group", "ackq resume events@typo")
}

func TestStatusWatch(t *testing.T) {
	s := newScene(t)
	w := s.ackq("status", "q", "--watch")
	s.until("it shows the queue", func() bool { return strings.Contains(w.stdout.String(), "▁ 0") })
	s.send("q", envelope.Message{})
	s.broker.DropConnections()
	s.until("it shows the message", func() bool { return strings.Contains(w.stdout.String(), "█ 1") })
	w.signal()
	w.exits(exitOK).prints("no consumers")
}

func TestChart(t *testing.T) {
	var history []queues.Sample
	for _, n := range []int{0, 1, 1, 50, 100} {
		history = append(history, queues.Sample{Counts: queues.Counts{Ready: &n}})
	}
	history[2].Ready = nil
	if got := strings.TrimSpace(chart(history, func(c queues.Counts) *int { return c.Ready })); got != "▁▂ ▅█" {
		t.Errorf("got %q", got)
	}
}

func TestPauseAndWorkers(t *testing.T) {
	s := newScene(t)
	s.ackq("pause", "q").exits(exitOK).prints("paused q, with 0 workers following").says("--remote-control")
	s.send("q", envelope.Message{ID: "a"})
	w := s.ackq("work", "q", "--remote-control", "--", "true")
	s.until("the worker answers", func() bool {
		return strings.Contains(s.ackq("workers", "q").exits(exitOK).stdout.String(), "ackq resume q")
	})
	s.ackq("status", "q").exits(exitOK).prints("ready 1 q (0 consumers, paused)")
	s.ackq("resume", "q", "--json").exits(exitOK).prints(`{"queue":"q","paused":false,"workers":`, `"other_consumers":0}`)
	s.must(s.broker.WaitIdle(s.ctx, "q"))
	s.until("it has acked the message", func() bool {
		return strings.Contains(s.ackq("workers", "q", "--json").exits(exitOK).stdout.String(), `"acked":1`)
	})
	w.signal()
	w.exits(exitOK)
}

func TestPauseWarnsOfWorkersThatHaveNotOptedIn(t *testing.T) {
	s := newScene(t)
	c, err := consumer.New(s.ctx, s.conn, consumer.Config{Queue: "q"})
	s.must(err)
	go func() { _ = c.Run(s.ctx, func(context.Context, *envelope.Envelope) error { return nil }) }()
	defer func() { s.must(c.Close(s.ctx)) }()
	s.until("it has subscribed", func() bool { info, _ := s.conn.Inspect(s.ctx, "q"); return info.Consumers == 1 })
	s.ackq("pause", "q").exits(exitOK).says("still has 1 consumer")
	s.ackq("workers", "q").exits(exitOK).says(`no worker of "q" has answered`)
}

func TestRetry(t *testing.T) {
	s := newScene(t)
	s.send("q", envelope.Message{ID: "a"})
	c, err := consumer.New(s.ctx, s.conn, consumer.Config{Queue: "q"})
	s.must(err)
	e, err := c.Next(s.ctx)
	s.must(err)
	s.must(e.RetryAfter(time.Hour, context.Canceled))
	s.must(c.Close(s.ctx))
	s.ackq("retry", "q").exits(exitOK).prints("sent 1 waiting message of q")
	s.until("it is back", func() bool { return len(s.messages("q")) == 1 })
	s.ackq("retry", "q", "--json").exits(exitOK).prints(`{"queue":"q","sent":0,"complete":true}`)
}

func TestRetire(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	answer := func(text string) process { return process{stdin: strings.NewReader(text), stdinIsTerminal: true} }
	s.ackq("retire", "q", "--dry-run").exits(exitOK).prints("dead letters 3 0 q.dlq", "would refuse to retire q")
	s.ackq("retire", "q", "--dry-run", "--force", "--yes").exits(exitOK).prints("would retire q")
	s.ackq("retire", "q", "--yes", "--json").exits(exitFailed).prints(`"messages":3,"kept":[],"dry_run":false,"retired":false}`).says(`"q.dlq" holds 3 dead letters`, "--force")
	s.start(answer("y\n"), "retire", "q").exits(exitFailed).says("nothing was deleted")
	s.start(answer("\n"), "retire", "q", "--force").exits(exitFailed).says("and 3 messages?")
	s.holds("q.dlq", "abc")
	s.start(answer("y\n"), "retire", "q", "--force").exits(exitOK).prints("retired q:")
	s.ackq("retire", "q", "--yes").exits(exitNotFound)
}

func TestPublishSetsTypeAndIDs(t *testing.T) {
	s := newScene(t)
	s.start(input("x\ny\n"), "publish", "q", "--id=a").exits(exitFailed).says("--id is for one message")
	s.start(input("x\n"), "publish", "q", "--id=a", "--type=paid", "--correlation-id=c").exits(exitOK)
	s.holds("q", "a")
	if m := s.messages("q")[0]; m.Type != "paid" || m.CorrelationID != "c" || string(m.Body) != "x" {
		t.Errorf("it sent %+v", m)
	}
}

func TestWrongUsageOnCall(t *testing.T) {
	s := newScene(t)
	for line, want := range map[string]string{
		"status q r --skip-retries": "one QUEUE", "status q r --dead-letter-queue=d": "one QUEUE", "status q --user=app": "--management-url",
		"status http://mq:15672": "--management-url", "workers": "one QUEUE or more", "pause": "takes QUEUE", "retry q r": "takes QUEUE",
		"retire q": "--yes", "publish q --type=": "empty", "scheduled list": "ACKQ_DATABASE_URL", "scheduled cancel": "one KEY or more",
	} {
		s.ackq(strings.Fields(line)...).exits(exitUsage).says(want)
	}
	for _, command := range []string{"workers", "pause", "resume", "retry"} {
		s.ackq(command, "typo").exits(exitNotFound).says("check the name")
	}
}

func TestJSONOutputIsOnlyJSON(t *testing.T) {
	s := newScene(t)
	for _, line := range []string{"publish q", "status q", "status q q", "pause q", "resume q", "retire q --dry-run", "retire q --force -y"} {
		out := s.start(input("x"), append(strings.Fields(line), "--json")...).exits(exitOK).stdout.String()
		if !json.Valid([]byte(out)) || strings.Count(out, "\n") != 1 {
			t.Errorf("%s printed %q", line, out)
		}
	}
}

func TestAnAlarmIsUnavailable(t *testing.T) {
	s := newScene(t)
	s.broker.BlockPublishers(true)
	defer s.broker.BlockPublishers(false)
	for _, c := range []*call{s.ackq("retry", "q"), s.ackq("workers", "q")} {
		c.exits(exitUnavailable).says("blocked publishing")
	}
}
