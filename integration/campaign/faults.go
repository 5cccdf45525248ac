package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/proxy"
)

// A fault causes one kind of failure. Its run returns once the cause is gone.
type fault struct {
	name string
	run  func(*campaign) error
}

var faults = []fault{
	{"leader", (*campaign).killLeader}, {"restart", (*campaign).restartNextNode}, {"pause", (*campaign).pauseNode},
	{"partition", (*campaign).partition}, {"stall", (*campaign).stallLinks}, {"cut", (*campaign).cutLinks},
	{"half-cut", (*campaign).cutPublishingFirst},
	{"alarm", (*campaign).alarm}, {"delete", (*campaign).deleteEmptyQueues},
	{"sigterm", func(c *campaign) error { return c.signalWorkers(syscall.SIGTERM) }},
	{"sigkill", func(c *campaign) error { return c.signalWorkers(syscall.SIGKILL) }},
}

func pick[T any](c *campaign, from []T) T { return from[c.random.IntN(len(from))] }

// holdFault keeps a fault up for between least and most seconds.
func (c *campaign) holdFault(least, most int, begin, end func() error) error {
	d := time.Duration(least+c.random.IntN(most-least+1)) * time.Second
	if err := begin(); err != nil {
		return err
	}
	return errors.Join(c.sleep(d), end())
}

// killLeader kills the node that leads a work queue, its delay queue or a partition.
func (c *campaign) killLeader() error {
	work := pick(c, c.brokerQueues())
	queue := pick(c, []string{work, work, work, work, "ackq.delay.retry.1s", delay.QueueExit(work).Name})
	out, err := c.cluster.Nodes[0].Ctl("list_queues", "--silent", "name", "leader")
	if err != nil {
		return err
	}
	for _, queue := range []string{queue, work} { // a keyed queue or a partition has no delay queues
		for _, n := range c.cluster.Nodes {
			if slices.Contains(strings.Split(out, "\n"), queue+"\t"+n.Name) {
				return c.killWithStandby(n)
			}
		}
	}
	return fmt.Errorf("%s has no leader in\n%s", queue, out)
}

// restartNextNode restarts the next node of a rolling restart.
func (c *campaign) restartNextNode() error {
	n := c.cluster.Nodes[c.restarts%len(c.cluster.Nodes)]
	c.restarts++
	return c.withClassicQueue(n, c.cluster.Nodes[c.restarts%len(c.cluster.Nodes)], func() error { return c.withNodeDown(n, n.Shutdown) })
}

// withNodeDown stops a node, and starts it again once the other two do the work.
func (c *campaign) withNodeDown(n *rig.Node, stop func() error) error {
	if err := stop(); err != nil {
		return err
	}
	if err := c.awaitWork(c.others(n)); err != nil {
		return err
	}
	return n.Start()
}

func (c *campaign) others(n *rig.Node) []*rig.Node {
	return slices.DeleteFunc(slices.Clone(c.cluster.Nodes), func(other *rig.Node) bool { return other == n })
}

func (c *campaign) pauseNode() error {
	n := pick(c, c.cluster.Nodes)
	return c.holdFault(3, 12, n.Pause, n.Resume)
}

func (c *campaign) partition() error {
	n := pick(c, c.cluster.Nodes)
	return c.holdFault(6, 14, n.Isolate, n.Rejoin)
}

// stallLinks stops the bytes to one node with no reset, at times for longer than two heartbeats.
func (c *campaign) stallLinks() error {
	p, way := pick(c, c.proxies), pick(c, []proxy.Direction{proxy.ToBroker, proxy.ToClient, proxy.Both})
	return c.holdFault(2, 3*int(heartbeat.Seconds()), func() error { p.Stall(way); return nil }, func() error { p.Resume(); return nil })
}

func (c *campaign) cutLinks() error {
	for _, p := range c.proxies {
		p.Cut()
	}
	return nil
}

// cutPublishingFirst cuts every socket that publishes, so that acks get through and copies do
// not, and then cuts the rest.
func (c *campaign) cutPublishingFirst() error {
	ctx, cancel := context.WithTimeout(c.ctx, 2500*time.Millisecond)
	defer cancel()
	var cutters sync.WaitGroup
	for _, p := range c.proxies {
		p.Refuse(true)
		defer p.Refuse(false)
		cutters.Go(func() {
			for ctx.Err() == nil {
				select {
				case <-p.CutOn(proxy.Basic, proxy.BasicPublish):
				case <-ctx.Done(): // the last CutOn is still pending, and cuts one more link later
				}
			}
		})
	}
	cutters.Wait()
	return c.cutLinks()
}

// alarm also cuts the links while it lasts.
func (c *campaign) alarm() error {
	clearAlarm, err := pick(c, c.cluster.Nodes).Alarm()
	if err != nil {
		return err
	}
	return errors.Join(c.sleep(3*time.Second), c.cutLinks(), c.sleep(time.Second), clearAlarm())
}

// deleteEmptyQueues waits until all is settled, since a quorum queue has no delete-if-empty.
func (c *campaign) deleteEmptyQueues() error {
	if err := c.stopAndAwaitEmpty(); err != nil {
		return err
	}
	defer c.setPublishing(true)
	return withChannel(c.cluster.Nodes[0], func(ch *amqp.Channel) error {
		for _, queue := range c.kinds() {
			for _, name := range []string{"ackq.delay.retry.1s", delay.QueueExit(queue).Name, queue + ".dlq"} {
				if _, err := ch.QueueDelete(name, false, false, false); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// signalWorkers first pauses the other keyed worker, so that the one that gets the signal is
// the active consumer.
func (c *campaign) signalWorkers(signal syscall.Signal) error {
	if len(c.queues) == 0 {
		return c.replaceWorkers(signal)
	}
	target := c.signalled[slices.Index(queues, "keyed")]
	for try := 0; try < 3 && time.Since(time.Unix(0, target.lastWork.Load())) > time.Second; try++ {
		c.longRunning[slices.Index(queues, "keyed")].send("yield")
		if err := c.sleep(time.Second); err != nil {
			return err
		}
	}
	return c.replaceWorkers(signal)
}

// replaceWorkers signals one worker of each queue, and two of the partitions.
func (c *campaign) replaceWorkers(signal syscall.Signal) error {
	for _, p := range c.signalled {
		if err := p.stop(signal); err != nil && signal == syscall.SIGTERM {
			return fmt.Errorf("%v did not drain cleanly: %w", p, err)
		}
		if err := c.start(p); err != nil {
			return err
		}
	}
	return nil
}
