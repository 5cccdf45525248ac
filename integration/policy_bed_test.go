package integration_test

import (
	"context"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/topology"
)

type definition = map[string]any

// A policyBed is a bed in a vhost of its own, where a policy may match every name.
// Use its mq, and none of the bed's methods that look at the broker.
type policyBed struct {
	*bed
	mq    *rig.Rig
	vhost string
}

func newPolicyBed(t *testing.T) *policyBed {
	t.Helper()
	t.Parallel()
	b := &policyBed{bed: &bed{t: t, queue: "payments", dlq: "payments.dlq", logs: rig.NewLogs(t)}}
	b.vhost, b.url = mq.OwnVhost(t)
	b.mq = mq.InVhost(t, b.vhost)
	var cancel context.CancelFunc
	b.ctx, cancel = context.WithTimeout(context.Background(), 3*rig.Timeout)
	t.Cleanup(cancel)
	b.conn, b.cfg = b.dial(b.url), consumer.Config{Queue: b.queue}
	return b
}

func (b *policyBed) policy(d definition) {
	b.t.Helper()
	mq.SetPolicy(b.t, b.vhost, rig.Policy{Pattern: ".*", Definition: d})
}

// releasedParking declares Q.dlq as the first release did.
func (b *policyBed) releasedParking() {
	b.t.Helper()
	b.mq.Declare(b.t, b.dlq, "quorum", topology.QuorumArgs(false))
}

func (b *policyBed) send(id string) {
	b.t.Helper()
	b.mq.Publish(b.t, "", b.queue, amqp.Publishing{MessageId: id, Body: []byte("0123456789"), DeliveryMode: amqp.Persistent})
}

func (b *policyBed) dead() *dlx.Queue {
	b.t.Helper()
	dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
	b.must(err)
	return dead
}

func (b *policyBed) browse(f dlx.Filter) (letters []*dlx.Letter) {
	b.t.Helper()
	for l, err := range b.dead().Browse(b.ctx, f) {
		b.must(err)
		letters = append(letters, l)
	}
	return letters
}

// reports waits for a loss whose description has all of words, in Status and in the log.
func (b *policyBed) reports(c *consumer.Consumer, words ...string) {
	b.t.Helper()
	rig.Eventually(b.t, "a loss is reported with "+strings.Join(words, " and "), func() bool {
		s := c.Status()
		for _, word := range words {
			if s.Losses == 0 || !strings.Contains(s.LastLoss.Error(), word) || b.logs.Count(word) == 0 {
				return false
			}
		}
		return true
	})
}

func (b *policyBed) reportsNothing(c *consumer.Consumer) {
	b.t.Helper()
	if s := c.Status(); s.Losses != 0 {
		b.t.Errorf("%d losses were reported, the last: %v", s.Losses, s.LastLoss)
	}
}
