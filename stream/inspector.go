package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/topology"
)

// An Inspector looks into a stream through RabbitMQ's stream plugin, which shows
// what AMQP does not. Get one from brokerstore.Dial: as an Inspector, that Store stores
// nothing, and needs only read permission. An Inspector has no methods to call or to implement.
type Inspector interface{ chunks.Holder }

const (
	// inspectorRetryDelay is how long an Inspector is not used after it has failed.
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
func (pr *prober) inspector(stream string) *chunks.Client {
	cfg := &pr.r.cfg
	if cfg.Inspector != nil {
		return chunks.Of(cfg.Inspector)
	} else if pr.r.transport != nil {
		return pr.r.transport.Inspector()
	} else if store, ok := cfg.Store.(Inspector); ok {
		return chunks.Of(store)
	}
	client, _ := pr.r.positions.store.facts(stream).Inspector.(*chunks.Client)
	return client
}

// askInspector calls ask on the Inspector. For inspectorRetryDelay after a failure it fails at once,
// so that an Inspector that is down does not delay reading at each hole.
func askInspector[T any](ctx context.Context, pr *prober, stream string, ask func(*chunks.Client, context.Context, string) (T, error)) (answer T, err error) {
	client := pr.inspector(stream)
	if client == nil {
		return answer, errNoInspector
	}
	if failed := pr.failure.Load(); failed != nil && time.Since(failed.at) < inspectorRetryDelay {
		return answer, failed.err
	}
	answer, err = ask(client, ctx, stream)
	if err != nil && ctx.Err() == nil && !errors.Is(err, streamproto.ErrNoStream) {
		err = fmt.Errorf("the Inspector has failed: %w", err)
		pr.failure.Store(&inspectorFailure{err, time.Now()})
	}
	return answer, err
}

// markOutage makes a failure of the stream plugin match broker.ErrUnavailable, if it may end by itself.
func markOutage(ctx context.Context, err error) error {
	if ctx.Err() != nil || streamproto.NeedsChange(err) || errors.Is(err, chunks.ErrClosed) {
		return err
	}
	return topology.Unavailable(err)
}

func (pr *prober) readChunks(ctx context.Context, stream string, from streamproto.Start, n uint16) ([]chunks.Chunk, error) {
	return askInspector(ctx, pr, stream, func(c *chunks.Client, ctx context.Context, stream string) ([]chunks.Chunk, error) {
		return c.Read(ctx, stream, from, n)
	})
}

// walkChunks passes the chunks from an offset on to more, until that returns
// false or the stream ends. It asks for few at first, since one is often enough.
func (pr *prober) walkChunks(ctx context.Context, stream string, from int64, more func(chunks.Chunk) bool) error {
	for n := uint16(1); ; n = min(4*n, maxChunks) {
		read, err := pr.readChunks(ctx, stream, streamproto.AtOffset(from), n)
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

// chunkAt returns the first chunk at t or later. A zero t means the oldest.
func chunkAt(t time.Time) streamproto.Start {
	if t.IsZero() {
		return streamproto.First()
	}
	return streamproto.AtTime(t)
}

// boundsFromInspector counts a compressed message like any other. It reports false
// if the Inspector cannot answer, or has found no message.
func (pr *prober) boundsFromInspector(ctx context.Context, stream string, from time.Time) (bounds, bool) {
	// In this order, a chunk that is written in between does not seem to be before from.
	tail, err := pr.readChunks(ctx, stream, streamproto.Last(), 1)
	if err != nil || len(tail) == 0 {
		return bounds{}, false
	}
	head, err := pr.readChunks(ctx, stream, chunkAt(from), 1)
	seen := bounds{first: -1, last: tail[0].Next - 1, inspected: true}
	if len(head) > 0 {
		seen.first = head[0].First
	}
	if batches := tail[0].Compressed; len(batches) > 0 {
		seen.compressedTail = batches[len(batches)-1].Next == tail[0].Next
	}
	return seen, err == nil
}
