package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/topology"
)

// This file looks at the cluster with plain amqp091-go, without the proxies.

const (
	callTimeout = 5 * time.Second
	maxProbes   = 4 // of one node at once
)

// probedQueues are the work queues whose handlers ignore a message with no ID.
func probedQueues() []string {
	orders := partition.Layout{Name: string(work.Orders), Count: work.OrderPartitions}
	return append(orders.QueueNames(), string(work.Plain), string(work.Batch), string(work.Keyed), work.Later)
}

func withChannel(n *rig.Node, f func(*amqp.Channel) error) error {
	conn, err := amqp.DialConfig("amqp://guest:guest@"+n.Addr()+"/", amqp.Config{Dial: amqp.DefaultDial(callTimeout), Heartbeat: 2 * time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}

// serves reports whether a node confirms a message for each of the probed queues.
func serves(n *rig.Node) bool {
	return withChannel(n, func(ch *amqp.Channel) error {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		if err := ch.Confirm(false); err != nil {
			return err
		}
		var confirms []*amqp.DeferredConfirmation
		for _, queue := range probedQueues() {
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

// awaitService returns once each of these nodes has served. A node's probes overlap, so that one that is
// slow to fail does not delay the result. Only a few do, or they would keep a busy node from answering any.
func (c *campaign) awaitService(nodes []*rig.Node) error {
	var all errgroup.Group
	for _, n := range nodes {
		all.Go(func() error {
			var served atomic.Bool
			var last time.Time
			var probes errgroup.Group
			probes.SetLimit(maxProbes)
			return c.until(n.Name+" serves", serveTimeout, func() bool {
				if time.Since(last) > 500*time.Millisecond && !served.Load() {
					last = time.Now()
					probes.TryGo(func() error { served.CompareAndSwap(false, serves(n)); return nil })
				}
				return served.Load()
			})
		})
	}
	return all.Wait()
}

// recordDeadLetters looks at those that the operator has left, such as duplicates. They stay in their queues.
func (c *campaign) recordDeadLetters() error {
	for _, lane := range work.Lanes {
		err := withChannel(c.cluster.Nodes[0], func(ch *amqp.Channel) error {
			for {
				letter, found, err := ch.Get(lane.Source()+".dlq", false)
				if !found {
					return err
				}
				if m, err := work.Parse(letter.MessageId); err == nil { // a probe has no ID
					c.ledger.recordDeadLetter(m)
				}
			}
		})
		if err != nil && !topology.Missing(err) { // after the fault delete, it is missing until it is needed
			return fmt.Errorf("read the dead letters of %s: %w", lane, err)
		}
	}
	return nil
}
