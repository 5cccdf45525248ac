package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z]+) +[A-Z]`)
	flagLine       = regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+)( \S+)?  .*?(\(default [^$\s)]+\))?$`)
)

// flagsIn describes each flag of a help text: its short form, whether it takes a value, and its default.
func flagsIn(help string) map[string]string {
	flags := map[string]string{}
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		flags[m[2]] = fmt.Sprintf("%s%s, with a value: %t %s", m[1], m[2], m[3] != "", m[4])
	}
	return flags
}

func TestEveryCommandAndFlagOfTheReleaseRemains(t *testing.T) {
	begin(t)
	var commands, flags int
	for todo := [][]string{nil}; len(todo) > 0; todo = todo[1:] {
		args := append(slices.Clone(todo[0]), "--help")
		was, is := succeed(t, "", release.ackq(t), args...), succeed(t, "", present.ackq(t), args...)
		// An unknown subcommand gives the help of its parent.
		if usage := strings.Join(append([]string{"Usage:\n  ackq"}, todo[0]...), " "); !strings.Contains(is, usage) {
			t.Errorf("ackq %s is gone:\n%s", todo[0], is)
		}
		now := flagsIn(is)
		for name, want := range flagsIn(was) {
			if flags++; now[name] != want {
				t.Errorf("ackq %s had %q, and has %q", todo[0], want, now[name])
			}
		}
		_, list, _ := strings.Cut(was, "Available Commands:")
		list, _, _ = strings.Cut(list, "\n\n")
		for _, m := range subcommandLine.FindAllStringSubmatch(list, -1) {
			commands++
			todo = append(todo, append(slices.Clone(todo[0]), m[1]))
		}
	}
	if commands != 19 || flags < 200 {
		t.Errorf("the release's help was read as only %d commands and %d flags", commands, flags)
	}
}

// calls run in this order, on what the release has stored. Words in capitals are replaced.
var calls = []struct {
	code        int
	args, stdin string
}{
	{0, "status QUEUE", ""},
	{3, "status QUEUE --dead-letter-queue MISSING", ""},
	{0, "dlq list QUEUE", ""},
	{0, "dlq list QUEUE --group", ""},
	{0, "dlq list QUEUE --error declined --reason failed --routing-key QUEUE --newer-than 7d --before 2999-01-01T00:00:00Z --limit 2", ""},
	{0, "dlq list QUEUE --older-than 7d --all-queues --dead-letter-queue QUEUE.dlq", ""},
	{0, "dlq list STREAM@g", ""},
	{0, "dlq show QUEUE", ""},
	{0, "dlq export QUEUE", ""},
	{0, "dlq export QUEUE --output DIR/letters", ""},
	{1, "dlq export QUEUE --output DIR/letters", ""},
	{0, "dlq replay QUEUE --dry-run", ""},
	{0, "dlq replay QUEUE --limit 1 --rate 100", ""},
	{0, "dlq purge QUEUE --dry-run", ""},
	{2, "dlq purge QUEUE", ""},
	{0, "dlq purge QUEUE --yes", ""},
	{3, "dlq show QUEUE --id none", ""},
	{0, "publish QUEUE --rate 100 --header a=b --content-type text/plain", "one\ntwo\n"},
	{0, "publish QUEUE --from-export --file DIR/letters", ""},
	{1, "publish QUEUE --from-export", "not JSON\n"},
	{3, "publish QUEUE --file DIR/none", ""},
	{3, "publish MISSING", "one\n"},
	{3, "publish key --exchange MISSING", "one\n"},
	{2, "publish STREAM", "one\n"},
	{0, "publish STREAM --partition-key ann", "one\n"},
	{0, "tail STREAM --from first --limit 2", ""},
	{3, "tail STREAM --partition 7", ""},
	{3, "tail MISSING", ""},
	{2, "tail STREAM --from never", ""},
	{0, "offsets STREAM --group g --file DIR/offsets", ""},
	{0, "offsets set STREAM first --group g --file DIR/offsets --partition 0 --partition 1", ""},
	{3, "offsets STREAM --group g --file DIR/none", ""},
	{2, "offsets STREAM", ""},
	{3, "status MISSING", ""},
	{3, "dlq list MISSING", ""},
	{2, "status", ""},
	{2, "status QUEUE --unknown", ""},
	{2, "unknown", ""},
	{2, "work QUEUE", ""},
	{1, "dev --listen nowhere", ""},
	{4, "status QUEUE --url STRANGER", ""},
}

// A scene is the data for one version's command.
type scene struct {
	queue, stream, dir string
	names, words       *strings.Replacer // from words in capitals to names, and back
}

