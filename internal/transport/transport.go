// Package transport is what package stream needs from a transport other than AMQP. Package
// stream/native implements it. So neither imports the other, and neither's API shows it.
package transport

import (
	"context"
	"iter"
	"reflect"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/streamproto"
)

// A Transport moves the messages of streams. All else still goes over AMQP.
type Transport interface {
	// Context ends when the Transport is closed, with the error to report as its cause.
	Context() context.Context

	// Vhost returns the virtual host that it logs in to.
	Vhost() string

	// Inspector returns the client that looks into its streams.
	Inspector() *chunks.Client

	// Decoder converts messages as the broker behind s would.
	Decoder(s *link.Session) Decoder

	// Subscribe makes one attempt. The Subscription lasts no longer than ctx.
	Subscribe(ctx context.Context, r Request) (Subscription, error)

	// NewWriter returns a Writer that converts messages as the broker behind s would. It connects on first use.
	NewWriter(s *link.Session, cfg WriterConfig) Writer
}

// A Decoder fills d from a message that is stored in stream. d.Body may be a part of stored.
type Decoder func(d *amqp.Delivery, stream string, stored []byte)

// A Request says what to read.
type Request struct {
	Stream string
	From   int64 // the first chunk is the one with this offset, or the next; beyond the end, the next to be written
	Filter streamproto.Filter

	// Bytes is how much to read ahead. It holds at most twice that, or one chunk.
	Bytes int

	// Timeouts is for the Transport to count in. Pass the same for each subscription of a partition.
	Timeouts *atomic.Int32

	// OnEnd is called about once a second while the stream grows. end is the offset after its last
	// message. It has all offsets below reached too, which may be those of stored positions.
	OnEnd func(end, reached int64)
}

// A Subscription reads one stream. One goroutine uses it.
type Subscription interface {
	// Chunks delivers in order. It is closed if chunks had to be dropped for lack of room. Subscribe again then.
	Chunks() <-chan Chunk

	// Failed delivers the error that has ended the Subscription, even if that was its context.
	Failed() <-chan error

	// Close ends it, and waits for its goroutines.
	Close()
}

// A Chunk is messages that the broker wrote together. With a filter it can be empty, and then says how far the broker has looked.
type Chunk interface {
	// Span returns its offsets.
	Span() chunks.Span

	// Oldest returns the lowest offset that the stream had, at some time after the Chunk arrived. An error ends the Subscription.
	Oldest(ctx context.Context) (int64, error)

	// Messages yields those from an offset on.
	Messages(from int64) iter.Seq[Message]

	// Release makes room for later chunks. The Chunk must not be used after it.
	Release()
}

// A Message is one message of a Chunk, as it is stored.
type Message struct {
	Offset int64
	Stored []byte // good until the next is yielded
	Err    error  // why the batch that it is in cannot be read; Stored is then nil
}

// A WriterConfig says where a Writer publishes.
type WriterConfig struct {
	Stream string
	Pipe   *pipe.Pipe
	Log    *quiet.Logger

	// Exchange and RoutingKey are what a reader will see. Both are empty for a plain stream.
	Exchange, RoutingKey string

	// OwnName and Producer are the names under which the broker drops repeated messages: those
	// that the Writer numbers, and those that the user does. Producer may be empty.
	OwnName, Producer string
}

// A Writer publishes to one stream.
type Writer interface {
	// Prepare converts the message of it, and sets its Carrier. With a sequence of 0 the Writer picks one.
	Prepare(it *pipe.Item, sequence int64) error

	// Err says why it cannot publish at present, or returns nil.
	Err() error
}

// A Handle carries a Transport through the public API. A type that embeds it is a [Holder], and gains no exported method.
type Handle struct{ transport Transport }

// NewHandle returns the Handle of t.
func NewHandle(t Transport) Handle { return Handle{t} }

func (h Handle) held() Transport { return h.transport }

// A Holder is a type that embeds a [Handle].
type Holder interface{ held() Transport }

// Of returns the Transport of h. It is nil for a nil pointer and for a zero value.
func Of(h Holder) Transport {
	if v := reflect.ValueOf(h); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return h.held()
}
