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

// returns recognizes the messages that come back from this Consumer itself, after a
// Requeue, a pause or a reconnect. The process is alive, so those returns were no crash.
type returns struct {
	id   string // begins the name of each copy that it puts in the suspects queue
	seed maphash.Seed
	last recent[deliveryCounts] // by a hash of the message

	mu     sync.Mutex
	copies int
	unused map[string]bool // the copies that have not replaced their messages
}

// deliveryCounts are those of a message at its last delivery.
type deliveryCounts struct{ all, unexplained int64 }

func newReturns(window int) *returns {
	return &returns{id: uuid.NewString() + "/", seed: maphash.MakeSeed(), last: recent[deliveryCounts]{size: 2 * window}}
}

// unexplained notes a delivery, and returns how many of the message's earlier ones may have ended in a crash.
func (r *returns) unexplained(d *amqp.Delivery) int64 {
	count := header.DeliveryCount(d)
	if count <= 0 {
		return 0
	}
	key, now := maphash.String(r.seed, d.MessageId)^maphash.Bytes(r.seed, d.Body)>>1, deliveryCounts{count, count}
	if last, seen := r.last.get(key); seen { // that may have been an equal message, with any count
		now.unexplained = min(last.unexplained+max(count-last.all-1, 0), count)
	}
	r.last.set(key, now)
	return now.unexplained
}

// nameCopy returns a name that no other copy has. The copy is unused until useCopy.
func (r *returns) nameCopy() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unused == nil || len(r.unused) >= r.last.size { // forgetting one costs a duplicate
		r.unused = map[string]bool{}
	}
	r.copies++
	name := r.id + strconv.Itoa(r.copies)
	r.unused[name] = true
	return name
}

// useCopy notes that a copy takes the place of its message.
func (r *returns) useCopy(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.unused, name)
}

// isUnused reports whether a copy arrived too late to take the place of its
// message. Running it would repeat that message, perhaps after later ones of its key.
func (r *returns) isUnused(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unused[name]
}

// isOwn reports whether a copy's name came from nameCopy.
func (r *returns) isOwn(name string) bool { return strings.HasPrefix(name, r.id) }
