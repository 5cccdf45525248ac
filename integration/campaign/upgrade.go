package main

import (
	"embed"
	"errors"
	"fmt"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/integration/internal/released"
)

//go:embed work oldworker
var oldWorkerSource embed.FS

func buildOldWorker(dir string) (program string, _ error) {
	tree, err := released.Extract(dir)
	if err != nil {
		return "", err
	}
	if err := tree.Add("integration/campaign", oldWorkerSource); err != nil {
		return "", err
	}
	return tree.Build("integration/campaign/oldworker")
}

// upgrade replaces the replicas one by one with workers of the last release, and then again with the present code.
func (a *attempt) upgrade() error {
	if err := a.roll(a.oldWorker); err != nil {
		return err
	}
	since := work.Now()
	err := a.until("the old workers do all the work that they know", serveTimeout, func() bool {
		for _, u := range a.progress.behind(since) {
			if u.lane != work.Orders {
				return false
			}
		}
		return true
	})
	if err != nil {
		err = fmt.Errorf("%w: %v", err, a.progress.behind(since))
	}
	return errors.Join(err, a.roll(""))
}

// roll goes on to the next replica once the new process has handled a message.
func (a *attempt) roll(program string) error {
	for _, i := range a.random.Perm(replicaCount) {
		p := a.replicas[i]
		if err := p.drain(); err != nil {
			return err
		}
		p.program = program
		since := work.Now()
		if err := a.start(p); err != nil {
			return err
		}
		if err := a.until(p.String()+" works", serveTimeout, func() bool { return work.Time(p.workedAt.Load()) > since }); err != nil {
			return err
		}
	}
	return nil
}
