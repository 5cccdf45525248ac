package integration_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/integration/internal/rig"
)

const childEnv = "ACKQ_TEST_CHILD"

// mq is the broker under test. It is nil in a child process.
var mq *rig.Rig

// children are the programs that this binary can run instead of its tests, for
// scenarios that need a process to signal or kill. Add to it in an init function.
var children = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	var err error
	if name := os.Getenv(childEnv); name != "" {
		err = runChild(name)
	} else {
		err = runSuite(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "integration:", err)
		os.Exit(1)
	}
}

// runSuite leaves the tests' own exit code to the testing package.
func runSuite(m *testing.M) (err error) {
	if programs.dir, err = os.MkdirTemp("", "ackq-programs"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(programs.dir) }()
	if mq, err = rig.Start(); err != nil {
		return err
	}
	fmt.Println("integration: using", mq)
	// Scenarios mostly wait, so more can run at once than there are cores.
	// The command line is parsed later, and so overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		return err
	}
	failed := m.Run() != 0
	// A failed test leaves goroutines behind, which would only bury its message.
	if err := errors.Join(mq.Stop(), rig.StopDatabases()); err != nil || failed {
		return err
	}
	// The clock for package check's patterns stops by itself, but only after two seconds.
	return goleak.Find(goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

func runChild(name string) error {
	child, ok := children[name]
	if !ok {
		return fmt.Errorf("no child is named %q", name)
	}
	return child(os.Args[1:])
}

// childCommand returns a command, not yet started, that runs one of children.
// If it is still running when the test ends, it is killed.
func childCommand(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), childEnv+"="+name)
	t.Cleanup(func() {
		if cmd.Process != nil && cmd.Process.Kill() == nil {
			_ = cmd.Wait()
		}
	})
	return cmd
}
