package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func (s *scene) file(text string) string {
	path := filepath.Join(s.TempDir(), "input")
	s.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (s *scene) bodies(want ...string) {
	s.Helper()
	var got []string
	for _, m := range s.messages("q") {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		s.Fatalf("got %q, want %q", got, want)
	}
}

func TestSplitters(t *testing.T) {
	lines, values := asText(splitLines), asText(splitJSON)
	for _, c := range []struct {
		split      splitter
		text, want string
	}{
		{lines, "", ""},
		{lines, "\xff\xfea\x00\r\x00\n\x00\xe9\x00", "1:a 2:é "},
		{lines, "\xff\x00\n\xfe", "1:\xff\x00 2:\xfe "},
		{lines, "12345678901234567890\r\n123456789012345678901\nc", "1:12345678901234567890 2:the line has more than 20 bytes"},
		{splitNone, "\uFEFFa\r\n\n", "1:\uFEFFa\r\n\n "},
		{splitNone, "", ""},
		{splitNone, "12345678901234567890", "1:12345678901234567890 "},
		{splitNone, "123456789012345678901", "1:the input has more than 20 bytes"},
		{values, " \n", ""},
		{values, "[]", ""},
		{values, "\uFEFF{\r\n \"a\": \"<b>\"\r\n}\r\n\r\n{}", `1:{"a":"<b>"} 5:{} `},
		{values, "[\n 9007199254740993,\n [1,\n 2]\n]\n[3] 4", "2:9007199254740993 3:[1,2] 6:3 6:4 "},
		{values, "\xfe\xff\x00[\x001\x00]", "1:1 "},
		{values, "12345678901234567890\n123456789012345678901", "1:12345678901234567890 2:the JSON value has more than 20 bytes"},
		{values, "1\n\n{\n\"a\":\nx}", "1:1 3:it is not JSON: invalid character 'x' looking for beginning of value, on line 5"},
		{values, "[1,\n2", "1:1 2:2 2:the input ends inside"},
		{values, "[1,\n", "1:1 2:the input ends inside"},
		{values, "{}\n{\n", "1:{} 2:the input ends inside"},
		{values, "[1\n2]", "1:1 2:it is not JSON"},
		{values, "[1,\n]", "1:1 2:it is not JSON"},
		{values, "1\n]", "1:1 2:it is not JSON"},
	} {
		for _, r := range []io.Reader{strings.NewReader(c.text), iotest.OneByteReader(strings.NewReader(c.text))} {
			got, failed := "", false
			for it := range c.split(r, 20) {
				if failed = it.err != nil; failed {
					it.text = []byte(it.err.Error())
				}
				got += fmt.Sprintf("%d:%s ", it.line, it.text)
			}
			if got != c.want && (!failed || strings.HasSuffix(c.want, " ") || c.want == "" || !strings.HasPrefix(got, c.want)) {
				t.Errorf("%q gave %q, want %q", c.text, got, c.want)
			}
		}
	}
}

// An endless gives the same byte for ever, and counts how many were read.
type endless struct {
	b    byte
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.b
	}
	e.read += len(p)
	return len(p), nil
}

func TestInputIsRefusedAtTheLimit(t *testing.T) {
	s := newScene(t)
	for _, flag := range []string{"--split=lines", "--split=json", "--split=none", "--from-export"} {
		for _, b := range []byte("1 ") {
			in := &endless{b: b}
			s.start(process{stdin: in}, "publish", "q", "--max-bytes=1048576", flag).exits(exitFailed).says("line 1:", "more than")
			if in.read > 3<<20 {
				t.Errorf("%s read %d bytes", flag, in.read)
			}
		}
	}
	s.bodies()
}

func TestRefusingInputTakesNoMoreMemoryThanTheLimit(t *testing.T) {
	const limit = 16 << 20
	for name, split := range map[string]splitter{byLines: splitLines, byNone: splitNone} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		items := slices.Collect(split(&endless{b: '1'}, limit))
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; items[0].err == nil || took > limit*3/2 {
			t.Errorf("%s allocated %d bytes, and gave %v", name, took, items[0].err)
		}
	}
}

func TestAFileIsCheckedBeforeAnythingIsSent(t *testing.T) {
	s := newScene(t)
	const text = "{\"version\":1}\n{\"a\":\n"
	for _, flag := range []string{"--content-type=application/json; charset=utf-8", "--content-type=application/ld+json", "--split=json", "--from-export"} {
		s.ackq("publish", "q", "--json", flag, "-f", s.file(text)).exits(exitFailed).prints(`{"published":0,"complete":false,"failed_line":2}`)
	}
	s.ackq("publish", "q", "--split=none", "--content-type=text/json", "-f", s.file(text)).exits(exitFailed).says("not JSON")
	s.ackq("publish", "q", "--split=json", "-f", s.file("1 \"caf\xe9\"")).exits(exitFailed).says("not UTF-8")
	s.ackq("publish", "q", "--from-export", "-f", s.file("{\"version\":1,\"body\":\"caf\xe9\"}")).exits(exitFailed).says("save it as UTF-8")
	s.ackq("publish", "q", "--from-export", "-f", s.file(`{"version":1,"headers":{"n":9007199254740993.0}}`)).exits(exitFailed).says("would round")
	s.bodies()

	// Stdin may be a file of which the shell has read a part.
	f, err := os.Open(s.file("title\n1\n"))
	s.must(err)
	defer f.Close() //nolint:errcheck // it was only read
	_, err = f.Seek(int64(len("title\n")), io.SeekStart)
	s.must(err)
	s.start(process{stdin: f}, "publish", "q", "--content-type=application/json").exits(exitOK)
	s.start(input("2\n[\n3"), "publish", "q", "--content-type=application/json").exits(exitFailed).says("line 2:", "--split json", "1 message before it")
	s.bodies("1", "2")
}

func TestWhatIsStillPublishedAsItIs(t *testing.T) {
	s := newScene(t)
	s.start(input("[\n]"), "publish", "q").exits(exitOK).says("--split json")
	s.start(input("\"caf\xe9\""), "publish", "q", "--content-type=application/json;charset=latin1").exits(exitOK)
	s.start(input(`{"version":1,"content_type":"application/json","body":"{"}`), "publish", "q", "--from-export").exits(exitOK)
	s.bodies("[", "]", "\"caf\xe9\"", "{")
	for _, flags := range []string{"--split=words", "--split=", "--split=lines --from-export", "--max-bytes=0"} {
		s.ackq(strings.Fields("publish q " + flags)...).exits(exitUsage)
	}
}

func TestJSONValuesAreSentAsTheyArrive(t *testing.T) {
	s := newScene(t)
	stdin, w := io.Pipe()
	c := s.start(process{stdin: stdin}, "publish", "q", "--split=json")
	_, _ = io.WriteString(w, "{}")
	s.until("it arrives", func() bool { return len(s.messages("q")) == 1 })
	s.must(w.Close())
	if c.exits(exitOK); s.messages("q")[0].ContentType != "application/json" {
		t.Error("it has no content type")
	}
}
