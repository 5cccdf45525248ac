//go:build unix

package integration_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/ops/letters"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
)

// A cli runs the ackq program against the broker under test.
type cli struct {
	*bed
	program string
}

func (c *cli) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Timeout)
	c.t.Cleanup(cancel)
	// Beside the other scenarios, one answer of the broker can take longer than the default timeout.
	cmd := exec.CommandContext(ctx, c.program, append([]string{"--timeout=" + rig.Timeout.String()}, args...)...)
	cmd.Env, cmd.Stderr = []string{"ACKQ_URL=" + mq.URL(c.t), "PATH=" + os.Getenv("PATH")}, new(strings.Builder)
	return cmd
}

func (c *cli) ended(cmd *exec.Cmd, err error, code int) {
	c.t.Helper()
	if cmd.ProcessState.ExitCode() != code {
		c.t.Fatalf("%q ended with %v, want code %d:\n%s", cmd.Args[1:], err, code, cmd.Stderr)
	}
}

// ackq runs the program to its end, and checks its exit code and that it prints want.
func (c *cli) ackq(stdin string, code int, want string, args ...string) string {
	c.t.Helper()
	cmd := c.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.Output()
	if c.ended(cmd, err, code); !strings.Contains(fmt.Sprint(string(out), cmd.Stderr), want) {
		c.t.Fatalf("%q did not print %q:\n%s%s", args, want, out, cmd.Stderr)
	}
	return string(out)
}

// park adds n dead letters, with 5 kinds of error in turn.
func (c *cli) park(n int) {
	c.must(c.conn.DeclareQueue(c.ctx, c.queue, broker.QueueOptions{}))
	letters := make([]amqp.Publishing, n)
	for i := range letters {
		d := amqp.Delivery{MessageId: strconv.Itoa(i), Body: []byte(strings.Repeat("x", 256)), DeliveryMode: amqp.Persistent}
		letters[i], _ = header.Copy(&d, header.History{Queue: c.queue, Attempts: 5, Error: fmt.Sprintf("kind %c", 'A'+i%5), FailedAt: dlxFailedAt}, 1<<16)
	}
	for ; len(letters) > 0; letters = letters[min(5000, len(letters)):] {
		mq.Publish(c.t, "", c.dlq, letters[:min(5000, len(letters))]...)
	}
	c.holds(c.dlq, n)
}

func TestCLI(t *testing.T) {
	t.Parallel()
	program := build(t, "cmd/ackq")
	for name, flow := range map[string]func(*cli){
		"round trip": (*cli).roundTrip, "interrupted replay": (*cli).interruptedReplay, "closed pipe": (*cli).closedPipe,
		"work": (*cli).work, "tail": (*cli).tail, "offsets": (*cli).offsets,
		"no permission to count": (*cli).withoutPermissionToCount, "node down": (*cli).nodeDown, "partitions": (*cli).partitions,
	} {
		t.Run(name, func(t *testing.T) { flow(&cli{newBed(t, "quorum"), program}) })
	}
}

func (c *cli) roundTrip() {
	c.ackq("", 3, "no such queue", "status", c.queue)
	c.park(0)
	sent := amqp.Delivery{MessageId: "a", Body: []byte{0, 0xff, '\n'}, Headers: amqp.Table{
		"small": int8(-1), "raw": []byte{0xfe}, "price": amqp.Decimal{Scale: 2, Value: 199}, "deep": amqp.Table{"list": []any{float32(1.5), nil}},
	}}
	mq.Publish(c.t, "", c.dlq, dlxCopy(c.queue, sent))
	c.holds(c.dlq, 1)
	c.ackq(c.ackq("", 0, "card declined", "dlq", "export", c.queue), 0, "published 1 message", "publish", c.queue, "--from-export")
	c.holds(c.queue, 1)
	c.ackq("", 0, `"ready":1,"consumers":0,"retrying":0,"retry_tiers":[],"suspects":0,"dead_letter_queue":"`+c.dlq+`","dead_letters":1}`,
		"status", c.queue, "--json")
	c.ackq("", 1, "not a stream", "tail", c.queue)
	if got := mq.Take(c.t, c.queue, 1)[0]; got.MessageId != "a" || string(got.Body) != string(sent.Body) {
		c.t.Errorf("it came back as %+v", got)
	} else {
		for name, want := range sent.Headers {
			if !reflect.DeepEqual(got.Headers[name], want) {
				c.t.Errorf("header %s came back as %#v", name, got.Headers[name])
			}
		}
	}
}

func (c *cli) interruptedReplay() {
	const n = 500
	c.park(n)
	replay := c.command("dlq", "replay", c.queue, "--rate=20")
	c.must(replay.Start())
	rig.Eventually(c.t, "some are replayed", func() bool { return mq.Ready(c.t, c.queue) > 2 })
	c.must(replay.Process.Signal(syscall.SIGTERM))
	c.ended(replay, replay.Wait(), 130)
	rig.Eventually(c.t, "the rest are back", func() bool { return mq.Ready(c.t, c.queue)+mq.Ready(c.t, c.dlq) >= n })
	c.ackq("", 0, "replayed", "dlq", "replay", c.queue)
	c.holds(c.dlq, 0)
	var seen rig.Ledger
	for _, d := range mq.Take(c.t, c.queue, mq.Ready(c.t, c.queue)) {
		seen.Handled(d.MessageId)
	}
	if seen.Distinct() != n {
		c.t.Errorf("%d of %d arrived", seen.Distinct(), n)
	}
}

