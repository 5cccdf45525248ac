package browser_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/transact"
)

func ack(_ context.Context, e *envelope.Envelope) error { return e.Ack() }

func TestAllQueuesOfAServiceWithTroubleFirst(t *testing.T) {
	s := newShop(t)
	s.fail(declined(1), declined(2))
	s.declare("reports")
	s.send("reports", order(1), order(2), order(3))
	svc, err := service.New(t.Context(), service.Config{URLs: []string{s.mq.URL(t)}, NoSignals: true, Environ: []string{}})
	must(t, err)
	svc.Handle(consumer.Config{Queue: "email"}, ack)
	svc.Handle(consumer.Config{Queue: "payments"}, ack)
	svc.Handle(consumer.Config{Queue: "shipments", Partitions: 3}, ack)
	ran := make(chan error, 1)
	go func() { ran <- svc.Run(context.Background()) }()
	t.Cleanup(func() { _ = svc.Close(); <-ran })

	b := openTab(t, s.serve(svc.Conn(), console.Config{Service: svc, Queues: []string{"reports"}}))
	b.lists("#queues .name", "reports", "payments", "email", "shipments")
	b.sees("#queue-reports", "no consumers 3 0")
	b.sees("#queue-payments [data-label^=Dead]", "2")
	b.sees("#queue-shipments", "3 partitions")
	b.sees("#summary", "1 queue in trouble")

	// The page keeps itself up to date, and keeps the focus.
	b.press("j")
	s.send("reports", order(4), order(5))
	b.lists("#queue-reports [data-label=Ready]", "5")
	if label := eval[string](b, `document.querySelector("#queue-reports .chart").ariaLabel`); !strings.HasPrefix(label, "at most 5 ") {
		t.Errorf("the chart is %q", label)
	}
	b.look("overview")
	b.leads(func() { b.press("\r") })
	b.sees("main", "reports", "nothing reads them", "No worker answers")
	b.look("queue-in-trouble")

	b.follow("header", "Workers")
	b.sees("#queue-shipments", fmt.Sprint("/", os.Getpid()), "subscribed", "0–2")
	b.sees("#silent", "reports")
	b.look("workers")

	background := func() string { return eval[string](b, "getComputedStyle(document.body).backgroundColor") }
	light := background()
	b.click("#theme", "")
	b.follow("header", "Activity")
	b.sees("main", "Nothing has been changed")
	if background() == light {
		t.Error("the next page is not dark")
	}
}

func TestTheManagementAPIFindsQueuesAndDangers(t *testing.T) {
	s := newShop(t)
	s.declare("email")
	s.mq.SetPolicy(t, strings.TrimPrefix(parse(t, s.mq.URL(t)).Path, "/"),
		rig.Policy{Name: "tidy", Pattern: `^payments\.dlq$`, Definition: map[string]any{"message-ttl": 3600_000}})
	b := openTab(t, s.serve(s.conn, console.Config{Management: &check.Config{URL: s.mq.URL(t), ManagementURL: s.mq.ManagementURL(t)}}))
	b.lists("#queues .name", "payments", "email")
	b.sees("#queue-payments", "check found 1 danger")
	b.sees("#findings", "danger", "payments.dlq", "rabbitmqctl")
	b.look("findings")
}

