//go:build linux || darwin

package offset_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ackq/ackq/offset"
)

// Earlier releases call flock(2) themselves, on a file with mode 0644.
func TestLockExcludesEarlierReleases(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	defer syscall.Umask(syscall.Umask(0o022))
	path := filepath.Join(t.TempDir(), "positions")
	f, err := offset.OpenFile(path)
	must(err)
	earlier, err := os.OpenFile(path+".lock", os.O_RDWR, 0)
	must(err)
	defer func() { must(earlier.Close()) }()
	info, err := earlier.Stat()
	if must(err); info.Mode() != 0o644 {
		t.Errorf("the lock file has mode %v", info.Mode())
	}

	lock := func() error { return syscall.Flock(int(earlier.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }
	if err := lock(); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Errorf("an earlier release got %v while the File was open", err)
	}
	must(f.Close())
	must(lock())
	if _, err := offset.OpenFile(path); !errors.Is(err, offset.ErrLocked) {
		t.Errorf("got %v while an earlier release had the lock", err)
	}
}

func TestLockFileThatCannotBeOpened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "positions")
	if err := os.Mkdir(path+".lock", 0o755); err != nil {
		t.Fatal(err)
	}
	_, err := offset.OpenFile(path)
	if want := "offset: open " + path + ": open " + path + ".lock: is a directory"; !errors.As(err, new(*fs.PathError)) || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