func (c *cli) closedPipe() {
	c.park(2000)
	export := c.command("dlq", "export", c.queue)
	out, err := export.StdoutPipe()
	c.must(err)
	c.must(export.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	c.must(err)
	c.must(out.Close())
	c.ended(export, export.Wait(), 0)
	c.holds(c.dlq, 2000)
}

func (c *cli) work() {
	c.park(0)
	c.ackq("0\n65\n1\nslow", 0, "published 4", "publish", c.queue)
	dir := c.t.TempDir()
	work := c.command("work", c.queue, "--workers=2", "--attempts=2", "--", "sh", "-c",
		`b=$(cat); [ $b = slow ] || exit $b; until [ -e go ]; do : >began; sleep 0.05; done; : >finished`)
	work.Dir, work.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	exists := func(name string) bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil }
	c.must(work.Start())
	c.holds(c.dlq, 2)
	rig.Eventually(c.t, "the slow one runs", func() bool { return exists("began") })

	c.must(syscall.Kill(-work.Process.Pid, syscall.SIGINT)) // as a terminal does
	c.must(os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	if c.ended(work, work.Wait(), 0); !exists("finished") {
		c.t.Error("Ctrl-C killed the command")
	}
	c.left(0, 2)
	c.ackq("", 0, `"attempts":2,"error":"sh: exit status 1"`, "dlq", "list", c.queue, "--json")
}

func (c *cli) tail() {
	newCreekOn(c.bed, stream.Options{Partitions: 3})
	c.ackq("a\nb\nc", 0, "published 3", "publish", c.queue, "--partition-key=k")
	partition := stream.Partition("k", 3)
	out := c.ackq("", 0, "", "tail", c.queue, "--from=1", "--limit=1", "--json", fmt.Sprint("--partition=", partition))
	var l dlx.Letter
	if c.must(json.Unmarshal([]byte(out), &l)); string(l.Body) != "b" || l.Offset != 1 || l.Stream != fmt.Sprint(c.queue, "-", partition) {
		c.t.Errorf("it printed %s", out)
	}
	c.ackq("", 0, "  c\n", "tail", c.queue, "--from=1h", "--limit=3")
}

func (c *cli) offsets() {
	url := mq.StreamURL(c.t)
	newCreekOn(c.bed, stream.Options{}).fill(5)
	offsets := func(code int, want string, args ...string) {
		c.t.Helper()
		c.ackq("", code, want, append([]string{"offsets", "--group=g", "--json", "--stream-url", url}, args...)...)
	}
	offsets(0, `"position":null`, c.queue)
	named := c.namedSuperStream("eu", "us")
	mq.Fill(c.t, named+"-us", 1)
	offsets(0, named+`-us","partition":1,"position":0`, "set", named, "end")
	c.ackq("", 0, named+"-us", "tail", named, "--from=first", "--limit=1", "--stream-url", url)
	offsets(0, `"next_offset":3`, "set", c.queue, "3")

	store, err := brokerstore.Dial(c.ctx, url)
	c.must(err)
	defer func() { c.must(store.Close()) }()
	r, err := stream.New(c.ctx, c.conn, stream.Config{Stream: c.queue, Group: "g", Store: store})
	c.must(err)
	e, err := r.Next(c.ctx)
	if c.must(err); e.Offset != 3 {
		c.t.Errorf("the group went on at %d", e.Offset)
	}
	offsets(5, "stop the group's readers", "set", c.queue, "first")
	offsets(0, `"next_offset":3`, c.queue)
	c.must(e.Ack())
	c.must(r.Close(c.ctx))
	offsets(0, `"next_offset":0`, "set", c.queue, "first")
}

func TestCLIWith100000DeadLetters(t *testing.T) {
	mq.SkipIfEmbedded(t, "the figures are RabbitMQ's")
	if testing.Short() {
		t.Skip("it takes half a minute")
	}
	c := &cli{newBed(t, "quorum"), build(t, "cmd/ackq")}
	c.park(100_000)
	groups := func(want ...int) (lines string) {
		for _, kind := range want {
			text := fmt.Sprintf("kind %c", 'A'+kind)
			lines += fmt.Sprintf(`{"count":20000,"reason":"failed","error":%q,"first_failed_at":%[2]q,"last_failed_at":%[2]q,"cause":%q,"example":%[1]q}`+"\n",
				text, dlxFailedAt.Format(time.RFC3339Nano), letters.Cause{Reason: "failed", Pattern: text}.ID())
		}
		return lines
	}
	c.measure(groups(0, 1, 2, 3, 4), "list", "--group", "--json")
	c.measure("replayed 20000 dead letters of "+c.queue+"\n", "replay", "--error=kind D")
	c.holds(c.queue, 20_000)
	c.measure(groups(0, 1, 2, 4), "list", "--group", "--json")
}

// measure runs a dlq command and logs its time and, on Linux, its peak memory.
func (c *cli) measure(want string, args ...string) {
	c.t.Helper()
	var out strings.Builder
	cmd, began := c.command(append(append([]string{"dlq"}, args...), c.queue)...), time.Now()
	cmd.Stdout = &out
	c.must(cmd.Start())
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	// Not rusage, which starts from the peak of the process that forked.
	highWater, peak := regexp.MustCompile(`VmHWM:\s*(.*)`), "unknown"
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if m := highWater.FindSubmatch(status); m != nil {
			peak = string(m[1])
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case err := <-done:
			if c.ended(cmd, err, 0); out.String() != want {
				c.t.Fatalf("%q printed\n%swant\n%s", args, &out, want)
			}
			c.t.Logf("%q took %.1f s, with a peak RSS of %s", args, time.Since(began).Seconds(), peak)
			return
		}
	}
}
