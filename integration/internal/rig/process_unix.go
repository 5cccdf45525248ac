//go:build unix

package rig

import (
	"os"
	"os/exec"
	"syscall"
)

// unprivileged hands cmd and its directory to nobody, since PostgreSQL refuses root.
func unprivileged(cmd *exec.Cmd) error {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return os.Chown(cmd.Dir, nobody, nobody)
}

func quit(p *os.Process) { _ = p.Signal(syscall.SIGQUIT) }
