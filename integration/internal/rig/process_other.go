//go:build !unix

package rig

import "os/exec"

func unprivileged(*exec.Cmd) error { return nil }
