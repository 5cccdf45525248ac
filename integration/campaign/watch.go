package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/integration/internal/rig"
)

// This file watches the cluster with plain amqp091-go, past the proxies.

const (
	serveLimit   = 3 * time.Minute
	catchUpLimit = 90 * time.Second
	callLimit    = 5 * time.Second
)

func (c *campaign) declare() error {
	conn, err := broker.Dial(c.ctx, "amqp://guest:guest@"+c.cluster.Nodes[0].Addr()+"/")
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, queue := range queues {
		worker, err := consumer.New(c.ctx, conn, workerConfig(queue))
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
	return amqp.DialConfig("amqp://guest:guest@"+n.Addr()+"/", amqp.Config{Dial: amqp.DefaultDial(callLimit), Heartbeat: 2 * time.Second})
}

func hangUp(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }

func withChannel(n *rig.Node, f func(*amqp.Channel) error) error {
	conn, err := dial(n)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}

// serves reports whether a node confirms a message for every work queue.
func serves(n *rig.Node) bool {
	return withChannel(n, func(ch *amqp.Channel) error {
		ctx, cancel := context.WithTimeout(context.Background(), callLimit)
		defer cancel()
		if err := ch.Confirm(false); err != nil {
			return err
		}
		for _, queue := range queues {
			confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{})
			if err != nil {
				return err
			}
			if acked, _ := confirm.WaitContext(ctx); !acked {
				return errors.New("not confirmed")
			}
		}
		return nil
	}) == nil
}

// awaitWork waits until these nodes all serve, and from then times how long it is
// until every process has finished a message. Of the keyed workers, one will do.
func (c *campaign) awaitWork(nodes []*rig.Node) error {
	var probes errgroup.Group
	for _, n := range nodes {
		probes.Go(func() error { return c.until(n.Name+" serves", serveLimit, func() bool { return serves(n) }) })
	}
	if err := probes.Wait(); err != nil {
		return err
	}
	able := time.Now()
	var idle []*process
	err := c.until("work resumes", serveLimit, func() bool {
		idle = slices.DeleteFunc(c.processes(), func(p *process) bool { return p.worked.Load() > able.UnixNano() })
		if keyed := slices.DeleteFunc(slices.Clone(idle), func(p *process) bool { return p.kind != "keyed" }); len(keyed) == 1 {
			idle = slices.DeleteFunc(idle, func(p *process) bool { return p == keyed[0] })
		}
		return len(idle) == 0
	})
	if c.resumed = max(c.resumed, time.Since(able)); err != nil {
		return fmt.Errorf("%w in %v", err, idle)
	}
	return nil
}

// catchUp waits until all that has been confirmed so far is settled.
func (c *campaign) catchUp() error {
	mark := c.ledger.totals().confirmed
	err := c.until("the workers have caught up", catchUpLimit, func() bool { return c.ledger.settledUpTo(mark) })
	if err != nil && c.ctx.Err() == nil {
		left, _ := c.leftovers()
		err = fmt.Errorf("%w; the queues hold %q", err, left)
	}
	return errors.Join(c.ledger.check(mark), err)
}

// rest stops the publishers, and waits until the cluster holds no message.
func (c *campaign) rest() error {
	c.publish(false)
	err := c.until("the publishers rest", serveLimit, func() bool {
		return !slices.ContainsFunc(c.publishers, func(p *process) bool { return !p.resting.Load() })
	})
	if err != nil {
		return err
	}
	if err := c.catchUp(); err != nil {
		return err
	}
	var left []string
	if err := c.until("the queues are empty", catchUpLimit, func() bool { left, err = c.leftovers(); return err == nil && len(left) == 0 }); err != nil {
		return fmt.Errorf("%w: %q", err, left)
	}
	return nil
}

// leftovers lists the queues that hold messages, ready or unacked.
func (c *campaign) leftovers() ([]string, error) {
	out, err := c.cluster.Nodes[0].Ctl("list_queues", "--silent", "name", "messages")
	return slices.DeleteFunc(strings.Split(out, "\n"), func(line string) bool { return strings.HasSuffix(line, "\t0") }), err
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
