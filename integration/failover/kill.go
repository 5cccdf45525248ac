package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/link"
)

const (
	publishEvery = 100 * time.Millisecond
	handlerTime  = 150 * time.Millisecond // longer, so that some message is unacked at the kill
	stallLimit   = 90 * time.Second
	afterKill    = "after" // the body of a message that was published after the kill
)

// A queue is one trial in one kill.
type queue struct {
	trial
	name     string
	killedAt *atomic.Pointer[time.Time]
	once     sync.Once
	resumed  chan struct{}
	stall    time.Duration // set before resumed is closed
}

// handled is called as a handler starts. What was published before the kill may have been prefetched, and proves nothing.
func (q *queue) handled(body []byte) {
	if string(body) == afterKill {
		q.once.Do(func() {
			q.stall = time.Since(*q.killedAt.Load())
			close(q.resumed)
		})
	}
}

// measureKill kills nodes[0], and starts it again.
func measureKill(parent context.Context, number int, nodes []*rig.Node) ([]*queue, error) {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	var killedAt atomic.Pointer[time.Time]
	killed := make(chan struct{})
	var queues []*queue
	var setUp errgroup.Group
	setUp.SetLimit(4)
	for i, l := range layouts {
		for _, c := range clients {
			q := &queue{trial: trial{l, c.name}, name: fmt.Sprint(c.name, "-", number, "-", i), killedAt: &killedAt, resumed: make(chan struct{})}
			queues = append(queues, q)
			setUp.Go(func() error { return q.setUp(ctx, c, killed, nodes) })
		}
	}
	if err := setUp.Wait(); err != nil {
		return nil, err
	}

	// Kill takes about a second, so the moment is taken from the loss of a connection.
	witness, err := amqp.Dial(url(nodes[0]))
	if err != nil {
		return nil, err
	}
	go func(lost <-chan *amqp.Error) {
		<-lost
		now := time.Now()
		killedAt.Store(&now)
		log.Printf("kill %d: %s", number+1, nodes[0].Name)
		close(killed)
	}(witness.NotifyClose(make(chan *amqp.Error, 1)))
	link.Sleep(ctx, 2*time.Second)
	if err := nodes[0].Kill(); err != nil {
		return nil, err
	}
	var boot errgroup.Group
	if *restart {
		boot.Go(nodes[0].Start)
	}
	err = awaitResumed(ctx, queues)
	if cancel(); !*restart {
		boot.Go(nodes[0].Start)
	}
	if err := errors.Join(err, boot.Wait()); err != nil {
		return nil, err
	}
	return queues, deleteQueues(parent, nodes[1], queues)
}

func (q *queue) setUp(ctx context.Context, c client, killed <-chan struct{}, nodes []*rig.Node) error {
	leader := nodes[0]
	if q.layout.survives {
		leader = nodes[2]
	}
	if err := declare(ctx, q.name, leader); err != nil {
		return err
	}
	now, start := make(chan struct{}), make(chan struct{})
	if close(now); q.layout.onKilled {
		if err := c.consume(ctx, q, now, nodes...); err != nil {
			return err
		}
		link.Sleep(ctx, time.Second) // so that it is the active one
	}
	go func() {
		defer close(start)
		if q.layout.late > 0 {
			<-killed
			time.Sleep(q.layout.late)
		}
	}()
	if q.layout.other {
		if err := c.consume(ctx, q, start, nodes[1]); err != nil {
			return err
		}
	}
	return q.keepPublishing(ctx, nodes[2])
}

// keepPublishing uses a channel that is open before the kill. The broker moves that to the new leader.
func (q *queue) keepPublishing(ctx context.Context, n *rig.Node) error {
	ch, err := openChannel(ctx, n)
	if err != nil {
		return err
	}
	if err := ch.Publish("", q.name, false, false, amqp.Publishing{}); err != nil {
		return err
	}
	go func() {
		for i := 0; link.Sleep(ctx, publishEvery); i++ {
			m := amqp.Publishing{MessageId: fmt.Sprint(i)}
			if q.killedAt.Load() != nil {
				m.Body = []byte(afterKill)
			} else if q.layout.late > 0 {
				continue // nobody consumes yet, and a backlog would count as a stall
			}
			_ = ch.Publish("", q.name, false, false, m)
		}
	}()
	return nil
}

func awaitResumed(ctx context.Context, queues []*queue) error {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	for _, q := range queues {
		select {
		case <-q.resumed:
		case <-ctx.Done():
			return fmt.Errorf("%s, %s: work did not resume: %w", q.client, q.layout.name, ctx.Err())
		}
	}
	return nil
}

// deleteQueues keeps their elections out of the next kill.
func deleteQueues(ctx context.Context, n *rig.Node, queues []*queue) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ch, err := openChannel(ctx, n)
	if err != nil {
		return err
	}
	for _, q := range queues {
		for _, suffix := range []string{"", ".suspects", ".dlq"} {
			if _, err := ch.QueueDelete(q.name+suffix, false, false, false); err != nil {
				return err
			}
		}
	}
	return nil
}
