package main

import (
	"errors"
	"syscall"
)

// replaceWorkers signals one replica or two in a row, so that a partition can move again while it is taken over.
// One time in three it signals the console too.
func (a *attempt) replaceWorkers(signal syscall.Signal) error {
	var chosen []*process
	for _, i := range a.random.Perm(replicaCount)[:1+a.random.IntN(2)] {
		chosen = append(chosen, a.replicas[i])
	}
	if a.random.IntN(3) == 0 {
		chosen = append(chosen, a.console)
	}
	for _, p := range chosen {
		if err := errors.Join(a.stop(p, signal), a.start(p)); err != nil {
			return err
		}
	}
	return nil
}

// stop requires a clean drain only if no other fault can disturb it.
func (a *attempt) stop(p *process, signal syscall.Signal) error {
	if signal == syscall.SIGTERM && a.alone {
		return p.drain()
	}
	if err := p.stop(signal); errors.Is(err, errHung) {
		return err
	}
	return nil
}

// freezeWorker stops a replica with its connections and transactions open, at times for longer than the broker waits for it.
func (a *attempt) freezeWorker() error {
	p := pick(a, a.replicas)
	return a.hold(2, 18, func() error { return p.signal(syscall.SIGSTOP) }, func() error { return p.signal(syscall.SIGCONT) })
}

// addReplicas runs one or two more replicas for a while.
func (a *attempt) addReplicas() error {
	extras := a.extras[:1+a.random.IntN(len(a.extras))]
	each := func(do func(*process) error) func() error {
		return func() (err error) {
			for _, p := range extras {
				err = errors.Join(err, do(p))
			}
			return err
		}
	}
	return a.hold(2, 5, each(a.start), each(func(p *process) error { return a.stop(p, syscall.SIGTERM) }))
}

// restartDatabase ends PostgreSQL with no clean shutdown.
func (a *attempt) restartDatabase() error { return a.hold(0, 3, a.database.Kill, a.database.Start) }
