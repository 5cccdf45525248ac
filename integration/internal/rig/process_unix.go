//go:build unix

package rig

import (
	"os"
	"os/exec"
	"syscall"
)

// unprivileged runs cmd as the user nobody, and makes that user own its directory. PostgreSQL
// refuses to run as root.
func unprivileged(cmd *exec.Cmd) error {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return os.Chown(cmd.Dir, nobody, nobody)
}
