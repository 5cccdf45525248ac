//go:build unix

package main

import (
	"errors"
	"os/exec"
	"syscall"
)

func isClosedPipe(err error) bool {
	// EPIPE from a socket is a real failure.
	return isFileError(err) && errors.Is(err, syscall.EPIPE)
}

// setProcessGroup keeps the terminal's Ctrl-C from reaching cmd. Cancelling cmd then also
// kills the processes that it started.
func setProcessGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
