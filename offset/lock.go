package offset

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/gofrs/flock"
)

// takeLock locks the file at path until unlock or the end of the process. The
// file is never deleted, or two processes could each lock a file of that name.
//
// Workers of different releases must exclude each other, so the kind of lock must
// not change: flock(2), or on Windows LockFileEx on the first byte.
func takeLock(path string) (unlock func() error, err error) {
	// NFS gives an exclusive lock only on a file that is open for writing.
	lock := flock.New(path, flock.SetFlag(os.O_RDWR|os.O_CREATE), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	var pathErr *fs.PathError
	switch {
	case locked:
		return lock.Unlock, nil
	case err == nil:
		return nil, fmt.Errorf("%w: stop the other process, or give each its own file; within a process, share one File", ErrLocked)
	case !errors.As(err, &pathErr):
		return nil, fmt.Errorf("lock %s: %w", path, err)
	case pathErr.Err == errors.ErrUnsupported: //nolint:errorlint // errors.Is would also match an errno from opening the file
		return nil, fmt.Errorf("lock %s: %w: files cannot be locked on %s, so use another Store", path, errors.ErrUnsupported, runtime.GOOS)
	}
	return nil, err // from opening the file, so it has the path
}