func newScene(t *testing.T) scene {
	s := scene{queue: mq.Queue(t), stream: superStream(t), dir: t.TempDir()}
	missing := mq.Queue(t)
	s.names = strings.NewReplacer("QUEUE", s.queue, "STREAM", s.stream, "DIR", s.dir, "MISSING", missing,
		"STRANGER", mq.URLFor(t, "stranger", "wrong", mq.Vhost(t)))
	s.words = strings.NewReplacer(s.queue, "QUEUE", s.stream, "STREAM", missing, "MISSING")

	w := release.work(t, "-queue", s.queue, "-delay", "1h", "-limit", "4")
	release.publish(t, s.queue, []string{"dead a", "dead b", "dead c", "retry d"})
	w.finish()
	w = release.work(t, "-stream", s.stream, "-file", filepath.Join(s.dir, "offsets"), "-limit", "2")
	release.publish(t, s.stream, []string{"good", "dead"}, "--partition-key", "ann")
	w.finish()
	return s
}

func (s scene) call(t *testing.T, v *version, args, stdin string) result {
	words := strings.Fields("--json " + args)
	for i := range words {
		words[i] = s.names.Replace(words[i])
	}
	r := execute(t, stdin, v.ackq(t), words...)
	r.stdout = s.words.Replace(r.stdout)
	return r
}

func TestTheCommandKeepsItsExitCodesAndJSON(t *testing.T) {
	begin(t)
	older, newer := newScene(t), newScene(t)
	for _, c := range calls {
		was, is := older.call(t, release, c.args, c.stdin), newer.call(t, present, c.args, c.stdin)
		if was.code != c.code || is.code != c.code {
			t.Errorf("ackq %s should exit with %d.\nThe release: %+v\nNow: %+v", c.args, c.code, was, is)
		} else if !keeps(jsonLines(t, was.stdout), jsonLines(t, is.stdout)) {
			t.Errorf("ackq %s printed\n%sand now prints\n%s", c.args, was.stdout, is.stdout)
		}
	}
}

func jsonLines(t *testing.T, text string) (values []any) {
	t.Helper()
	for line := range strings.Lines(text) {
		var v any
		must(t, json.Unmarshal([]byte(line), &v))
		values = append(values, v)
	}
	return values
}

// differEachRun are the fields of which only the type is compared.
var differEachRun = []string{"id", "timestamp", "failed_at", "first_failed_at", "last_failed_at"}

// keeps reports whether a JSON value has all that an earlier one had. An object may gain fields.
func keeps(was, is any) bool {
	switch was := was.(type) {
	case map[string]any:
		is, _ := is.(map[string]any)
		for name, value := range was {
			now, found := is[name]
			sameType := fmt.Sprintf("%T", value) == fmt.Sprintf("%T", now)
			if !found || !sameType || !slices.Contains(differEachRun, name) && !keeps(value, now) {
				return false
			}
		}
		return true
	case []any:
		is, ok := is.([]any)
		return ok && slices.EqualFunc(was, is, keeps)
	}
	return was == is
}

// The commands that keep running are checked one by one, on the release too.
func TestTheCommandKeepsItsExitCodesBesideOtherProcesses(t *testing.T) {
	begin(t)
	bothWays(t, func(t *testing.T, other, v *version) {
		stream, file := superStream(t), filepath.Join(t.TempDir(), "offsets")
		reader := other.work(t, "-stream", stream, "-file", file)
		if r := execute(t, "", v.ackq(t), "offsets", "set", stream, "first", "--group", "g", "--file", file); r.code != 5 {
			t.Errorf("beside a reader, offsets set ended as %+v", r)
		}
		reader.stop()

		dev := start(t, v.ackq(t), "dev", "--listen", "127.0.0.1:0", "--json")
		dev.await(1)
		if code := dev.signal(os.Interrupt); code != 0 || !strings.Contains(strings.Join(dev.output(), ""), `"url":"amqp://`) {
			t.Errorf("dev exited with %d", code)
		}

		queue := mq.Queue(t)
		const script = `read body; echo "$body $ACKQ_ATTEMPT $ACKQ_HEADER_TENANT"; case $body in dead) exit 65;; retry) exit 1;; esac`
		work := start(t, v.ackq(t), "work", queue, "--workers", "1", "--attempts", "2", "--handler-timeout", "1m", "--drain", "1m",
			"--queue-type", "classic", "--", "sh", "-c", script)
		rig.Eventually(t, "work consumes", func() bool { return mq.Exists(t, queue) && mq.Consumers(t, queue) > 0 })
		other.publish(t, queue, []string{"good", "dead", "retry"})
		mq.Take(t, queue+".dlq", 2)
		want := []string{"good 1 acme", "dead 1 acme", "retry 1 acme", "retry 2 acme"}
		if code := work.signal(os.Interrupt); code != 0 || !slices.Equal(work.output(), want) {
			t.Errorf("work exited with %d, and should print %q", code, want)
		}

		publish := start(t, v.ackq(t), "publish", queue)
		_, err := io.WriteString(publish.stdin, "one\n")
		must(t, err)
		mq.Take(t, queue, 1)
		if code := publish.signal(os.Interrupt); code != 130 {
			t.Errorf("an interrupted publish exited with %d", code)
		}
	})
}
