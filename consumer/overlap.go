package consumer

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// A quorum queue can keep the messages of a channel that has no subscription: see topology.KeptAfterCrash.
// So there a resize begins the next subscription before it cancels the present one.

// shouldOverlap reports whether to resize with overlap.
func (ch *channel) shouldOverlap() bool {
	return !ch.queue.Classic() && !ch.c.conn.OneConsumerPerChannel.Load()
}

// overlap subscribes with a window of n, and then cancels the subscription before it. Call it with
// the window full, and send no acks until it returns. Then only the new one gets messages, so they stay in order.
func (ch *channel) overlap(n int) error {
	oldTag, oldEnded := ch.tag(), ch.ended
	if err := ch.consume(n); err != nil {
		if refusesSecondConsumer(err) {
			ch.c.conn.OneConsumerPerChannel.Store(true)
		}
		return err
	}
	err := ch.amqp.Cancel(oldTag, false)
	if err != nil {
		_ = ch.amqp.Close() // which ends the old one too
	}
	<-oldEnded
	return err
}

// refusesSecondConsumer reports whether err comes from the broker's consumer_max_per_channel.
func refusesSecondConsumer(err error) bool {
	reply, ok := link.Reply(err)
	return ok && reply.Code == amqp.NotAllowed && strings.Contains(reply.Reason, "consumers per channel")
}
