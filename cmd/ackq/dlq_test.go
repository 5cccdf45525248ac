package main

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
)

func TestFilters(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	for flags, want := range map[string]int{
		"": 3, "--error=time": 2, "--id=a --id=b": 2, "--id=b --error=time": 0, "--routing-key=q": 3, "--routing-key=x": 0,
		"--older-than=1d": 0, "--newer-than=1h": 3, "--newer-than=1ns": 0, "--reason=expired": 0, "--limit=1": 1,
	} {
		out := s.ackq(strings.Fields("dlq list q --json " + flags)...).exits(exitOK).stdout.String()
		if strings.Count(out, "\n") != want {
			t.Errorf("%s: want %d of\n%s", flags, want, out)
		}
	}
	s.ackq("dlq", "list", "q", "--group", "--json").exits(exitOK).prints(`{"count":2,"reason":"failed","error":"timeout","first_failed_at":"2`)
	s.ackq("dlq", "show", "q", "--id=b").exits(exitOK).prints("ID b", "Error declined")
	s.ackq("dlq", "show", "q", "--id=z").exits(exitNotFound)
	s.holds("q.dlq", "abc")
}

func TestReplay(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.ackq("dlq", "replay", "q", "--dry-run").exits(exitOK).prints("would replay 3 dead letters")
	s.holds("q.dlq", "abc")

	slow := s.ackq("dlq", "replay", "q", "--rate=0.001", "--json")
	s.until("one is replayed", func() bool { return len(s.messages("q")) == 1 })
	slow.signal()
	slow.exits(exitInterrupted).prints(`{"action":"replay","queue":"q","count":1,"dry_run":false,"complete":false}`)
	s.holds("q.dlq", "bc")

	s.ackq("dlq", "replay", "q", "--error=timeout").exits(exitOK).prints("replayed 1 dead letter of q")
	s.holds("q", "ac")
	s.holds("q.dlq", "b")
}

func TestPurgeDeletesOnlyWhatWasAgreed(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.ackq("dlq", "purge", "q", "--dry-run", "--yes").exits(exitOK).prints("would purge 3")
	s.start(process{stdin: strings.NewReader("\n"), stdinIsTerminal: true}, "dlq", "purge", "q").exits(exitFailed)
	s.holds("q.dlq", "abc")

	keyboard, keys := io.Pipe()
	asking := s.start(process{stdin: keyboard, stdinIsTerminal: true}, "dlq", "purge", "q", "--error=timeout")
	asking.awaitNote("Delete 2 dead letters")
	s.park("timeout", envelope.Message{ID: "d"})
	_, _ = io.WriteString(keys, "y\n")
	asking.exits(exitOK).prints("purged 2")
	s.holds("q.dlq", "bd")
	s.ackq("dlq", "purge", "q", "--yes").exits(exitOK)
	s.holds("q.dlq", "")
}

func TestPurgeSparesWhatTookThePlaceOfTheAgreed(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.ackq("dlq", "purge", "q", "--yes", "--before", "2001-01-01T00:00:00Z").exits(exitOK).prints("purged 0")
	s.ackq("dlq", "purge", "q", "--yes", "--before", "yesterday").exits(exitUsage)
	keyboard, keys := io.Pipe()
	asking := s.start(process{stdin: keyboard, stdinIsTerminal: true}, "dlq", "purge", "q")
	asking.awaitNote("Delete 3 dead letters")
	s.ackq("dlq", "purge", "q", "--yes", "--before", "2999-01-01T00:00:00Z").exits(exitOK).prints("purged 3")
	for asked := time.Now(); time.Since(asked) < time.Millisecond; { // letters are dated to the millisecond
		runtime.Gosched()
	}
	s.park("timeout", envelope.Message{ID: "d"})
	_, _ = io.WriteString(keys, "y\n")
	asking.exits(exitOK).prints("purged 0").says("someone else has replayed or deleted 3 of the 3")
	s.holds("q.dlq", "d")
}

func TestNothingIsRawAndAnExportComesBackWhole(t *testing.T) {
	s := newScene(t)
	text := strings.ToValidUTF8(nasty, "") + "\U000e0041"
	s.park(nasty, envelope.Message{
		ID: text, Type: nasty, Body: []byte(nasty), Priority: 2,
		Headers: map[string]any{nasty: text, "n": int16(7), "raw": []byte(nasty), "deep": map[string]any{text: []any{1.5}}},
	})
	for _, line := range []string{"list", "list --json", "list --group", "list --group --json", "show", "show --json", "export"} {
		s.ackq(strings.Fields("dlq " + line + " q")...).exits(exitOK).prints(`\u202e`)
	}
	s.ackq("status", text).exits(exitNotFound)
	s.ackq("dlq", "list", nasty).exits(exitUsage)
	s.ackq("publish", "q", "--file", text).exits(exitNotFound)

	file := filepath.Join(t.TempDir(), "dead.jsonl")
	s.ackq("dlq", "export", "q", "-o", file).exits(exitOK).prints("exported 1")
	s.ackq("dlq", "export", "q", "-o", file).exits(exitFailed).says("exists")
	s.ackq("publish", "q", "--from-export", "--file", file).exits(exitOK)
	if got, want := s.messages("q")[0].Message, s.messages("q.dlq")[0].Message; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestOutputThatFails(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	s.start(failing(syscall.EPIPE), "dlq", "list", "q").exits(exitOK)
	s.start(failing(syscall.ENOSPC), "dlq", "export", "q").exits(exitFailed).says("no space")
	if _, err := os.Stat("/dev/full"); err == nil {
		s.ackq("dlq", "export", "q", "-o", "/dev/full").exits(exitFailed).says("incomplete")
	}

	pager, stdout := io.Pipe()
	defer pager.Close() //nolint:errcheck // it cannot fail
	stalled := s.start(process{stdout: stdout}, "dlq", "export", "q")
	_, _ = pager.Read(make([]byte, 1))
	stalled.signal()
	stalled.exits(exitInterrupted)
	s.holds("q.dlq", "abc")
}
