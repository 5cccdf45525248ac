package pipe

import (
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

// An Item is one message to publish, and its result.
type Item struct {
	Exchange, Key string
	Mandatory     bool
	Message       amqp.Publishing

	// Carrier, if set, publishes the Item in place of the Pipe's channel.
	Carrier Carrier

	// OnResult, if set, is called once with the result of an Item that Send has accepted.
	OnResult func(error)

	// BeforeWrite, if set, is called on the Pipe's goroutine each time the Item is about to be written. It may change the fields above.
	BeforeWrite func()

	// OnWritten, if set, is called on the Pipe's goroutine each time the Item has been written.
	OnWritten func(*link.Session)

	done      chan struct{}
	err       error
	weight    int64
	seq       uint64 // its position among the Items that Send has accepted, from 1
	abandoned atomic.Bool
	published bool // Publish returns its error, so Flush does not
	pending   bool // counts in Pipe.pending; under Pipe.mu
	completed bool // done is closed; under Pipe.mu

	// The rest belongs to the Pipe's goroutine.
	confirm          *amqp.DeferredConfirmation
	returned         bool
	suspect          suspicion
	connectionCloses uint8 // how often the connection closed while only it was in flight
}

// AddOnResult makes OnResult call f too, which may be nil.
func (it *Item) AddOnResult(f func(error)) {
	if first := it.OnResult; first == nil {
		it.OnResult = f
	} else if f != nil {
		it.OnResult = func(err error) { first(err); f(err) }
	}
}

// Done is closed once the Item has its result. It is not for an Item with a Carrier.
func (it *Item) Done() <-chan struct{} { return it.done }

// Err returns the result, after Done.
func (it *Item) Err() error { return it.err }

// makeDone makes it.done, if Send has not. The caller holds Pipe.mu.
func (it *Item) makeDone() {
	if it.done == nil {
		if it.done = make(chan struct{}); it.completed {
			close(it.done)
		}
	}
}
