package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/letters"
)

// parkBare adds letters that have nothing but a body.
func (s *scene) parkBare(bodies ...string) {
	s.Helper()
	for _, body := range bodies {
		s.must(s.conn.WithChannel(s.ctx, func(ch *amqp.Channel) error {
			return ch.PublishWithContext(s.ctx, "", "q.dlq", false, false, amqp.Publishing{Body: []byte(body)})
		}))
	}
}

func TestGroupsAndNewerFilters(t *testing.T) {
	s := newScene(t)
	s.park("order 1 of ann@example.com failed", envelope.Message{ID: "a", Type: "charge", Body: []byte("one"), Headers: map[string]any{"tenant": "acme"}})
	s.park("card 4 declined", envelope.Message{ID: "b", Type: "refund", Body: []byte("two, or more"), Headers: map[string]any{"tenant": "x,y"}})
	s.park("order 22 of bob@example.com failed", envelope.Message{ID: "c"})
	var largest groupLine
	groups := s.ackq("dlq", "list", "q", "--group", "--json").exits(exitOK).prints(`{"count":1,"reason":"failed","error":"card 4 declined"`)
	s.must(json.NewDecoder(strings.NewReader(groups.stdout.String())).Decode(&largest))
	if largest.Count != 2 || largest.Error != "order # of # failed" || largest.Example != "order 1 of ann@example.com failed" {
		t.Errorf("the largest group is %+v", largest)
	}
	s.ackq("dlq", "list", "q", "--group").exits(exitOK).prints("failed " + largest.Cause + " order # of # failed")

	for flag, want := range map[string]string{
		"--cause=" + largest.Cause: "ac", "--type=refund": "b", "--header=tenant": "ab", "--header=tenant=x,y": "b", "--body=two, or": "b",
		"--after=2001-01-01T00:00:00Z": "abc", "--after=2999-01-01 00:00 +01:00": "", "--before=2999-01-01T00:00Z": "abc",
	} {
		got := ""
		for line := range strings.Lines(s.ackq("dlq", "list", "q", "--json", flag).exits(exitOK).stdout.String()) {
			var l letterSummary
			s.must(json.Unmarshal([]byte(line), &l))
			got += l.ID
		}
		if got != want {
			t.Errorf("%s selects %q, want %q", flag, got, want)
		}
	}
	for _, flag := range []string{
		"--cause=", "--ref=", "--type=", "--header=", "--body=", "--after=",
		"--cause=timeout", "--ref=5f3a", "--header==acme", "--header=tenant: acme", "--after=2026-01-31 09:00",
	} {
		name, _, _ := strings.Cut(flag, "=")
		s.ackq("dlq", "purge", "q", "--yes", flag).exits(exitUsage).says("ackq: " + name)
	}
	s.ackq("dlq", "replay", "q", "--type=Charge").exits(exitOK).prints("replayed 0").says("check the filters")
	s.holds("q.dlq", "abc")
}

func TestShowBodies(t *testing.T) {
	s := newScene(t)
	large := strings.Repeat("x", maxShownBody) + "end"
	s.parkBare(`{"a":[1]}`, "\x00\x01", large)
	s.ackq("dlq", "show", "q", "--limit=2").exits(exitOK).prints(`Body 9 bytes { "a": [ 1 ] }`, "00000000 00 01 |..|")
	s.ackq("dlq", "show", "q", "--body=end").exits(exitOK).prints("x... The body is cut")
	s.ackq("dlq", "show", "q", "--body=end", "--full").exits(exitOK).prints("xend")
	if got := s.ackq("dlq", "show", "q", "--body=end", "--body-only").exits(exitOK).stdout.String(); got != large {
		t.Errorf("--body-only printed %d bytes", len(got))
	}
	s.start(process{stdoutIsTerminal: true}, "dlq", "show", "q", "--body=\x01", "--body-only").exits(exitOK).prints(`\x00\x01`)
	s.ackq("dlq", "show", "q", "--body-only", "--limit=2").exits(exitUsage)
}

func TestAPagerHoldsNoLetters(t *testing.T) {
	s := newScene(t)
	s.parkBare(strings.Repeat("x", 100<<10), "y") // more than the buffer of stdout
	for _, line := range []string{"export", "show --full --limit=0"} {
		pager, stdout := io.Pipe()
		paged := s.start(process{stdout: stdout}, strings.Fields("dlq "+line+" q")...)
		_, err := pager.Read(make([]byte, 1))
		s.must(err)
		s.ackq("dlq", "replay", "q", "--dry-run").exits(exitOK).prints("would replay 2")
		if rest, _ := io.CopyN(io.Discard, pager, 100<<10); rest != 100<<10 {
			t.Errorf("%s printed %d bytes", line, rest)
		}
		go func() { _, _ = io.Copy(io.Discard, pager) }()
		paged.exits(exitOK)
		s.must(pager.Close())
	}
}

func TestACommandWaitsForItsTurn(t *testing.T) {
	s := newScene(t)
	s.parkThree()
	other, err := letters.Open(s.ctx, s.conn, letters.Config{Queue: "q"})
	s.must(err)
	var patient *call
	_, err = other.Each(s.ctx, letters.Look{Selection: letters.Selection{Limit: 1}}, func(letters.Letter) error {
		patient = s.ackq("dlq", "replay", "q", "--dry-run")
		impatient := s.ackq("dlq", "purge", "q", "--yes")
		impatient.awaitNote("waiting for another operation")
		impatient.signal()
		impatient.exits(exitInterrupted).prints("purged 0")
		return nil
	})
	s.must(err)
	patient.exits(exitOK).prints("would replay 3")
}

func TestAnInterruptedLookKeepsTheOrder(t *testing.T) {
	s := newScene(t)
	bodies := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	s.parkBare(bodies...)
	s.ackq("dlq", "list", "q").exits(exitOK) // letters that were read before are those whose order can change

	ctx, interrupt := context.WithCancel(s.ctx)
	defer interrupt()
	a := newApp(ctx, process{stdout: io.Discard, stderr: io.Discard})
	a.url, a.timeout = s.broker.URL, time.Minute
	l := &letterRun{cfg: letters.Config{Queue: "q"}, errOut: a.errOut, interrupt: ctx, forceStop: s.ctx, stopGrace: a.timeout}
	err := a.withLetters(ctx, l, func(ctx context.Context, l *letterRun) error {
		_, err := l.each(ctx, func(letters.Letter) error { interrupt(); return nil })
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("it returned %v", err)
	}
	var got []string
	for _, m := range s.messages("q.dlq") {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, bodies) {
		t.Errorf("the letters are now %q", got)
	}
}
