package integration_test

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"sync"
	"testing"
)

// programs are built once for all tests, since linking takes seconds.
var programs struct {
	sync.Mutex
	dir string
}

// build compiles a program of this module, and returns its path.
func build(t testing.TB, pkg string) string {
	t.Helper()
	programs.Lock()
	defer programs.Unlock()
	program := filepath.Join(programs.dir, path.Base(pkg)+".exe") // Windows needs the suffix
	if _, err := os.Stat(program); err == nil {
		return program
	}
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../"+pkg).CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}
	return program
}
