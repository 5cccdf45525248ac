package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/integration/campaign/roles"
	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/delay"
)

const retryLevel = "ackq.delay.retry.1s"

// killLeader kills the node that leads a work queue, a partition, a delay queue or a stream.
func (a *attempt) killLeader() error {
	queue := pick(a, append(probedQueues(), string(work.Payments), string(work.Receipts), retryLevel, string(work.Events)+"-0"))
	out, err := a.cluster.Nodes[0].Ctl("list_queues", "--silent", "name", "leader")
	if err != nil {
		return err
	}
	for _, queue := range []string{queue, string(work.Plain)} { // the delay queue may just have been deleted
		for _, n := range a.cluster.Nodes {
			if slices.Contains(strings.Split(out, "\n"), queue+"\t"+n.Name) {
				return a.withNodeDown(n, n.Kill)
			}
		}
	}
	return fmt.Errorf("%s has no leader in\n%s", queue, out)
}

func (a *attempt) restartNode() error {
	n := pick(a, a.cluster.Nodes)
	return a.withClassicQueue(n, a.others(n)[0], func() error { return a.withNodeDown(n, n.Shutdown) })
}

// restartEachNode stops the next node as soon as the one before serves again, whether or not the workers have recovered.
func (a *attempt) restartEachNode() error {
	for _, i := range a.random.Perm(nodeCount) {
		n := a.cluster.Nodes[i]
		if err := n.Shutdown(); err != nil {
			return err
		}
		if err := a.startNode(n); err != nil {
			return err
		}
	}
	return nil
}

// withNodeDown stops a node, and starts it again once the other two serve. With no other fault, work must first resume on those.
func (a *attempt) withNodeDown(n *rig.Node, stop func() error) (err error) {
	if err := stop(); err != nil {
		return err
	}
	if a.alone {
		a.resumed, err = a.awaitWork(a.others(n))
	} else {
		err = a.awaitService(a.others(n))
	}
	return errors.Join(err, a.startNode(n))
}

func (a *attempt) startNode(n *rig.Node) error {
	if err := n.Start(); err != nil {
		return err
	}
	return a.awaitService([]*rig.Node{n})
}

func (a *attempt) others(n *rig.Node) []*rig.Node {
	return slices.DeleteFunc(slices.Clone(a.cluster.Nodes), func(other *rig.Node) bool { return other == n })
}

func (a *attempt) pauseNode() error {
	n := pick(a, a.cluster.Nodes)
	return errors.Join(a.hold(3, 12, n.Pause, n.Resume), a.awaitService(a.cluster.Nodes))
}

func (a *attempt) isolateNode() error {
	n := pick(a, a.cluster.Nodes)
	return errors.Join(a.hold(6, 14, n.Isolate, n.Rejoin), a.awaitService(a.cluster.Nodes))
}

func (a *attempt) memoryAlarm() error { return a.withAlarm(pick(a, a.cluster.Nodes).Alarm) }

func (a *attempt) diskAlarm() error { return a.withAlarm(pick(a, a.cluster.Nodes).DiskAlarm) }

// withAlarm also cuts the links while the alarm lasts.
func (a *attempt) withAlarm(raise func() (func() error, error)) error {
	clearAlarm, err := raise()
	if err != nil {
		return err
	}
	return errors.Join(a.sleep(3*time.Second), a.cutLinks(), a.sleep(time.Second), clearAlarm())
}

// deleteEmptyQueues deletes delay queues and dead-letter queues. It waits until all is settled, since a quorum queue has no delete-if-empty.
func (a *attempt) deleteEmptyQueues() error {
	if err := a.rest(); err != nil {
		return err
	}
	defer a.publisher.send(roles.Publish)
	if err := a.recordDeadLetters(); err != nil {
		return err
	}
	names := []string{retryLevel}
	for _, lane := range work.PoisonLanes {
		names = append(names, delay.QueueExit(string(lane)).Name, string(lane)+".dlq")
	}
	return withChannel(a.cluster.Nodes[0], func(ch *amqp.Channel) error {
		for _, name := range names {
			if _, err := ch.QueueDelete(name, false, false, false); err != nil {
				return err
			}
		}
		a.progress.takeLongestGap() // the rest is no stall
		return nil
	})
}
