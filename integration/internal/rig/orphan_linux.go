package rig

import (
	"os/exec"
	"syscall"
)

// endWithParent has the kernel send cmd a signal when the test binary ends. One
// that panics or times out never stops its servers.
func endWithParent(cmd *exec.Cmd, signal syscall.Signal) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = signal
}
