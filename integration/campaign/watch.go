package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/integration/internal/rig"
)

// This file watches the cluster with plain amqp091-go, without the proxies.

const (
	serveTimeout   = 3 * time.Minute
	catchUpTimeout = 90 * time.Second
	callTimeout    = 5 * time.Second
	maxProbes      = 4 // of one node at once
)

func (c *campaign) declare() error {
	conn, err := broker.Dial(c.ctx, "amqp://guest:guest@"+c.cluster.Nodes[0].Addr()+"/")
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, kind := range c.kinds() {
		worker, err := consumer.New(c.ctx, conn, workerConfig(kind))
		if err != nil {
			return err
		}
		if err := worker.Close(c.ctx); err != nil {
			return err
		}
	}
	return nil
}

func dial(n *rig.Node) (*amqp.Connection, error) {
	return amqp.DialConfig("amqp://guest:guest@"+n.Addr()+"/", amqp.Config{Dial: amqp.DefaultDial(callTimeout), Heartbeat: 2 * time.Second})
}

func closeConn(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }

func withChannel(n *rig.Node, f func(*amqp.Channel) error) error {
	conn, err := dial(n)
	if err != nil {
		return err
	}
	defer closeConn(conn)
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}

// serves reports whether a node confirms a message for every work queue.
func (c *campaign) serves(n *rig.Node) bool {
	return withChannel(n, func(ch *amqp.Channel) error {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		if err := ch.Confirm(false); err != nil {
			return err
		}
		var confirms []*amqp.DeferredConfirmation
		for _, queue := range c.brokerQueues() {
			confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{})
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			if acked, _ := confirm.WaitContext(ctx); !acked {
				return errors.New("not confirmed")
			}
		}
		return nil
	}) == nil
}

// awaitService returns once n serves. Its probes overlap, so that a probe that is slow to fail
// does not delay the result. Only a few do, or they would keep a busy node from answering any.
func (c *campaign) awaitService(n *rig.Node) error {
	var served atomic.Bool
	var last time.Time
	var probes errgroup.Group
	probes.SetLimit(maxProbes)
	return c.until(n.Name+" serves", serveTimeout, func() bool {
		if time.Since(last) > 500*time.Millisecond && !served.Load() {
			last = time.Now()
			probes.TryGo(func() error { served.CompareAndSwap(false, c.serves(n)); return nil })
		}
		return served.Load()
	})
}

// awaitWork waits until these nodes all serve, and times how long work takes to resume.
func (c *campaign) awaitWork(nodes []*rig.Node) error {
	var probes errgroup.Group
	for _, n := range nodes {
		probes.Go(func() error { return c.awaitService(n) })
	}
	if err := probes.Wait(); err != nil {
		return err
	}
	awaitFailover := func() error { return nil }
	if c.awaitFailover != nil {
		awaitFailover, c.awaitFailover = sync.OnceValue(c.awaitFailover), nil
	}
	var keyed, partitions, rest []activity
	for _, p := range c.processes() {
		switch {
		case p.kind == "keyed":
			keyed = append(keyed, p)
		case p.kind != orders || p.role == "publisher": // a worker may have no partition for a while
			rest = append(rest, p)
		}
	}
	if len(c.queues) == 0 { // beside the queues they are too often idle to be timed, and catchUp checks them
		for _, w := range c.partitions {
			partitions = append(partitions, w)
		}
	}
	var took [3]time.Duration
	var timers errgroup.Group
	timers.Go(func() (err error) {
		took[0], err = c.timeWork(rest, len(rest))
		return err
	})
	timers.Go(func() (err error) {
		if err = awaitFailover(); err == nil {
			took[1], err = c.timeWork(keyed, min(len(keyed), 1))
		}
		return err
	})
	timers.Go(func() (err error) {
		if err = awaitFailover(); err == nil {
			took[2], err = c.timeWork(partitions, len(partitions))
		}
		return err
	})
	err := timers.Wait()
	c.resumed = max(c.resumed, slices.Max(took[:]))
	return err
}

// An activity is a process or a partition.
type activity interface {
	fmt.Stringer
	workedSince(time.Time) bool
	logStacks()
}

