package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
)

// An Inspector looks into a stream through RabbitMQ's stream plugin, which shows
// what AMQP does not. A *brokerstore.Store is one. As an
// Inspector it stores nothing, and needs only read permission.
type Inspector interface{ Inspection() chunks.Handle }

const (
	// inspectorRetryDelay is how long a Reader does without an Inspector that has failed.
	inspectorRetryDelay = 10 * time.Second

	// maxChunks is the most chunks that are asked for at once.
	maxChunks = 256
)

var errNoInspector = errors.New("AMQP cannot tell which; set Config.Inspector to find out")

type inspectorFailure struct {
	err error
	at  time.Time
}

// inspector returns nil if there is none. A wrapped Store is known once it has been asked about stream.
func (sv *prober) inspector(stream string) *chunks.Client {
	cfg := &sv.r.cfg
	if cfg.Inspector != nil {
		return chunks.Of(cfg.Inspector.Inspection())
	} else if store, ok := cfg.Store.(Inspector); ok {
		return chunks.Of(store.Inspection())
	}
	client, _ := sv.r.positions.store.facts(stream).Inspector.(*chunks.Client)
	return client
}

// askInspector fails at once for a while after a failure, so that an Inspector
// that is down does not hold reading up at each hole.
func askInspector[T any](ctx context.Context, sv *prober, stream string, ask func(*chunks.Client, context.Context, string) (T, error)) (answer T, err error) {
	client := sv.inspector(stream)
	if client == nil {
		return answer, errNoInspector
	}
	if failed := sv.failure.Load(); failed != nil && time.Since(failed.at) < inspectorRetryDelay {
		return answer, failed.err
	}
	answer, err = ask(client, ctx, stream)
	if err != nil && ctx.Err() == nil && !errors.Is(err, chunks.ErrNoStream) {
		err = fmt.Errorf("the Inspector has failed: %w", err)
		sv.failure.Store(&inspectorFailure{err, time.Now()})
	}
	return answer, err
}

func (sv *prober) readChunks(ctx context.Context, stream string, from chunks.Start, n uint16) ([]chunks.Chunk, error) {
	return askInspector(ctx, sv, stream, func(c *chunks.Client, ctx context.Context, stream string) ([]chunks.Chunk, error) {
		return c.Read(ctx, stream, from, n)
	})
}

// walkChunks passes the chunks from an offset on to more, until that returns
// false or the stream ends. It asks for few at first, since one is often enough.
func (sv *prober) walkChunks(ctx context.Context, stream string, from int64, more func(chunks.Chunk) bool) error {
	for n := uint16(1); ; n = min(4*n, maxChunks) {
		read, err := sv.readChunks(ctx, stream, chunks.AtOffset(from), n)
		if err != nil || len(read) == 0 || read[len(read)-1].Next <= from {
			return err
		}
		for _, c := range read {
			if from = c.Next; !more(c) {
				return nil
			}
		}
	}
}

// boundsFromInspector is a survey by the Inspector, in which a compressed message counts as any
// other. It reports false if the Inspector cannot answer, or has found no message.
func (sv *prober) boundsFromInspector(ctx context.Context, stream string, from time.Time) (bounds, bool) {
	start := chunks.First()
	if !from.IsZero() {
		start = chunks.AtTime(from)
	}
	// In this order, a chunk that is written in between is not taken to be before from.
	tail, err := sv.readChunks(ctx, stream, chunks.Last(), 1)
	if err != nil || len(tail) == 0 {
		return bounds{}, false
	}
	head, err := sv.readChunks(ctx, stream, start, 1)
	seen := bounds{first: -1, last: tail[0].Next - 1, inspected: true}
	if len(head) > 0 {
		seen.first = head[0].First
	}
	if batches := tail[0].Compressed; len(batches) > 0 {
		seen.compressedTail = batches[len(batches)-1].Next == tail[0].Next
	}
	return seen, err == nil
}
