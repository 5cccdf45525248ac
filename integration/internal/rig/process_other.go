//go:build !unix

package rig

import (
	"os"
	"os/exec"
)

func unprivileged(*exec.Cmd) error { return nil }

func quit(p *os.Process) { _ = p.Kill() }
