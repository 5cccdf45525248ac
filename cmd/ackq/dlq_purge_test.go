package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
)

func TestPurgeFromExportTakesOnlyThoseLetters(t *testing.T) {
	s := newScene(t)
	s.park(nasty, envelope.Message{ID: "a", Body: []byte(nasty), Timestamp: time.Now(), TTL: time.Hour, Headers: map[string]any{
		nasty: []any{}, "n": int16(7), "big": int64(1<<53 + 1), "f": 1.2345678901234567e19, "raw": []byte{}, "deep": map[string]any{"t": time.Now()},
	}})
	s.send("q.dlq", envelope.Message{ID: "b"})
	export := s.ackq("dlq", "export", "q").exits(exitOK).stdout.String()
	s.park("again", envelope.Message{ID: "a"})
	s.send("q.dlq", envelope.Message{ID: "b"}) // the same in everything, so only the count protects it

	purge := func(text string) *call { return s.ackq("dlq", "purge", "q", "--yes", "--from-export", s.file(text)) }
	purge(strings.ReplaceAll(export, `"id":"`, `"id":"edited `)).exits(exitNotFound).says("edited")
	purge(export+"{").exits(exitFailed).says("line 3:", "nothing was deleted")
	purge("").exits(exitOK).prints("purged 0")
	s.ackq("dlq", "purge", "q", "--yes", "--from-export=").exits(exitUsage)
	s.holds("q.dlq", "abab")
	purge(export + `{"version":1}`).exits(exitOK).prints("purged 2").says("1 of the 3")
	if s.holds("q.dlq", "ab"); len(s.messages("q.dlq")[0].Body) != 0 {
		t.Error("the wrong letter is left")
	}
}

func TestPurgeByID(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	keyboard, keys := io.Pipe()
	asking := s.start(process{stdin: keyboard, stdinIsTerminal: true}, "dlq", "purge", "q", "--id=a", "--id=b")
	asking.awaitNote("Delete 2 dead letters")
	s.park("again", envelope.Message{ID: "a"})
	_, _ = io.WriteString(keys, "y\n")
	asking.exits(exitOK).prints("purged 2")
	s.holds("q.dlq", "ca")

	s.park("once more", envelope.Message{ID: "a", Body: []byte("repaired")})
	s.ackq("dlq", "purge", "q", "--id=a", "--dry-run").exits(exitOK).prints("would purge 2").says("will refuse")
	s.ackq("dlq", "purge", "q", "--id=c", "--id=a", "--yes").exits(exitFailed).says(`ID "a"`, "--all-matches")
	s.holds("q.dlq", "caa")
	s.ackq("dlq", "purge", "q", "--id=a", "--error=again", "--yes").exits(exitOK).prints("purged 1")
	s.ackq("dlq", "purge", "q", "--id=z", "--yes").exits(exitOK).prints("purged 0")
	s.holds("q.dlq", "ca")
}

func TestPurgeByIDTakesDuplicatesOfOneMessage(t *testing.T) {
	s := newScene(t)
	m := envelope.Message{ID: "a", Body: []byte("same"), Timestamp: time.Now()}
	s.park("timeout", m)
	s.park("refused", m)
	s.ackq("dlq", "purge", "q", "--id=a", "--yes").exits(exitOK).prints("purged 2")
}

func TestShowAndWorkDoNotAlterText(t *testing.T) {
	s := newScene(t)
	m := envelope.Message{ContentType: "text/plain; charset=latin1", Body: []byte("caf\xe9"), Headers: map[string]any{"names": []any{"th\xe9"}}}
	s.park("no", m)
	s.ackq("dlq", "show", "q").exits(exitOK).prints("4 bytes, shown decoded café", `names: [th\xe9]`)
	s.contains(strings.Join(messageEnv(&envelope.Envelope{Message: m}), " "), "ACKQ_OMITTED_HEADERS=1")
}
