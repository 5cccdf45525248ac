package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
)

func TestAGroupsErrorSelectsIt(t *testing.T) {
	s := newScene(t)
	long := strings.Repeat("long ", 70)
	for _, cause := range []string{"order 1 is late", "order 22 is late", long + "x", long + "y", "top\nx\nend", "top\ny\nend"} {
		s.park(cause, envelope.Message{})
	}
	for line := range strings.Lines(s.ackq("dlq", "list", "q", "--group", "--json").exits(exitOK).stdout.String()) {
		var g groupLine
		s.must(json.Unmarshal([]byte(line), &g))
		s.ackq("dlq", "replay", "q", "--error", g.Error).exits(exitOK).prints("replayed 2 dead letters")
	}
	s.holds("q.dlq", "")
}

func TestAMissingRefIsReported(t *testing.T) {
	s := newScene(t)
	s.park("declined", envelope.Message{ID: "a"})
	var letter struct{ Ref string }
	s.must(json.Unmarshal([]byte(s.ackq("dlq", "list", "q", "--json").exits(exitOK).stdout.String()), &letter))
	for _, command := range []string{"list", "replay"} {
		s.ackq("dlq", command, "q", "--ref", letter.Ref, "--ref=00000000").exits(exitOK).says("only 1 dead letter for 2 refs")
	}
}

func TestAFailedEditSaysToEditAgain(t *testing.T) {
	s := newScene(t)
	s.park("declined", envelope.Message{ID: "a"})
	s.must(s.conn.DeleteQueue(s.ctx, "q", broker.DeleteQueueOptions{KeepDeadLetters: true}))
	s.ackq("dlq", "edit", "q", "--id=a", "--set-header=n=2").exits(exitNotFound).says("edit again")
}
