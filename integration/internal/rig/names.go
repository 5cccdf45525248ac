package rig

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/topology"
)

// The longest retry tier: the last power of two that RabbitMQ takes as a TTL.
const lastTierSeconds = 1 << 28

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]+`)

// Queue returns a queue name that no other test has, and declares nothing. When
// the test ends it deletes that queue, and the exchange and queues named after it.
// Call it before starting what uses the name, so that it cleans up last.
func (r *Rig) Queue(t testing.TB) string {
	t.Helper()
	name := uniqueName(t)
	t.Cleanup(func() {
		r.remove(t, deleteQueue, append(DelayQueues(name), name, name+".dlq", name+".suspects")...)
		r.remove(t, deleteExchange, name+".dlx", topology.ControlOf(name).Paused)
	})
	return name
}

// Exchange returns an exchange name that no other test has, and declares
// nothing. When the test ends it deletes that exchange.
func (r *Rig) Exchange(t testing.TB) string {
	t.Helper()
	name := uniqueName(t)
	t.Cleanup(func() { r.remove(t, deleteExchange, name) })
	return name
}

// DelayQueues returns the name of every delay queue that a queue can have,
// shortest tier first, and then its exit queue.
func DelayQueues(queue string) []string {
	names := []string{queue + ".retry.125ms", queue + ".retry.250ms", queue + ".retry.500ms"}
	for seconds := 1; seconds <= lastTierSeconds; seconds *= 2 {
		names = append(names, fmt.Sprintf("%s.retry.%ds", queue, seconds))
	}
	return append(names, delay.QueueExit(queue).Name)
}

// remove only logs what it cannot delete: the name is never used again, and an
// exclusive queue is not ours to delete.
func (r *Rig) remove(t testing.TB, del func(*amqp.Channel, string) error, names ...string) {
	t.Helper()
	for len(names) > 0 {
		err := r.withAdmin(func(ch *amqp.Channel) error {
			for ; len(names) > 0; names = names[1:] {
				if err := del(ch, names[0]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			t.Logf("could not delete %s: %v", names[0], err)
			if !hasCode(err, amqp.ResourceLocked) {
				return
			}
			names = names[1:]
		}
	}
}

func deleteQueue(ch *amqp.Channel, name string) error {
	_, err := ch.QueueDelete(name, false, false, false)
	return err
}

func deleteExchange(ch *amqp.Channel, name string) error {
	return ch.ExchangeDelete(name, false, false)
}

func uniqueName(t testing.TB) string {
	test := notAlphanumeric.ReplaceAllString(strings.TrimPrefix(t.Name(), "Test"), "-")
	return fmt.Sprintf("t-%.60s-%s", test, randomSuffix())
}

func randomSuffix() string { return fmt.Sprintf("%010x", rand.Int64N(1<<40)) }
