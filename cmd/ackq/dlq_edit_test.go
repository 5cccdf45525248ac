package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
)

func TestNewBody(t *testing.T) {
	const unchanged = "(unchanged)"
	for name, c := range map[string]struct {
		old, saved, want, err string
		verbatim              bool
	}{
		"an editor adds a newline":      {old: "a", saved: "b\n", want: "b"},
		"and changes nothing else":      {old: "a", saved: "a\n", want: unchanged},
		"Notepad":                       {old: "a\nb\n", saved: "\uFEFFa\r\nc", want: "a\nc\n"},
		"PowerShell":                    {old: "a", saved: "\xff\xfe\xe9\x00\r\x00\n\x00", want: "é"},
		"the old one is from Windows":   {old: "\uFEFFa\r\nb\r\n", saved: "a\nc\n", want: "\uFEFFa\r\nc\r\n"},
		"mixed line ends stay":          {old: "a\r\nb\nc", saved: "a\r\nb\nd", want: "a\r\nb\nd"},
		"Latin-1 is corrected":          {old: "caf\xe9", saved: "café\n", want: "café"},
		"binary":                        {old: "\x00", saved: "\xff\xfe\x00\r\n", want: "\xff\xfe\x00\r\n"},
		"verbatim":                      {old: "a", saved: "\xe9\r\n", verbatim: true, want: "\xe9\r\n"},
		"verbatim and empty":            {old: "a", verbatim: true, want: ""},
		"saved as Latin-1":              {old: "a", saved: "caf\xe9", err: "save it as UTF-8"},
		"saved as UTF-16 with no mark":  {old: "a", saved: "b\x00", err: "save it as UTF-8"},
		"the command before has failed": {old: "a\n", saved: "", err: "is empty"},
	} {
		body, err := newBody([]byte(c.old), []byte(c.saved), c.verbatim)
		got := string(body)
		if body == nil {
			got = unchanged
		}
		if c.err == "" && (err != nil || got != c.want) || c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err)) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestEditWithFlags(t *testing.T) {
	s := newScene(t)
	s.park("no", envelope.Message{ID: "a", ContentType: "application/json", Body: []byte(`{"n":1}`), Headers: map[string]any{"n": int16(1), "old": "x"}})
	s.park("no", envelope.Message{ID: "b"})
	edit := func(stdin, flags string) *call { return s.start(input(stdin), strings.Fields("dlq edit q "+flags)...) }

	edit("", "--id=a").exits(exitUsage).says("no terminal")
	edit("", "--id=a --set-header=n").exits(exitUsage).says("NAME=VALUE")
	s.ackq("dlq", "edit", "q", "--id=a", "--set-header=n = 2").exits(exitUsage).says("no spaces")
	edit("", "--id=a --body-file=").exits(exitUsage)
	edit("", "--set-type=t").exits(exitFailed).says("select 2 letters", "--ref")
	edit("", "--id=z --set-type=t").exits(exitNotFound)
	edit("", "--id=a --body-file=missing").exits(exitNotFound).says("nothing was changed")
	edit("{", "--id=a --body-file=-").exits(exitFailed).says("ackq: the content type", "not JSON: line 1", "nothing was changed")
	edit("[1]", "--id=a --body-file=- --max-bytes=2").exits(exitFailed).says("--max-bytes")
	edit("", "--id=a --set-header=n=many").exits(exitFailed).says("int16")
	edit(`{"n":1}`+"\n", "--id=a --body-file=- --json").exits(exitOK).prints(`"count":0`).says("unchanged")
	s.ackq("dlq", "list", "q", "--originals").exits(exitNotFound).says("no letter")
	s.holds("q.dlq", "ab")
	s.holds("q", "")

	edit(`{"n":2}`+"\n", "--id=a --body-file=- --set-type=t --set-header=n=2 --set-header=new=a=b --remove-header=old --json").exits(exitOK).
		prints(`{"action":"edit","queue":"q","count":1,"dry_run":false,"complete":true,"ref":"`, `"originals_queue":"q.originals.dlq"}`)
	s.holds("q.dlq", "b")
	if m := s.messages("q")[0]; string(m.Body) != `{"n":2}` || m.Type != "t" || m.Headers["n"] != int16(2) || m.Headers["new"] != "a=b" || m.Headers["old"] != nil {
		t.Errorf("it sent %+v", m)
	}
	s.ackq("dlq", "show", "q", "--originals").exits(exitOK).prints("Error no", "old: x", `"n": 1`)
	s.ackq("dlq", "replay", "q", "--originals").exits(exitOK).prints("replayed 1 original of q")
	s.holds("q", "aa")
}

