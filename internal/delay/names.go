// Package delay keeps messages in the broker until they are due. All targets in a vhost share one set
// of queues with fixed TTLs, the levels. A message passes through those that add up to its delay, the
// longest first, and then through an exit queue that belongs to its target:
//
//	publish -> exit's exchange -> Entry -> level 64s -> level 4s -> ... -> Out -> exit queue -> target
//
// All messages in a level wait equally long, so none holds up another. The exit queue takes whatever
// arrives and passes it on at once, so a target that is full or missing blocks its own exit and no level.
//
// The names and arguments here are a stored format, described in docs/formats.md.
package delay

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/topology"
)

// Shared starts every name. The queues are named as those of a
// work queue would be, so that a policy which protects delay queues covers these too.
const Shared = "ackq.delay"

const (
	// Entry routes a message to the level that its routing key names. The exit queue restores the real key.
	Entry = Shared + ".in"

	// Out routes a message from its last level to its exit queue.
	Out = Shared + ".out"

	// DeadEnd keeps a scheduled message from skipping a level that has been deleted. See declareLevel.
	DeadEnd = Shared + ".hold"

	// Direct routes a retry whose exit queue has been deleted. See declareEnds.
	Direct = Shared + ".direct"

	// ExitPrefix starts the name of an exit queue.
	ExitPrefix = Shared + ".to."

	// Min is the shortest retry that is worth the trip through the levels.
	Min = time.Second

	// NumLevels makes the levels add up to topology.MaxDelay, less one unit.
	NumLevels = 31

	// unit is the TTL of the lowest level.
	unit = 125 * time.Millisecond
)

// The headers that route a message.
const (
	keyExit    = "ackq-to"    // the name of its exit queue
	keyHold    = "ackq-hold"  // true if it must not skip a level that is missing
	keyQueue   = "ackq-queue" // package header sets it on a retry
	waitPrefix = "ackq-wait-" // and a level's TTL: true for each level that Entry does not send it to
)

// LevelTTL returns how long a message stays in level i.
func LevelTTL(i int) time.Duration { return unit << i }

// Level returns the queue of level i. Messages with a high priority have levels of their own:
// on RabbitMQ 4.0 to 4.2 only the message that would be delivered next can expire.
func Level(i int, high bool) topology.Queue {
	q := topology.DelayQueue(Shared, LevelTTL(i))
	q.Name, q.Args[topology.ArgDeadExchange] = levelName(i, high), levelName(i-1, high)
	delete(q.Args, topology.ArgDeadKey)
	return q
}

// levelName names the queue and the exchange of level i. Below the lowest level is Out.
func levelName(i int, high bool) string {
	switch {
	case i < 0:
		return Out
	case high:
		return levelNames[i].high
	}
	return levelNames[i].normal
}

func waitHeader(i int) string { return levelNames[i].header }

// levelNames are made once, since each message needs several.
var levelNames = func() (all [NumLevels]struct{ normal, high, header string }) {
	for i := range all {
		names := &all[i]
		names.normal, names.high = topology.DelayQueueName(Shared, LevelTTL(i)), topology.HighDelayQueue(Shared, LevelTTL(i)).Name
		names.header = waitPrefix + strings.TrimPrefix(names.normal, Shared+".retry.")
	}
	return all
}()

// IsLevel reports whether queue is a level.
func IsLevel(queue string) bool { return strings.HasPrefix(queue, Shared+".retry.") }

// QueueExit returns the exit queue for a queue. Its name does not contain the queue's, so that a
// policy which limits the length of that queue does not match it too: a full exit would block the levels.
func QueueExit(queue string) topology.Queue {
	q := topology.DelayQueue(queue, 0)
	q.Name = topology.DelayQueueName(ExitPrefix+digest(queue), 0)
	return q
}

// exchangeExit returns the exit queue of one slot of an exchange. With sharedSlot, the target's key is ignored.
func exchangeExit(t Target, slot int) topology.Queue {
	q, last := topology.DelayQueue(t.Key, 0), strconv.Itoa(slot)
	if slot == sharedSlot {
		last = "rest"
		delete(q.Args, topology.ArgDeadKey)
	}
	q.Name, q.Args[topology.ArgDeadExchange] = topology.DelayQueueName(ExitPrefix+digest(t.Exchange)+"."+last, 0), t.Exchange
	return q
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

const (
	numCountQueues = 7

	// CountLock is the queue whose one consumer may read the count queues.
	CountLock = Shared + ".count.lock"

	// SendLock is the queue whose one consumer may read the levels.
	SendLock = Shared + ".send.lock"
)

// CountTTL returns the longest delay whose notes go to CountQueues()[i]: 16 s, 256 s and so on.
func CountTTL(i int) time.Duration { return time.Second << (4 * (i + 1)) }

// CountQueues returns the queues that record what waits in the levels, shortest first.
func CountQueues() (all []topology.Queue) {
	for i := range numCountQueues {
		all = append(all, countQueue(i))
	}
	return all
}

func countQueue(i int) topology.Queue {
	return topology.Queue{Name: topology.DelayQueueName(Shared+".count", CountTTL(i)), Durable: true, Args: amqp.Table{topology.ArgType: topology.Classic}}
}
