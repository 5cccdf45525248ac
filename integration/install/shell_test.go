package install_test

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
)

// A shell runs programs in one directory and environment. The zero dir and env are the test's own.
type shell struct {
	t     *testing.T
	dir   string
	env   []string
	stdin string
}

// cleanEnv leaves out the settings of ackq, and those that point git at a repository.
func cleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ACKQ_") || strings.HasPrefix(v, "GIT_") })
}

func (s shell) command(program string, args []string) (*exec.Cmd, *strings.Builder) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = s.dir, s.env, strings.NewReader(s.stdin), &stderr
	return cmd, &stderr
}

// run returns the stdout of a program that must succeed.
func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	cmd, stderr := s.command(program, args)
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, stderr)
	}
	return string(out)
}

// start runs a program until stop is called, or the test ends. next returns the next line that it prints.
func (s shell) start(program string, args ...string) (next func() string, stop func()) {
	s.t.Helper()
	cmd, stderr := s.command(program, args)
	stdout, err := cmd.StdoutPipe()
	must(s.t, err)
	must(s.t, cmd.Start())
	lines, ended := make(chan string, 100), make(chan error, 1)
	go func() {
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			lines <- scanner.Text()
		}
		close(lines)
		ended <- cmd.Wait()
		close(ended)
	}()
	stop = func() {
		_ = cmd.Process.Signal(os.Interrupt) // it fails only if the program has ended
		defer func() { _ = cmd.Process.Kill() }()
		if err := rig.Receive(s.t, program+" to end", ended); err != nil {
			s.t.Errorf("%s %q: %v\n%s", program, args, err, stderr)
		}
	}
	s.t.Cleanup(stop)
	return func() string { return rig.Receive(s.t, "a line from "+program, lines) }, stop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
