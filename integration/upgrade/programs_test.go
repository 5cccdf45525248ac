package upgrade_test

import (
	"fmt"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/ackq/ackq/integration/internal/released"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
)

// The outputs are those that the release's own tests ask for.
func TestTheReleasesProgramsRunOnThePresentCode(t *testing.T) {
	begin(t)
	t.Run("worker", func(t *testing.T) {
		t.Parallel()
		const want = "8 acked, 2 retried, 2 dead-lettered\n" +
			"in the dead-letter queue: order-05 (card declined)\nin the dead-letter queue: order-09 (card declined)\n"
		r := execute(t, "", present.build(t, "examples/worker"), "-url", mq.URL(t))
		if r.code != 0 || !strings.HasSuffix(r.stdout, want) {
			t.Errorf("it ended as %+v", r)
		}
		// The program deletes its queues by the names that the release gave them. It cannot know the exit queue.
		queue := regexp.MustCompile(`ackq-example-\w+`).FindString(r.stderr)
		if queue == "" {
			t.Fatalf("its log does not name the queue:\n%s", r.stderr)
		}
		mq.Delete(t, delay.QueueExit(queue).Name)
		for _, name := range append(rig.DelayQueues(queue), queue, queue+".dlq", queue+".suspects") {
			if mq.Exists(t, name) {
				t.Errorf("it left the queue %s behind", name)
			}
		}
	})
	t.Run("replay", func(t *testing.T) {
		t.Parallel()
		const since = "  2 boiler deploy\n  3 boiler 68.7\n  4 boiler 68.9\n"
		const want = "from the first message:\n  0 boiler 20.1\n  1 boiler 20.3\n" + since + "again, from the time of the deploy:\n" + since
		if got := succeed(t, "", present.build(t, "examples/replay"), "-url", mq.URL(t)); got != want {
			t.Errorf("it printed\n%s", got)
		}
	})
	t.Run("payments", func(t *testing.T) {
		t.Parallel()
		const want = "published 3 transfers, each twice\ntransfer-1: ann paid bob 3000\ntransfer-2: bob paid cy 500\ntransfer-3: cy paid ann 1250\n" +
			"ann has 8250\nbob has 12500\ncy has 9250\n"
		if got := succeed(t, "", present.build(t, "examples/payments")); got != want {
			t.Errorf("it printed\n%s", got)
		}
	})
	t.Run("service", func(t *testing.T) {
		t.Parallel()
		queue := mq.Queue(t)
		p := start(t, present.build(t, "examples/service"), "-queue", queue, "-listen", "127.0.0.1:0")
		rig.Eventually(t, "it consumes", func() bool { return mq.Exists(t, queue) && mq.Consumers(t, queue) > 0 })
		mq.Publish(t, "", queue, payment(`{"order": "a", "cents": 5}`), payment(`{"order": "b"}`))
		if letter := mq.Take(t, queue+".dlq", 1)[0]; string(letter.Body) != `{"order": "b"}` {
			t.Errorf("it dead-lettered %s", letter.Body)
		}
		if code := p.signal(syscall.SIGTERM); code != 0 {
			t.Errorf("it exited with %d", code)
		}
		expectEmpty(t, queue, queue+".dlq")
	})
}

// corrected has the results that differ from the release's on purpose.
// A span of a send to the default exchange is named after the queue, as OpenTelemetry's conventions ask.
var corrected = strings.NewReplacer(`"send amq.default"`, `"send payments"`)

// The Example functions of all packages become one program, since linking takes most of the time.
func TestTheReleasesExampleFunctionsPassOnThePresentCode(t *testing.T) {
	begin(t)
	source := os.DirFS(string(release.tree))
	files := fstest.MapFS{}
	imports := map[string]bool{}
	var examples []string
	must(t, fs.WalkDir(source, ".", func(name string, _ fs.DirEntry, err error) error {
		if top, _, _ := strings.Cut(name, "/"); err != nil || !strings.HasSuffix(name, "_test.go") || top == "integration" || top == "internal" {
			return err
		}
		text, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments)
		if err != nil {
			return err
		}
		if len(doc.Examples(file)) == 0 && !strings.HasPrefix(path.Base(name), "example") {
			return nil
		}
		files[strings.TrimSuffix(name, "_test.go")+".go"] = &fstest.MapFile{Data: text}
		pkg := released.ImporterPath + "/functions/" + path.Dir(name)
		imports[fmt.Sprintf("import _ %q", pkg)] = true // an example with no output only has to compile
		for _, e := range doc.Examples(file) {
			if e.Output != "" {
				imports[fmt.Sprintf("import %s %q", file.Name, pkg)] = true
				examples = append(examples, fmt.Sprintf(`{Name: "%[1]s.Example%[2]s", F: %[1]s.Example%[2]s, Output: %[3]q, Unordered: %[4]t},`,
					file.Name, e.Name, corrected.Replace(e.Output), e.Unordered))
			}
		}
		return nil
	}))
	files["main.go"] = &fstest.MapFile{Data: fmt.Appendf(nil, `package main
import "testing"
%s
func main() {
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, nil, nil, []testing.InternalExample{
%s
	})
}`, strings.Join(slices.Collect(maps.Keys(imports)), "\n"), strings.Join(examples, "\n"))}
	must(t, present.tree.Add("functions", files))

	passed := strings.Count(succeed(t, "", present.build(t, "functions"), "-test.v"), "--- PASS")
	if passed != len(examples) || passed == 0 {
		t.Errorf("%d of %d examples passed", passed, len(examples))
	}
	t.Logf("%d examples passed", passed)
}
