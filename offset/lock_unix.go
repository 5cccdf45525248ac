//go:build unix && !aix

package offset

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockFile uses flock because, unlike fcntl, it also excludes the same process.
func lockFile(f *os.File) error {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

// Closing is not enough while a child that was just forked shares the descriptor.
func unlockFile(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_UN) }
