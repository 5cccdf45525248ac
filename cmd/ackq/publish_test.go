package main

import (
	"io"
	"slices"
	"strings"
	"testing"
)

func TestPublishLines(t *testing.T) {
	s := newScene(t)
	want := []string{"one", `{"version":1}`, strings.Repeat("x", 1<<20), " last"}
	text := "\xef\xbb\xbf" + want[0] + "\r\n\r\n \n" + strings.Join(want[1:], "\n")
	s.start(input(text), "publish", "q", "--header=a=b=c", "--json").exits(exitOK).prints(`{"published":4,"complete":true}`)
	var got []string
	for _, m := range s.messages("q") {
		if got = append(got, string(m.Body)); m.Headers["a"] != "b=c" {
			t.Errorf("the headers are %v", m.Headers)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %.20q", got)
	}
}

func TestPublishNamesTheBadLine(t *testing.T) {
	s := newScene(t)
	lines := `{"version":1,"id":"a","ttl_ms":1,"user_id":"other"}` + "\n\nplain\n" + `{"version":1,"id":"b"}`
	s.start(input(lines), "publish", "q", "--from-export", "--json").exits(exitFailed).
		prints(`{"published":1,"complete":false,"failed_line":3}`).says("line 3:", "1 message before it")
	if s.holds("q", "a"); s.messages("q")[0].TTL != 0 {
		t.Error("it kept its TTL")
	}
	s.start(input("\xff\xfe\x3d\xd8"), "publish", "q").exits(exitFailed).says("UTF-16")
	s.start(input("a"), "publish", "k", "--exchange=amq.direct").exits(exitNotFound).says("line 1:")
	s.broker.NackPublishes(true)
	s.start(input("a\nb"), "publish", "q").exits(exitFailed).says("line 1:", "refused")
}

func TestPublishIsInterruptedWhileItReads(t *testing.T) {
	s := newScene(t)
	stdin, w := io.Pipe()
	defer w.Close() //nolint:errcheck // it cannot fail
	c := s.start(process{stdin: stdin}, "publish", "q")
	_, _ = io.WriteString(w, "one\n")
	s.until("it arrives", func() bool { return len(s.messages("q")) == 1 })
	c.signal()
	c.exits(exitInterrupted).prints("published 1 message").says("line 2:")
}
