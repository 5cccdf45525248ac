package consumer

import (
	"hash/maphash"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
)

// returns recognizes the messages that come back from this Consumer itself, after
// a Requeue, a pause or a reconnect. It is alive, so those returns were no crash.
type returns struct {
	id     string // begins the name of each copy that it puts in the side queue
	copies atomic.Int64

	mu       sync.Mutex
	seed     maphash.Seed
	size     int                 // of one generation
	new, old map[uint64]sighting // by a hash of the message
}

// A sighting is the last delivery of a message.
type sighting struct{ count, unexplained int64 }

func newReturns(window int) *returns {
	return &returns{id: uuid.NewString() + "/", seed: maphash.MakeSeed(), size: 2 * window}
}

// unexplained notes a delivery, and returns how many of the message's earlier ones
// may have ended in a crash.
func (r *returns) unexplained(d *amqp.Delivery) int64 {
	count := header.DeliveryCount(d)
	if count <= 0 {
		return 0
	}
	key := maphash.String(r.seed, d.MessageId) ^ maphash.Bytes(r.seed, d.Body)>>1
	r.mu.Lock()
	defer r.mu.Unlock()
	last, seen := r.new[key]
	if !seen {
		last, seen = r.old[key]
	}
	now := sighting{count, count}
	if seen { // an equal message may have left that sighting, with any count
		now.unexplained = min(last.unexplained+max(count-last.count-1, 0), count)
	}
	if r.new == nil || len(r.new) >= r.size {
		r.new, r.old = map[uint64]sighting{}, r.new
	}
	r.new[key] = now
	return now.unexplained
}

// nameCopy returns a name that no other copy has.
func (r *returns) nameCopy() string { return r.id + strconv.FormatInt(r.copies.Add(1), 10) }

// named reports whether a copy's name came from nameCopy.
func (r *returns) named(name string) bool { return strings.HasPrefix(name, r.id) }
