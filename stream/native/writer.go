package native

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

// The publishers on a writer's connection.
const (
	ownID      = 0 // for WriterConfig.OwnName
	producerID = 1
)

// missingAfter is how many searches in a row must find no stream. A node can learn late of a new one.
const missingAfter = 3

// A writer publishes to one stream, in order, across reconnects. It is a pipe.Carrier.
type writer struct {
	transport.WriterConfig
	client *client
	rules  amqp10.Rules
	wake   chan struct{}
	err    atomic.Pointer[error]

	mu       sync.Mutex
	incoming []outgoing
	running  bool

	// These belong to the goroutine of run.
	queue         []outgoing // to write, oldest first
	spare         []outgoing // swapped with incoming
	lastSequence  [2]uint64  // by publisher
	missingInARow int
	hadConfirm    bool // the last connection has had a confirm
}

// An outgoing is a message that has no result yet. It keeps its sequence number, so the broker stores it once.
type outgoing struct {
	item      *pipe.Item
	publisher uint8
	sequence  uint64
}

func (c *client) NewWriter(s *link.Session, cfg transport.WriterConfig) transport.Writer {
	w := &writer{WriterConfig: cfg, client: c, rules: rulesOf(s), wake: make(chan struct{}, 1)}
	w.err.Store(new(error))
	return w
}

func (w *writer) Err() error { return *w.err.Load() }

func (w *writer) Prepare(it *pipe.Item, sequence int64) (err error) {
	if it.Carrier = w; sequence != 0 {
		it.Carrier = numbered{w, uint64(sequence)}
	}
	it.Message.Body, err = w.rules.Encode(&it.Message, amqp10.Route{Exchange: w.Exchange, Key: w.RoutingKey})
	return err
}

// numbered is the pipe.Carrier of a message that the user has numbered.
type numbered struct {
	w        *writer
	sequence uint64
}

func (n numbered) Carry(it *pipe.Item) { n.w.add(outgoing{it, producerID, n.sequence}) }
func (w *writer) Carry(it *pipe.Item)  { w.add(outgoing{item: it}) }

func (w *writer) add(o outgoing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.incoming = append(w.incoming, o); !w.running {
		w.running = true
		go w.run()
	}
	if n := len(w.incoming); n == 1 || n == fullWrite {
		chans.Signal(w.wake)
	}
}

func (w *writer) incomingCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.incoming)
}

// takeIncoming numbers the new messages, and moves them to the queue.
func (w *writer) takeIncoming() {
	w.mu.Lock()
	taken := w.incoming
	w.incoming = w.spare[:0]
	w.mu.Unlock()
	for _, o := range taken {
		switch last := w.lastSequence[o.publisher]; {
		case o.publisher == ownID:
			o.sequence = last + 1
		case o.sequence < last:
			w.Pipe.Resolve(fmt.Errorf("%w: sequence number %d comes after %d, and the broker would drop it once that is stored; "+
				"send in order, from one goroutine, and use a new Publisher to go back",
				pipe.ErrInvalid, o.sequence, last), o.item)
			continue
		}
		w.lastSequence[o.publisher], w.queue = o.sequence, append(w.queue, o)
	}
	clear(taken)
	w.spare = taken
}

func (w *writer) run() {
	ctx := w.Pipe.Context()
	for pauses := link.NewBackOff(); w.waitForMessages(); {
		conn, err := w.client.findLeader(ctx, w.Stream, w.declare)
		if began := time.Now(); err == nil {
			w.missingInARow = 0
			if err = w.publishOn(conn); w.hadConfirm || time.Since(began) > link.BackOffResetAfter {
				pauses.Reset()
			}
		} else if w.failIfRefused(err) {
			pauses.Reset()
			continue
		}
		w.takeIncoming()
		if ctx.Err() == nil && len(w.queue) > 0 { // the loss of an idle connection is no trouble
			err = fmt.Errorf("publish to %q: %w", w.Stream, err)
			w.err.Store(&err)
			w.Log.Warn("cannot publish; trying again", "partition", w.Stream, "error", err)
			link.SleepBackOff(ctx, pauses)
		}
	}

	// A message that comes after this starts the goroutine again, which gives it up too.
	w.mu.Lock()
	left := slices.Concat(w.queue, w.incoming)
	w.queue, w.incoming, w.running = nil, nil, false
	w.mu.Unlock()
	w.Pipe.GiveUp(itemsOf(left))
}

// waitForMessages reports false once the Pipe has stopped.
func (w *writer) waitForMessages() bool {
	for ctx := w.Pipe.Context(); ctx.Err() == nil; {
		if w.takeIncoming(); len(w.queue) > 0 {
			return true
		}
		w.err.Store(new(error))
		select {
		case <-w.wake:
		case <-ctx.Done():
		}
	}
	return false
}

func (w *writer) declare(conn *streamproto.Conn) error {
	err := conn.Call(streamproto.DeclarePublisher(ownID, w.OwnName, w.Stream), nil)
	if err == nil && w.Producer != "" {
		err = conn.Call(streamproto.DeclarePublisher(producerID, w.Producer, w.Stream), nil)
	}
	return err
}

// failIfRefused fails the queue if trying again would not help, and reports whether it did.
func (w *writer) failIfRefused(err error) bool {
	if errors.Is(err, streamproto.ErrNoStream) && !errors.As(err, new(*streamproto.WrongNodeError)) {
		w.missingInARow++
	} else {
		w.missingInARow = 0
	}
	switch {
	case w.missingInARow >= missingAfter:
		err = fmt.Errorf("%w: there is no stream %q; declare it", pipe.ErrUnroutable, w.Stream)
	case errors.Is(err, streamproto.ErrAccess):
		err = fmt.Errorf("%w: the user may not write to stream %q; grant the permission", pipe.ErrRefused, w.Stream)
	default:
		return false
	}
	w.Pipe.Resolve(err, itemsOf(w.queue)...)
	w.queue, w.missingInARow = nil, 0
	return true
}

func itemsOf(all []outgoing) (items []*pipe.Item) {
	for _, o := range all {
		items = append(items, o.item)
	}
	return items
}
