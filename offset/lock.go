package offset

import (
	"errors"
	"fmt"
	"os"
)

// takeLock locks the file at path until unlock or the end of the process. The
// file is never deleted, or two processes could each lock a file of that name.
func takeLock(path string) (unlock func() error, err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	if err := lockFile(f); err != nil {
		_ = f.Close()
		if errors.Is(err, ErrLocked) {
			return nil, fmt.Errorf("%w: stop the other process, or give each its own file; within a process, share one File", err)
		}
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return func() error { return errors.Join(unlockFile(f), f.Close()) }, nil
}
