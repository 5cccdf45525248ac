package upgrade_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
)

// command returns a command that knows the broker under test, and no other setting of ackq.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 3*rig.Timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ACKQ_") || strings.HasPrefix(v, "OTEL_") })
	cmd.Env = append(cmd.Env, "ACKQ_URL="+mq.URL(t))
	return cmd
}

// A result is what a program that has ended left.
type result struct {
	code           int
	stdout, stderr string
}

func execute(t *testing.T, stdin, program string, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := command(t, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(t, err)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// succeed runs a program that must exit with 0, and returns its stdout.
func succeed(t *testing.T, stdin, program string, args ...string) string {
	t.Helper()
	r := execute(t, stdin, program, args...)
	if r.code != 0 {
		t.Fatalf("%s %q exited with %d:\n%s%s", program, args, r.code, r.stdout, r.stderr)
	}
	return r.stdout
}

// ackq returns the version's command.
func (v *version) ackq(t *testing.T) string {
	t.Helper()
	if v == present {
		return v.build(t, "github.com/ackq/ackq/cmd/ackq")
	}
	return v.build(t, "cmd/ackq")
}

// publish sends each body with the version's command, with the header and content type that expect checks.
func (v *version) publish(t *testing.T, to string, bodies []string, flags ...string) {
	t.Helper()
	args := append([]string{"publish", to, "--header", "tenant=acme", "--content-type", "text/plain"}, flags...)
	succeed(t, strings.Join(bodies, "\n"), v.ackq(t), args...)
}

// A process is a running program whose output can be read meanwhile.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	stdin io.WriteCloser
	ended chan struct{}

	mu    sync.Mutex
	lines []string
}

func start(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: command(t, program, args...), ended: make(chan struct{})}
	var stderr bytes.Buffer
	p.cmd.Stderr = &stderr
	stdout, err := p.cmd.StdoutPipe()
	must(t, err)
	p.stdin, err = p.cmd.StdinPipe()
	must(t, err)
	must(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			p.mu.Lock()
			p.lines = append(p.lines, lines.Text())
			p.mu.Unlock()
		}
		_ = p.cmd.Wait() // wait reports the exit code
	}()
	t.Cleanup(func() {
		<-p.ended // the test's context has killed it
		if t.Failed() {
			t.Logf("%s %q printed\n%s\n%s", program, args, strings.Join(p.lines, "\n"), &stderr)
		}
	})
	return p
}

func (p *process) output() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.lines)
}

// await waits until the process has printed n lines, or has ended.
func (p *process) await(n int) {
	p.t.Helper()
	rig.Eventually(p.t, "the program has printed enough", func() bool {
		select {
		case <-p.ended:
			return true
		default:
			return len(p.output()) >= n
		}
	})
}

// wait returns the exit code.
func (p *process) wait() int {
	p.t.Helper()
	rig.Receive(p.t, "the program to end", p.ended)
	return p.cmd.ProcessState.ExitCode()
}

// A run is one call of the handler in testdata/worker.
type run struct {
	ID, Body, RoutingKey, ContentType, Stream string

	Attempt int
	Headers map[string]any
	At      time.Time
}

// work starts the version's build of testdata/worker, and waits until it has declared what it reads.
func (v *version) work(t *testing.T, args ...string) *process {
	t.Helper()
	p := start(t, v.build(t, "worker"), args...)
	p.await(1)
	return p
}

// runs returns a worker's runs so far.
func (p *process) runs() (runs []run) {
	p.t.Helper()
	for _, line := range p.output() {
		var r run
		if must(p.t, json.Unmarshal([]byte(line), &r)); r.Attempt > 0 {
			runs = append(runs, r)
		}
	}
	return runs
}

// finish waits for a worker to end well, and returns its runs.
func (p *process) finish() []run {
	p.t.Helper()
	if code := p.wait(); code != 0 {
		p.t.Fatalf("the worker exited with %d", code)
	}
	return p.runs()
}

// stop asks a worker to end, and returns its runs.
func (p *process) stop() []run {
	p.t.Helper()
	_ = p.stdin.Close() // it fails only if the worker has ended
	return p.finish()
}

// signal sends a signal, and returns the exit code.
func (p *process) signal(s os.Signal) int {
	p.t.Helper()
	if runtime.GOOS == "windows" {
		p.t.Skip("Windows has no signals")
	}
	must(p.t, p.cmd.Process.Signal(s))
	return p.wait()
}
