package consumer

import (
	"hash/maphash"
	"strconv"
	"strings"
	"sync"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
)

// returns recognizes the messages that come back from this Consumer itself, after
// a Requeue, a pause or a reconnect. It is alive, so those returns were no crash.
type returns struct {
	id string // begins the name of each copy that it puts in the side queue

	mu       sync.Mutex
	seed     maphash.Seed
	size     int                 // of one generation
	new, old map[uint64]sighting // by a hash of the message
	copies   int
	spares   map[string]bool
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

// nameCopy returns a name that no other copy has. The copy is a spare until keepCopy.
func (r *returns) nameCopy() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spares == nil || len(r.spares) >= r.size { // forgetting one costs a duplicate
		r.spares = map[string]bool{}
	}
	r.copies++
	name := r.id + strconv.Itoa(r.copies)
	r.spares[name] = true
	return name
}

// keepCopy notes that a copy takes the place of its message.
func (r *returns) keepCopy(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.spares, name)
}

// spare reports whether a copy turned up too late to take the place of its
// message. Running it would repeat that, perhaps after later ones of its key.
func (r *returns) spare(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.spares[name]
}

// named reports whether a copy's name came from nameCopy.
func (r *returns) named(name string) bool { return strings.HasPrefix(name, r.id) }
