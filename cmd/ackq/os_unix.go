//go:build unix

package main

import (
	"errors"
	"os/exec"
	"syscall"
)

func isClosedPipe(err error) bool {
	// A socket can fail this way too, and that is no clean end.
	return isFileError(err) && errors.Is(err, syscall.EPIPE)
}

// isolate keeps the terminal's Ctrl-C from cmd, and makes cancelling it reach
// whatever it has started.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
