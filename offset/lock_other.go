//go:build (!unix && !windows) || aix

package offset

import (
	"errors"
	"fmt"
	"os"
	"runtime"
)

func lockFile(*os.File) error {
	return fmt.Errorf("%w: files cannot be locked on %s, so use another Store", errors.ErrUnsupported, runtime.GOOS)
}

func unlockFile(*os.File) error { return nil }