func TestEditALetterWithNoID(t *testing.T) {
	s := newScene(t)
	s.parkBare("x", "y", "x")
	var second letterSummary
	s.must(json.Unmarshal([]byte(strings.Split(s.ackq("dlq", "list", "q", "--json").exits(exitOK).stdout.String(), "\n")[1]), &second))
	s.ackq("dlq", "list", "q").exits(exitOK).prints(" " + second.Ref[:shortRefDigits] + " ")
	s.start(input("Y"), "dlq", "edit", "q", "--body-file=-", "--ref", second.Ref[:8]).exits(exitOK)
	s.start(input("X"), "dlq", "edit", "q", "--body-file=-").exits(exitFailed).says("differ in nothing", "--limit 1")
	s.start(input("X"), "dlq", "edit", "q", "--body-file=-", "--limit=1").exits(exitOK)
	if sent, left := s.messages("q"), s.messages("q.dlq"); len(sent) != 2 || string(sent[0].Body)+string(sent[1].Body) != "YX" || len(left) != 1 {
		t.Errorf("it sent %+v, and left %+v", sent, left)
	}
}

func TestEditInAnEditor(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("its editors are shell scripts")
	}
	s := newScene(t)
	s.park("no", envelope.Message{ID: "a", Body: []byte("old")})
	s.park("no", envelope.Message{ID: "b", Body: []byte("\x00")})
	edit := func(id, script string) *call {
		return s.start(process{stdinIsTerminal: true, env: []string{"EDITOR=sh " + s.file(script)}}, "dlq", "edit", "q", "--id", id)
	}
	edit("a", "exit 1").exits(exitFailed).says("the editor", "nothing was changed")
	edit("a", "").exits(exitOK).says("--wait", "unchanged")
	edit("b", "").exits(exitFailed).says("not text")
	s.holds("q.dlq", "ab")

	edit("a", `echo new >>"$1"`).exits(exitOK).prints("replayed the edited letter")
	if m := s.messages("q"); len(m) != 1 || string(m[0].Body) != "oldnew" {
		t.Fatalf("it sent %+v", m)
	}

	// While the editor is open, someone else takes the letter, and another with its ID arrives.
	s.park("no", envelope.Message{ID: "a"})
	s.ackq("dlq", "purge", "q", "--id=b", "--yes").exits(exitOK)
	closed := filepath.Join(t.TempDir(), "closed")
	open := edit("a", `echo editing >&2; echo work >"$1"; until [ -e '`+closed+`' ]; do sleep 0.01; done`)
	open.awaitNote("editing")
	s.ackq("dlq", "purge", "q", "--yes").exits(exitOK).prints("purged 1")
	s.send("q.dlq", envelope.Message{ID: "a"})
	s.must(os.WriteFile(closed, nil, 0o600))
	open.exits(exitNotFound).says("no longer there")
	s.holds("q.dlq", "a")
	path := regexp.MustCompile(`kept in (.*); pass`).FindStringSubmatch(open.stderr.String())
	if path == nil {
		t.Fatal("it kept no file")
	}
	kept, err := os.ReadFile(path[1])
	if s.must(os.RemoveAll(filepath.Dir(path[1]))); string(kept) != "work\n" {
		t.Errorf("it kept %q: %v", kept, err)
	}
}
