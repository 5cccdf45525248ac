package dlx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

// Each read of a letter counts toward the queue's delivery limit, and at that limit
// the broker drops it. A policy can set the limit, and a client cannot read policies.
// So a probe declares a queue whose name matches the same patterns. It requeues a
// message there until it has counted enough requeues, or the message is dropped.

const (
	// maxRequeues bounds a probe. A higher limit is taken to be this one.
	maxRequeues = 200

	// probeNames is how many names a probe picks from. RabbitMQ keeps an Erlang
	// atom for each name that a quorum queue has ever had.
	probeNames = 100

	probeExpiry  = time.Minute // if the process dies
	probeTimeout = 2 * time.Second
)

// A probe finds the delivery limit of a dead-letter queue. Its methods block for
// as long as the Session lasts.
type probe struct {
	*Queue
	session *link.Session
	out     *pipe.Pipe // nil if there is no channel to publish on
}

// requeuesAllowed returns how often a letter can be requeued, counting no further than limit.
func (p probe) requeuesAllowed(ctx context.Context, limit int64) (int64, error) {
	args, limited := p.arguments()
	switch {
	case !limited:
		return limit, nil
	case p.out == nil:
		return 0, errors.New("no channel is free to publish on")
	case p.conn.Publish.State().Blocked != "":
		return 0, p.conn.Publish.Err()
	}
	err := errors.New("its name is too long, or not ASCII")
	for _, name := range p.names() {
		if len(name) > field.MaxName || !p.session.SafeInShortError(name) {
			continue
		}
		var n int64
		if n, err = p.measure(ctx, name, args, min(limit, maxRequeues)); err == nil || ctx.Err() != nil {
			return n, err
		}
	}
	return 0, err
}

// names returns names that begin and end as the dead-letter queue's does, the best first.
func (p probe) names() []string {
	end := "-" + p.name
	if dot := strings.LastIndex(p.name, "."); dot >= 0 {
		end = p.name[dot:]
	}
	end = fmt.Sprintf(".probe-%d%s", rand.IntN(probeNames), end) //nolint:gosec // it only keeps two operations apart
	if !strings.HasPrefix(p.name, p.source) {
		return []string{p.name + end}
	}
	return []string{p.name + end, p.source + ".retry" + end} // a worker's user always has permission for the second
}

// arguments returns the arguments for a probe queue, with the dead-letter queue's own
// delivery limit. It reports false if that queue cannot have a limit.
func (p probe) arguments() (_ amqp.Table, limited bool) {
	q := topology.Queue{Name: p.name, Durable: true, Args: topology.QuorumArgs(false)}
	q.Args[topology.ArgOverflow] = topology.RejectPublish
	if p.session.SafeInLongError(p.name) {
		if found, err := topology.FindArguments(p.session, &q); err == nil {
			q = found.Queue
		}
	}
	args := amqp.Table{
		topology.ArgType: topology.Quorum, topology.ArgExpires: probeExpiry.Milliseconds(), "x-quorum-initial-group-size": int64(1),
		// No queue can have that name. A policy's dead-letter exchange would get the probe's message.
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "amq.nowhere", "x-dead-letter-strategy": "at-most-once",
	}
	if limit, ok := q.Args[topology.ArgDeliveryLimit]; ok {
		args[topology.ArgDeliveryLimit] = limit
	}
	return args, !q.Classic()
}

func (p probe) measure(ctx context.Context, name string, args amqp.Table, limit int64) (requeues int64, err error) {
	if err := p.session.With(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	}); err != nil {
		return 0, err
	}
	defer func() {
		_ = p.session.With(func(ch *amqp.Channel) error {
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		})
	}()
	sending, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := p.out.Publish(sending, &pipe.Item{Key: name, Mandatory: true}); err != nil {
		return 0, err
	}
	err = p.session.With(func(ch *amqp.Channel) error {
		for range limit + 1 {
			d, ok, err := ch.Get(name, false)
			if err != nil || !ok {
				return err
			}
			// The broker's own count is right even if another probe has the same name.
			if requeues = max(requeues, header.DeliveryCount(&d)); requeues >= limit {
				return nil
			}
			if err := ch.Reject(d.DeliveryTag, true); err != nil {
				return err
			}
		}
		return nil
	})
	return min(requeues, limit), err
}
