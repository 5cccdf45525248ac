package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
)

// These tests check the rig itself: a fault that silently did nothing would let
// every scenario built on it pass.

func init() {
	children["echo"] = func(args []string) error {
		_, err := fmt.Printf("%q, rig started: %t", args, mq != nil)
		return err
	}
}

func TestRigKillKeepsDurableMessages(t *testing.T) {
	queue := mq.Queue(t)
	mq.Declare(t, queue, "quorum", nil)
	ids := mq.Fill(t, queue, 1)
	closed := mq.Dial(t).NotifyClose(make(chan *amqp.Error, 1))

	mq.Kill(t)
	if err := rig.Receive(t, "the connection to end", closed); err == nil || err.Code == amqp.ConnectionForced {
		t.Fatalf("the connection ended with %v, want a broken socket", err)
	}
	mq.Start(t)
	if got := mq.Take(t, queue, 1)[0].MessageId; got != ids[0] {
		t.Fatalf("took %q after the restart, want %q", got, ids[0])
	}
}

func TestRigAlarmBlocksPublishers(t *testing.T) {
	queue := mq.Queue(t)
	mq.Declare(t, queue, "classic", nil)
	conn := mq.Dial(t)
	blocked := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}

	lift := mq.Alarm(t)
	if err := ch.Publish("", queue, false, false, amqp.Publishing{Body: []byte("held")}); err != nil {
		t.Fatal(err)
	}
	if !rig.Receive(t, "the blocked notice", blocked).Active {
		t.Fatal("the connection was not blocked")
	}
	if n := mq.Ready(t, queue); n != 0 {
		t.Fatalf("%d messages got through the alarm", n)
	}
	lift()
	rig.Eventually(t, "the held message arrives", func() bool { return mq.Ready(t, queue) == 1 })
}

func TestRigTLSNeedsTheClientCertificate(t *testing.T) {
	t.Parallel()
	listener := mq.TLS(t)
	_, proxied := rig.ProxyTo(t, listener.URL)
	for _, url := range []string{listener.URL, listener.ExternalURL, proxied} {
		conn, err := amqp.DialTLS(url, listener.Config)
		if err != nil {
			t.Fatalf("%s with the certificate: %v", url, err)
		}
		_ = conn.Close()
	}
	listener.Config.Certificates = nil
	if conn, err := amqp.DialTLS(listener.URL, listener.Config); err == nil {
		_ = conn.Close()
		t.Fatal("connected without a certificate")
	}
}

func TestRigConsumerTimeoutFiresPromptly(t *testing.T) {
	t.Parallel()
	tick := mq.ChannelTick(t)
	queue := mq.Queue(t)
	mq.Declare(t, queue, "quorum", amqp.Table{"x-consumer-timeout": int64(500)})
	mq.Fill(t, queue, 1)
	deliveries, err := mq.Channel(t).Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		t.Fatal(err)
	}
	rig.Receive(t, "the message", deliveries)
	held := time.Now()
	rig.Receive(t, "the subscription to end", deliveries)
	if took := time.Since(held); took > 15*time.Second {
		t.Fatalf("the timeout fired after %v, with a tick of %v", took, tick)
	}
}

func TestRigDeadLetteringRetriesPromptly(t *testing.T) {
	t.Parallel()
	retry := mq.DeadLetterRetry(t)
	source, target := mq.Queue(t), mq.Queue(t)
	mq.Declare(t, target, "classic", amqp.Table{"x-max-length": int64(1), "x-overflow": "reject-publish"})
	mq.Declare(t, source, "quorum", amqp.Table{
		"x-message-ttl": int64(1), "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target,
	})
	mq.Fill(t, source, 2)
	rig.Eventually(t, "the target is full", func() bool { return mq.Ready(t, target) == 1 })
	full := time.Now()
	mq.Take(t, target, 2)
	if took := time.Since(full); took > 10*retry {
		t.Fatalf("the refused message came after %v, with a retry every %v", took, retry)
	}
}

func TestRigAddsUsersAndVhosts(t *testing.T) {
	t.Parallel()
	const password = "-#?/%@ :"
	user := mq.AddUser(t, password)
	vhost := "/" + user
	mq.AddVhost(t, vhost)
	mq.SetPermissions(t, vhost, user, "^$", ".*", ".*")

	conn, err := amqp.Dial(mq.URLFor(t, user, password, vhost))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	_, err = ch.QueueDeclare("q", true, false, false, false, nil)
	if err == nil || !strings.Contains(err.Error(), "ACCESS_REFUSED") || !strings.Contains(err.Error(), vhost) {
		t.Fatalf("a declare without permission returned %v", err)
	}
}

