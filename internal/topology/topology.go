// Package topology declares exchanges and queues. The names and arguments here
// are a stored format: a queue's arguments cannot change once it exists.
package topology

import (
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// Queue arguments.
const (
	ArgType          = "x-queue-type"
	ArgSingleActive  = "x-single-active-consumer"
	ArgMaxPriority   = "x-max-priority"
	ArgMaxLength     = "x-max-length"
	ArgMaxBytes      = "x-max-length-bytes"
	ArgOverflow      = "x-overflow"
	ArgTTL           = "x-message-ttl"
	ArgExpires       = "x-expires"
	ArgAckTimeout    = "x-consumer-timeout"
	ArgDeadExchange  = "x-dead-letter-exchange"
	ArgDeadKey       = "x-dead-letter-routing-key"
	ArgDeadStrategy  = "x-dead-letter-strategy"
	ArgDeliveryLimit = "x-delivery-limit"
	ArgMaxAge        = "x-max-age"
	ArgSegmentBytes  = "x-stream-max-segment-size-bytes"
)

// The flags of a queue, by the names that the broker's errors give them.
const (
	FlagDurable    = "durable"
	FlagAutoDelete = "auto_delete"
)

// Values of ArgType and ArgOverflow.
const (
	Quorum        = "quorum"
	Classic       = "classic"
	Stream        = "stream"
	RejectPublish = "reject-publish"
	DropHead      = "drop-head"
)

const (
	firstTier = 125 * time.Millisecond

	// MinDelay prevents a busy loop when a message is delayed again and again.
	MinDelay = 50 * time.Millisecond

	// MaxDelay is the last tier, some 8 years: the next would pass RabbitMQ's
	// longest TTL.
	MaxDelay = (1 << 28) * time.Second

	// MaxQueueName leaves room for the name of the last tier.
	MaxQueueName = 255 - len(".retry.268435456s")
)

// NoDeliveryLimit is a limit so high that it is never reached, and works on every version of RabbitMQ.
const NoDeliveryLimit = int64(math.MaxInt32)

// DeadExchange returns the name of a queue's dead-letter exchange.
func DeadExchange(queue string) string { return queue + ".dlx" }

// DeadQueue returns the name of the queue behind DeadExchange.
func DeadQueue(queue string) string { return queue + ".dlq" }

// Tier returns the smallest tier that holds delay.
func Tier(delay time.Duration) time.Duration {
	tier := firstTier
	for tier < min(delay, MaxDelay) {
		tier *= 2
	}
	return tier
}

// DelayQueueName returns the name of a queue's delay queue for a tier.
func DelayQueueName(queue string, tier time.Duration) string {
	if tier < time.Second {
		return fmt.Sprintf("%s.retry.%dms", queue, tier.Milliseconds())
	}
	return queue + ".retry." + strconv.FormatInt(int64(tier/time.Second), 10) + "s"
}

// Millis rounds d up to whole milliseconds, so that nothing expires early.
func Millis(d time.Duration) int64 {
	return (d - 1).Milliseconds() + min(int64(d), 1)
}

// QuorumArgs returns the arguments of every quorum queue that ackq declares.
// The broker's default delivery limit of 20 would destroy messages that were
// merely prefetched or browsed, and -1 means zero on RabbitMQ 3.13.
func QuorumArgs(deadLetters bool) amqp.Table {
	args := amqp.Table{ArgType: Quorum, ArgDeliveryLimit: NoDeliveryLimit}
	if deadLetters {
		args[ArgDeadStrategy] = "at-least-once"
		args[ArgOverflow] = RejectPublish // without it the broker silently falls back to at-most-once
	}
	return args
}

// DelayQueue returns the delay queue of a tier. It dead-letters straight to
// queue, so that a retry reaches no other subscriber.
func DelayQueue(queue string, tier time.Duration) Queue {
	args := QuorumArgs(true)
	args[ArgTTL] = tier.Milliseconds()
	args[ArgDeadExchange] = ""
	args[ArgDeadKey] = queue
	return Queue{
		Name: DelayQueueName(queue, tier), Durable: true, Args: args,
		Required: []string{ArgTTL, ArgDeadExchange, ArgDeadKey},
	}
}

// NormalPriority is the highest priority that a quorum queue of RabbitMQ 4.0 to 4.2 treats as none.
const NormalPriority = 4

// HighDelayQueue is DelayQueue for retries with a higher priority. Its name can be too long.
func HighDelayQueue(queue string, tier time.Duration) Queue {
	q := DelayQueue(queue, tier)
	q.Name = queue + ".retry.high." + strings.TrimPrefix(q.Name, queue+".retry.")
	return q
}

// DelayQueues yields the tier and the name of every delay queue that queue can have, shortest first.
func DelayQueues(queue string) iter.Seq2[time.Duration, string] {
	return func(yield func(time.Duration, string) bool) {
		for tier := firstTier; tier <= MaxDelay; tier *= 2 {
			for _, name := range []string{DelayQueueName(queue, tier), HighDelayQueue(queue, tier).Name} {
				if len(name) <= field.MaxName && !yield(tier, name) {
					return
				}
			}
		}
	}
}

// SuspectsQueue returns the suspects queue of q. A message that may be crashing the consumers
// of q is handled alone from there. If it is rejected there, it returns to q.
func SuspectsQueue(q *Queue) Queue {
	queue, args := q.Name, QuorumArgs(true)
	for _, arg := range []string{ArgAckTimeout, ArgDisconnectedTimeout} { // both queues must requeue their unacked messages at the same time
		if timeout, ok := q.Args[arg]; ok {
			args[arg] = timeout
		}
	}
	args[ArgDeadExchange] = ""
	args[ArgDeadKey] = queue
	return Queue{Name: queue + ".suspects", Durable: true, Args: args, Required: []string{ArgDeadExchange, ArgDeadKey}}
}

// DeadLetterTopology returns the dead-letter exchange and queue of queue.
func DeadLetterTopology(queue string) (Exchange, Queue) {
	args := QuorumArgs(false)
	args[ArgOverflow] = RejectPublish // otherwise a policy's max-length would drop the oldest dead letters
	return Exchange{Name: DeadExchange(queue), Kind: amqp.ExchangeFanout}, Queue{
		Name: DeadQueue(queue), Durable: true, Args: args, Optional: []string{ArgOverflow},
		Bindings: []Binding{{Exchange: DeadExchange(queue)}},
	}
}

// ChangesExpiry is how long a ChangesQueue exists after its last use.
const ChangesExpiry = 2 * time.Minute

// ChangesQueue returns the queue that tells workers about operations on a dead-letter
// queue. It reports false for a queue that no worker watches.
func ChangesQueue(deadQueue string) (Queue, bool) {
	q := Queue{Name: deadQueue + ".changes", Durable: true, Args: amqp.Table{ArgType: Classic, ArgExpires: ChangesExpiry.Milliseconds()}}
	return q, strings.HasSuffix(deadQueue, DeadQueue("")) && len(q.Name) <= field.MaxName
}
