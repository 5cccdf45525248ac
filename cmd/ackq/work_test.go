//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
)

func (s *scene) workOff(p process, args ...string) *call {
	s.Helper()
	c := s.start(p, append([]string{"work", "q"}, args...)...)
	s.must(s.broker.WaitIdle(s.ctx, "q"))
	c.signal()
	return c.exits(exitOK)
}

func TestTheExitCodeIsTheVerdict(t *testing.T) {
	s := newScene(t)
	for _, code := range []string{"0", "65", "1"} {
		s.send("q", envelope.Message{ID: code, Body: []byte(nasty)})
	}
	s.workOff(process{stdoutIsTerminal: true}, "--attempts=2", "--", "sh", "-c",
		`cat; yes | head -n 600 >&2; printf 'try %s\033' $ACKQ_ATTEMPT >&2; exit $ACKQ_MESSAGE_ID`).prints(`\x1b[2J`)
	s.holds("q.dlq", "651")
	dead := s.messages("q.dlq")
	s.contains(dead[0].Error, "sh: exit status 65:", "try 1")
	s.contains(dead[1].Error, "sh: exit status 1:", "try 2")
}

func TestTheEnvironmentOfACommand(t *testing.T) {
	s := newScene(t)
	s.send("q", envelope.Message{ID: "a\x00b", Body: make([]byte, 1<<20), Headers: map[string]any{
		"trace-id": 7, "trace_id": 8, "x=1\nPATH": "v", "nul": "\x00", "huge": strings.Repeat("x", 100_000),
	}})
	out := s.workOff(process{env: []string{"ACKQ_HEADER_OLD=1", "ACKQ_STREAM_URL=x", "MINE=1"}}, "--", "env").
		prints("ACKQ_MESSAGE_ID=a\uFFFDb", "ACKQ_HEADER_TRACE_ID=7", "ACKQ_HEADER_X_1_PATH=v", "ACKQ_OMITTED_HEADERS=3", "MINE=1").stdout.String()
	if strings.Contains(out, ":guest") || strings.Contains(out, "OLD") || strings.Contains(out, "STREAM_URL") {
		t.Errorf("it got\n%s", out)
	}
	s.holds("q.dlq", "")
}

func TestHandlerTimeoutKills(t *testing.T) {
	s := newScene(t)
	s.send("q", envelope.Message{})
	s.workOff(process{}, "--attempts=1", "--handler-timeout=50ms", "--", "sh", "-c", "sleep 60; true")
	s.contains(s.messages("q.dlq")[0].Error, "--handler-timeout")
}

func TestWorkThatStopsSpendsNoAttempt(t *testing.T) {
	s := newScene(t)
	s.send("q", envelope.Message{ID: "a"})
	c := s.ackq("work", "q", "--", "sh", "-c", "echo began >&2; sleep 60")
	c.awaitNote("began")
	c.signal()
	c.again()
	c.exits(exitFailed).says("back in the queue")

	s.start(failing(syscall.EPIPE), "work", "q", "--", "echo").exits(exitOK)

	script := filepath.Join(t.TempDir(), "script")
	s.must(os.WriteFile(script, []byte("#!/no/such/interpreter\n"), 0o700))
	c = s.ackq("work", "q", "--", script)
	<-c.code
	c.says("back in the queue")

	if s.holds("q", "a"); s.messages("q")[0].Attempts != 0 {
		t.Error("an attempt was spent")
	}
}

func TestWorkTakesAQueueAsItIs(t *testing.T) {
	s := newScene(t)
	s.must(s.conn.DeclareQueue(s.ctx, "old", broker.QueueOptions{Type: broker.Classic, MaxPriority: 3}))
	s.send("old", envelope.Message{Body: []byte("hello")})
	c := s.ackq("work", "old", "--", "cat")
	s.must(s.broker.WaitIdle(s.ctx, "old"))
	c.signal()
	c.exits(exitOK).prints("hello")
	s.ackq("work", "typo", "--no-declare", "--", "cat").exits(exitNotFound)
}
