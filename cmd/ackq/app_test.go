package main

import (
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/retry"
)

func TestWrongUsage(t *testing.T) {
	s := newScene(t)
	for line, want := range map[string]string{
		"stats q": `did you mean "status"`, "dlq lst": `did you mean "list"`, "status": "takes QUEUE", "status q --timeout=0": "positive",
		"status q --tls-cert=a": "go together", "status q --" + nasty[:3]: "unknown flag", "dlq purge q": "--yes",
		"dlq purge q -y --error=": "empty", "dlq purge q -y --id=": "empty", "dlq list q --limit=-1": "0 or more",
		"dlq list q --older-than=3": "7d", "dlq list q --older-than=2d --newer-than=1h": "swap", "dlq list q --reason=x": "expired",
		"dlq replay q --rate=NaN": "a second", "tail q --from=soon": "no point", "offsets q": "--group", "work q true": "then --",
		"work q -- no-such-program": "no-such-program", "work q --attempts=0 -- true": "positive", "publish q --header=a": "NAME=VALUE",
	} {
		s.ackq(strings.Fields(line)...).exits(exitUsage).says(want, "--help")
	}
}

func TestMistypedNamesAreNotCreated(t *testing.T) {
	s := newScene(t)
	for _, line := range []string{"status", "dlq list", "dlq replay", "dlq export", "publish", "tail", "offsets --group=g"} {
		s.start(input("x"), append(strings.Fields(line), "typo")...).exits(exitNotFound).says("typo", "check the name")
	}
	if _, err := s.broker.Messages("typo"); err == nil {
		t.Error("it was created")
	}
	s.ackq("dlq", "list", "q.dlq").exits(exitNotFound).says(`use "q"`)
	s.ackq("tail", "q").exits(exitFailed).says("not a stream")
}

func TestPasswordsAreNeverShown(t *testing.T) {
	s := newScene(t)
	for _, password := range []string{"s3cret", `s3cret"/# @s3cret`} {
		url := strings.Replace(s.broker.URL, ":guest@", ":"+password+"@", 1)
		for _, args := range [][]string{
			{"--help"}, {"status", "q"}, {"status", "q", "--url", url}, {url}, {"status", url}, {"status", "q", "--timeout", url},
			{"status", "q", "-u" + url}, {"status", "q", "-ps3cret"}, {"tail", "q", "--from", url}, {"work", "q", "--", url},
		} {
			c := s.start(process{env: []string{"ACKQ_URL=" + url}}, args...)
			<-c.code
			if all := c.stdout.String() + c.stderr.String(); all == "" || strings.Contains(all, "s3cret") {
				t.Errorf("%q printed %s", args, all)
			}
		}
	}
}

func TestBrokerTroubleEndsAfterTheTimeout(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.broker.BlockPublishers(true)
	s.ackq("dlq", "replay", "q", "--timeout=300ms").exits(exitUnavailable).says("blocks publishing")
	s.broker.RefuseConnections(true)
	s.ackq("status", "q", "--timeout=200ms").exits(exitUnavailable).says("check that the broker is up")
}

func TestStatus(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.send("q", envelope.Message{})
	s.must(retry.Declare(s.ctx, s.conn, "q", 0))
	s.must(s.conn.DeclareQueue(s.ctx, "q.retry.64s", broker.QueueOptions{NoDeadLetter: true, MessageTTL: time.Hour}))
	s.send("q.retry.64s", envelope.Message{})
	s.ackq("status", "q").exits(exitOK).prints("ready 1 q (0 consumers) retrying 0 q.retry.125ms retrying 1 q.retry.64s dead 3 q.dlq")
	s.ackq("status", "q", "--json").exits(exitOK).prints(`{"queue":"q","ready":1,"consumers":0,"retrying":1,"retry_tiers":[` +
		`{"queue":"q.retry.125ms","tier_ms":125,"waiting":0},{"queue":"q.retry.64s","tier_ms":64000,"waiting":1}],` +
		`"suspects":0,"dead_letter_queue":"q.dlq","dead_letters":3}`)
	s.ackq("status", "q.dlq", "--json").exits(exitOK).prints(`"dead_letters":null`)
}

func TestDev(t *testing.T) {
	s := newScene(t)
	dev := s.ackq("dev", "--listen=127.0.0.1:0", "--console=127.0.0.1:0")
	dev.awaitNote("Ctrl-C")
	s.ackq("status", "q", "--url", strings.TrimSpace(dev.stdout.String())).exits(exitNotFound)
	dev.signal()
	dev.exits(exitOK).prints("amqp://guest@127.0.0.1:")
	s.ackq("dev", "--listen=0.0.0.0:99999").exits(exitFailed).says("not a loopback")
}

func TestCompletion(t *testing.T) {
	s := newScene(t)
	s.ackq("completion", "bash").exits(exitOK).prints("__start_ackq")
	s.ackq("__complete", "dlq", "re").exits(exitOK).prints("replay")
}
