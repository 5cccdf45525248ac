package main

import (
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/integration/internal/rig"
)

// An attempt is one fault while it runs.
type attempt struct {
	*campaign
	random *rand.Rand
	alone  bool // no other fault is in its step

	resumed time.Duration // the slowest, if it waits for work itself
}

func pick[T any](a *attempt, from []T) T { return from[a.random.IntN(len(from))] }

// hold keeps a fault up for between least and most seconds.
func (a *attempt) hold(least, most int, begin, end func() error) error {
	d := time.Duration(1000*least+a.random.IntN(1000*(most-least))) * time.Millisecond
	if err := begin(); err != nil {
		return err
	}
	return errors.Join(a.sleep(d), end())
}

// runSteps spreads the steps over the messages.
func (c *campaign) runSteps(steps []step) error {
	for i, s := range steps {
		if err := c.awaitConfirmed(i * *messages / len(steps)); err != nil {
			return err
		}
		if err := c.runStep(s); err != nil {
			return err
		}
	}
	return c.awaitConfirmed(*messages)
}

// runStep causes the faults, and waits until work has resumed.
func (c *campaign) runStep(s step) error {
	began, before := time.Now(), c.ledger.duplicates()
	c.progress.watch(false)
	c.progress.takeLongestGap()
	attempts := make([]attempt, len(s))
	var parts errgroup.Group
	for part := range everything + 1 {
		parts.Go(func() error {
			for i, f := range s {
				if f.part != part {
					continue
				}
				attempts[i] = attempt{campaign: c, random: rand.New(rand.NewPCG(f.seed, 0)), alone: len(s) == 1}
				if err := attempts[i].cause(f.fault); err != nil {
					return fmt.Errorf("%s: %w", f.name, err)
				}
			}
			return nil
		})
	}
	if err := parts.Wait(); err != nil {
		return err
	}
	resumed, err := c.awaitWork(c.cluster.Nodes)
	if err != nil {
		return fmt.Errorf("after %v: %w", s, err)
	}
	for _, a := range attempts {
		resumed = max(resumed, a.resumed)
	}
	now := c.ledger.duplicates()
	r := result{s, duplicates{now.queues - before.queues, now.stream - before.stream}, resumed, c.progress.takeLongestGap()}
	c.results = append(c.results, r)
	log.Printf("%3d took %3.0fs; stood for %4.1fs; resumed in %4.1fs; duplicates: %4d in queues, %5d in the stream; %d confirmed: %v",
		len(c.results), time.Since(began).Seconds(), r.stood.Seconds(), r.resumed.Seconds(), r.queues, r.stream, c.ledger.totalsOf(work.Lanes...).confirmed, s)
	return nil
}

// cause first waits a little if there are other faults, so that it can come at any point of theirs, or of the recovery from them.
func (a *attempt) cause(f fault) error {
	if !a.alone {
		if err := a.sleep(time.Duration(a.random.IntN(2500)) * time.Millisecond); err != nil {
			return err
		}
	}
	return f.run(a)
}

// awaitWork waits until these nodes serve a plain client. It returns the time from then until every
// unit has handled a message that was sent later.
func (c *campaign) awaitWork(serving []*rig.Node) (time.Duration, error) {
	if err := c.awaitService(serving); err != nil {
		return 0, err
	}
	c.progress.watch(true)
	took, err := c.awaitNewerMessages(len(serving) < nodeCount)
	if err == nil { // once more, or the next fault could hide a unit that stops again at once
		_, err = c.awaitNewerMessages(len(serving) < nodeCount)
	}
	return took, err
}

func (c *campaign) awaitNewerMessages(nodeDown bool) (time.Duration, error) {
	since := work.Now()
	var behind []unit
	err := c.until("work resumes", *patience, func() bool {
		// RabbitMQ 4.2 keeps the locks of a stream's group until their node is back.
		behind = slices.DeleteFunc(c.progress.behind(since), func(u unit) bool { return nodeDown && c.progress.waitsForLock(u) })
		return len(behind) == 0
	})
	if err != nil {
		return 0, fmt.Errorf("%w in %v", err, behind)
	}
	return work.Now().Sub(since), nil
}

// watchForStalls has the processes log their stacks at each unexplained stall.
func (c *campaign) watchForStalls() {
	const interval = 250 * time.Millisecond
	for c.sleep(interval) == nil {
		if found := c.progress.advance(interval); len(found) > 0 {
			log.Print("    ", found[0], "; -logs keeps the stacks")
			c.logStacks()
		}
	}
}