func TestRigProxyCutsAtAMethod(t *testing.T) {
	t.Parallel()
	queue := mq.Queue(t)
	p, url := mq.Proxy(t)
	conn, err := amqp.Dial(url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	fired := p.CutOn(proxy.Queue, proxy.QueueDeclare)
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ch.QueueDeclare(queue, true, false, false, false, nil); err == nil {
		t.Fatal("the declare survived the cut")
	}
	rig.Receive(t, "the cut", fired)
	if opens, exists := p.Sent(proxy.Channel, proxy.ChannelOpen), mq.Exists(t, queue); opens != 1 || exists {
		t.Fatalf("channels opened: %d, queue declared: %t; want 1 and false", opens, exists)
	}
}

func TestRigTakesOnlyWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		queue := mq.Queue(t)
		mq.Declare(t, queue, kind, nil)
		ids := mq.Fill(t, queue, 300)
		for i, d := range append(mq.Take(t, queue, 200), mq.Take(t, queue, 99)...) {
			if d.MessageId != ids[i] || d.Redelivered {
				t.Fatalf("message %d is %q, redelivered: %t; want %q once", i, d.MessageId, d.Redelivered, ids[i])
			}
		}
		rig.Eventually(t, "one message and no consumer remain", func() bool {
			return mq.Ready(t, queue) == 1 && mq.Consumers(t, queue) == 0
		})
	})
}

func TestRigDeletesDerivedQueues(t *testing.T) {
	t.Parallel()
	mq.URL(t) // skips here, and not only in the subtest, when there is no broker
	var names []string
	t.Run("owner", func(t *testing.T) {
		queue := mq.Queue(t)
		names = []string{queue, queue + ".dlq", queue + ".retry.125ms", queue + ".retry.64s"}
		for _, name := range names {
			mq.Declare(t, name, "classic", nil)
			if !mq.Exists(t, name) {
				t.Errorf("%s was not declared", name)
			}
		}
	})
	for _, name := range names {
		if mq.Exists(t, name) {
			t.Errorf("%s outlived its test", name)
		}
	}
}

func TestRigLedgerCountsLostAndDuplicates(t *testing.T) {
	t.Parallel()
	var ledger rig.Ledger
	ledger.Handled("early")
	ledger.Sent("early", "twice", "late")
	ledger.Handled("twice")
	ledger.Handled("twice")
	if lost, twice := ledger.Lost(), ledger.Duplicates(); !slices.Equal(lost, []string{"late"}) || !slices.Equal(twice, []string{"twice"}) {
		t.Fatalf("lost %q and duplicated %q", lost, twice)
	}
	go ledger.Handled("late")
	ledger.Wait(t)
	if got, want := ledger.String(), "3 sent, 0 lost, 1 duplicated"; got != want {
		t.Fatalf("after Wait: %s, want %s", got, want)
	}
}

func TestRigLogsCountRecords(t *testing.T) {
	t.Parallel()
	logs := rig.NewLogs(t)
	logs.Logger().Debug("stalled", "why", "stalled again")
	logs.Logger().Warn("resumed")
	if logs.Count("stalled") != 1 || logs.Count("level=") != 2 {
		t.Fatalf("miscounted:\n%s", logs)
	}
}

func TestRigChildStartsNoBroker(t *testing.T) {
	t.Parallel()
	out, err := childCommand(t, "echo", "-queue", "q").CombinedOutput()
	if want := `["-queue" "q"], rig started: false`; err != nil || string(out) != want {
		t.Fatalf("the child printed %s (%v), want %s", out, err, want)
	}
}

func TestRigKeepsTheWholeLog(t *testing.T) {
	mq.SkipIfEmbedded(t, "it has no log")
	const lines = 2000
	mark := mq.Queue(t)
	mq.KeepWholeLog(t)
	mq.Ctl(t, "eval", fmt.Sprintf(`[logger:error(%q) || _ <- lists:seq(0, %d)], ok.`, mark, lines))
	rig.Eventually(t, "every line after the first is in the log", func() bool {
		return strings.Count(mq.BrokerLog(t, mark), mark) == lines
	})
}