// timeWork returns how long it takes until enough of these are at work.
func (c *campaign) timeWork(all []activity, enough int) (time.Duration, error) {
	start := time.Now()
	if err := c.awaitProgress(all, enough, start); err != nil {
		return 0, err
	}
	took := time.Since(start)
	// That work may have been prefetched messages only, so it must continue for longer than one window lasts.
	later := start.Add(max(took, 2*time.Second))
	err := c.awaitProgress(all, enough, later)
	if time.Since(later) > time.Second {
		took = time.Since(start)
	}
	return took, err
}

// awaitProgress waits until enough of these have finished a message since a time.
func (c *campaign) awaitProgress(all []activity, enough int, since time.Time) error {
	var idle []activity
	var logged bool
	err := c.until("work resumes", serveTimeout, func() bool {
		idle = slices.DeleteFunc(slices.Clone(all), func(a activity) bool { return a.workedSince(since) })
		working := len(all)-len(idle) >= enough
		if !working && !logged && time.Since(since) > *resume/2 {
			logged = true
			log.Printf("    waiting for %v; -logs keeps their stacks", idle)
			for _, a := range idle[:min(len(idle), 3)] {
				a.logStacks()
			}
		}
		return working
	})
	if err != nil {
		return fmt.Errorf("%w in %v", err, idle)
	}
	return nil
}

// catchUp waits until all that has been confirmed so far is settled. If it never
// is, a message is lost only if the cluster then holds nothing.
func (c *campaign) catchUp() error {
	mark := c.ledger.totals().confirmed
	if c.until("the workers have caught up", catchUpTimeout, func() bool { return c.ledger.settledUpTo(mark) }) == nil {
		return c.ledger.check(mark)
	}
	if err := errors.Join(c.stopPublishers(), c.awaitEmpty()); err != nil {
		return err
	}
	defer c.setPublishing(true)
	return c.ledger.check(mark)
}

func (c *campaign) stopPublishers() error {
	c.setPublishing(false)
	return c.until("the publishers rest", serveTimeout, func() bool {
		return !slices.ContainsFunc(c.publishers, func(p *process) bool { return !p.paused.Load() })
	})
}

// stopAndAwaitEmpty stops the publishers, and waits until the cluster holds no message.
func (c *campaign) stopAndAwaitEmpty() error {
	if err := c.stopPublishers(); err != nil {
		return err
	}
	mark := c.ledger.totals().confirmed
	_ = c.until("the workers have caught up", catchUpTimeout, func() bool { return c.ledger.settledUpTo(mark) }) // the check says what is missing
	if err := c.awaitEmpty(); err != nil {
		return err
	}
	return c.ledger.check(mark)
}

func (c *campaign) awaitEmpty() error {
	var left []string
	err := c.until("the queues are empty", catchUpTimeout, func() bool {
		var err error
		left, err = c.nonEmptyQueues()
		return err == nil && len(left) == 0
	})
	if err != nil {
		return fmt.Errorf("%w: %q", err, left)
	}
	return nil
}

// nonEmptyQueues lists the queues that hold messages, ready or unacked. A partition's note for its next owner is no message.
func (c *campaign) nonEmptyQueues() ([]string, error) {
	out, err := c.cluster.Nodes[0].Ctl("list_queues", "--silent", "name", "messages")
	return slices.DeleteFunc(strings.Split(out, "\n"), func(line string) bool {
		return strings.HasSuffix(line, "\t0") || strings.Contains(line, ".handover\t")
	}), err
}

// collectDeadLetters moves a queue's dead letters into the ledger.
func (c *campaign) collectDeadLetters(queue string) {
	for try := 0; c.sleep(300*time.Millisecond) == nil; try++ {
		_ = withChannel(c.cluster.Nodes[try%len(c.cluster.Nodes)], func(ch *amqp.Channel) error {
			letters, err := ch.ConsumeWithContext(c.ctx, queue+".dlq", "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			for d := range letters {
				id, _ := strconv.Atoi(d.MessageId)
				c.ledger.dead(id)
				_ = d.Ack(false)
			}
			return nil
		})
	}
}
