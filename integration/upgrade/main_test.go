package upgrade_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ackq/ackq/integration/internal/released"
	"github.com/ackq/ackq/integration/internal/rig"
)

var (
	mq *rig.Rig

	release = &version{name: "release"}
	present = &version{name: "present"}

	// noHistory is why the tests skip, or nil.
	noHistory error
)

// A version builds programs against one version of ackq, each once.
type version struct {
	name string
	tree released.Tree

	mu       sync.Mutex
	programs map[string]string
}

func TestMain(m *testing.M) {
	if err := runSuite(m); err != nil {
		fmt.Fprintln(os.Stderr, "upgrade:", err)
		os.Exit(1)
	}
}

// runSuite leaves the tests' own exit code to the testing package.
func runSuite(m *testing.M) error {
	dir, err := os.MkdirTemp("", "ackq-upgrade")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	release.tree, err = released.Extract(filepath.Join(dir, "release"))
	if errors.Is(err, released.ErrNoHistory) && os.Getenv("ACKQ_TEST_REQUIRE") != "1" {
		noHistory = err
		fmt.Println("upgrade: skipping, since", err)
		m.Run()
		return nil
	} else if err != nil {
		return err
	}
	if present.tree, err = released.Importer(filepath.Join(dir, "present")); err != nil {
		return err
	}
	worker := os.DirFS("testdata/worker")
	err = errors.Join(release.tree.Add("worker", worker), present.tree.Add("worker", worker),
		present.tree.Add("examples", os.DirFS(filepath.Join(string(release.tree), "examples"))))
	if err != nil {
		return err
	}
	// The tests mostly wait. The command line is parsed later, and so overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		return err
	}
	if mq, err = rig.Start(); err != nil {
		return err
	}
	fmt.Println("upgrade: using", mq)
	m.Run()
	return mq.Stop()
}

// begin starts each test.
func begin(t *testing.T) {
	t.Helper()
	if noHistory != nil {
		t.Skip(noHistory)
	}
	if testing.Short() {
		t.Skip("it builds the release")
	}
	t.Parallel()
}

// bothWays runs f for an upgrade, and for a rollback.
func bothWays(t *testing.T, f func(t *testing.T, before, after *version)) {
	for _, v := range [][2]*version{{release, present}, {present, release}} {
		t.Run(v[0].name+" to "+v[1].name, func(t *testing.T) {
			t.Parallel()
			f(t, v[0], v[1])
		})
	}
}

// build returns the program for a package of the version's tree.
func (v *version) build(t *testing.T, pkg string) string {
	t.Helper()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.programs[pkg] == "" {
		program, err := v.tree.Build(pkg)
		must(t, err)
		if v.programs == nil {
			v.programs = map[string]string{}
		}
		v.programs[pkg] = program
	}
	return v.programs[pkg]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