func TestPauseResumeAndRetryNow(t *testing.T) {
	s := newShop(t)
	var acked atomic.Int64
	handle := func(_ context.Context, e *envelope.Envelope) error {
		if e.Attempt == 1 {
			return e.RetryAfter(time.Hour, errors.New("the bank is closed"))
		}
		acked.Add(1)
		return e.Ack()
	}
	first, _ := s.work(consumer.Config{Queue: "payments"}, handle)
	s.send("payments", order(0))
	rig.Eventually(t, "it waits for a retry", func() bool { return first.Status().Retried == 1 })
	b := openTab(t, s.serve(s.conn, console.Config{Queues: []string{"payments"}, Allow: allowAlice})+"queue?queue=payments")
	b.lists("#workers .badge", "subscribed")

	b.follow("main", "Pause")
	b.sees("#done", "Paused payments")
	b.lists("#workers .badge", "paused")
	s.send("payments", order(1), order(2), order(3))
	late, _ := s.work(consumer.Config{Queue: "payments"}, handle)
	b.lists("#workers .badge", "paused", "paused")
	b.sees("#workers", "operator")
	b.sees("#counts", "Ready 3")
	if st := late.Status(); st.State != health.Paused || st.HandedOut > 0 {
		t.Fatalf("a worker that started later is %v, and has handled %d", st.State, st.HandedOut)
	}
	b.look("queue")

	b.follow("main", "Resume")
	b.sees("#counts", "Ready 0", "Waiting for retry 4")
	b.follow("main", "Send retries now")
	b.sees("#result", "Sent 4 retries to payments")
	rig.Eventually(t, "all are handled", func() bool { return acked.Load() == 4 })

	b.follow("header", "Activity")
	b.lists("#jobs .lead a", "Send the waiting retries of payments", "Resume payments", "Pause payments")
	b.look("activity")
	for _, action := range []string{"pause", "resume", "retry"} {
		if !strings.Contains(s.logs.String(), "action="+action+" queue=payments") || s.logs.Count("operator=alice") < 6 {
			t.Errorf("the log does not say who did %s:\n%s", action, s.logs)
		}
	}
}

func TestRetire(t *testing.T) {
	s := newShop(t)
	s.declare("email")
	s.fail(declined(1), declined(2))
	_, stop := s.work(consumer.Config{Queue: "email"}, ack)
	url := s.serve(s.conn, console.Config{Queues: []string{"payments", "email"}, Allow: allowAlice})

	b := openTab(t, url+"queue?queue=payments")
	b.follow("main", "Retire")
	b.sees("#obstacles", "payments.dlq", "2")
	b.look("retire")
	b.fill("name", "payment")
	b.follow("main", "Retire, and delete 2 messages")
	b.sees("main", "Nothing was deleted")
	s.wantDead(1, 2)
	b.fill("name", "payments")
	b.follow("main", "Retire, and delete 2 messages")
	b.sees("#done", "Retired payments, and deleted 2 messages")

	b.open(url + "retire?queue=email")
	b.sees("#obstacles", "consumer")
	stop()
	b.open(url + "retire?queue=email")
	b.follow("main", "Retire the queue")
	b.sees("#done", "Retired email")
	for _, queue := range []string{"payments", "payments.dlq", "payments.suspects", "email", "email.dlq"} {
		if s.mq.Exists(t, queue) {
			t.Errorf("%s is still there", queue)
		}
	}
}

func TestListAndCancelScheduledMessages(t *testing.T) {
	s := newShop(t)
	db, store := s.outbox()
	b := openTab(t, s.serve(s.conn, console.Config{Queues: []string{"payments"}, Outbox: store, Allow: allowAlice}))
	b.follow("header", "Scheduled")
	b.sees("main", "Nothing is scheduled")

	tx, err := db.Begin()
	must(t, err)
	for n := 3; n > 0; n-- {
		due := time.Now().Add(time.Duration(n) * time.Hour)
		must(t, store.Enqueue(t.Context(), tx, transact.Outgoing{Message: order(n), RoutingKey: "payments", NotBefore: due, ScheduleKey: fmt.Sprint("remind-", n)}))
	}
	must(t, tx.Commit())
	b.follow("header", "Scheduled")
	b.lists("#scheduled .lead .mono", "remind-1", "remind-2", "remind-3")
	b.click("[value=remind-2]", "")
	b.look("scheduled")
	b.follow("#selected", "Cancel")
	b.look("cancel")
	b.follow("main", "Cancel 1 message")
	b.sees("#done", "Cancelled 1 scheduled message")
	b.lists("#scheduled .lead .mono", "remind-1", "remind-3")
}

func TestAnOutageIsShownAndEnds(t *testing.T) {
	s := newShop(t)
	link, through := s.mq.Proxy(t)
	url := s.serve(s.dial(through), console.Config{Queues: []string{"payments"}})
	b := openTab(t, strings.Replace(url, "//", "//alice:unused@", 1)) // as in a bookmark
	b.lists("#queues .name", "payments")
	link.Refuse(true)
	link.Cut()
	b.sees("main", "The broker is not reachable")
	b.look("outage")
	s.send("payments", order(1))
	link.Refuse(false)
	b.lists("#queue-payments [data-label=Ready]", "1")

	s.server.Close()
	b.sees("#offline", "The console does not answer")
}
