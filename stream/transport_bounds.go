package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/streamproto"
)

// boundsFromTransport is boundsFromInspector with no help from AMQP. It leaves count at 0.
func boundsFromTransport(ctx context.Context, c *chunks.Client, stream string, from time.Time) (bounds, error) {
	seen := bounds{first: -1, last: -1, inspected: true}
	tail, err := lastChunk(ctx, c, stream)
	var head []chunks.Chunk
	if err == nil && len(tail) > 0 {
		// After the tail, so that a chunk that is written in between does not seem to be before from.
		head, err = c.Read(ctx, stream, chunkAt(from), 1)
		seen.last = tail[0].Next - 1
	}
	switch {
	case errors.Is(err, streamproto.ErrNoStream):
		return seen, fmt.Errorf("%w, or has just been deleted: %w", notAStreamError(stream), err)
	case err != nil:
		return seen, fmt.Errorf("look into %q: %w", stream, err)
	case len(head) > 0:
		seen.first = head[0].First
	}
	return seen, nil
}

// lastChunk returns the last chunk of messages, or none if the stream has none. The broker
// sends nothing for the last chunk while that is not replicated, as is usual under load.
func lastChunk(ctx context.Context, c *chunks.Client, stream string) ([]chunks.Chunk, error) {
	for began, pauses := time.Now(), link.NewBackOff(); time.Since(began) < nonEmptyWait && ctx.Err() == nil; link.SleepBackOff(ctx, pauses) {
		if tail, err := c.Read(ctx, stream, streamproto.Last(), 1); err != nil || len(tail) > 0 {
			return tail, err
		}
		stats, err := c.Stats(ctx, stream)
		if err != nil {
			return nil, err
		}
		// A stream that waits for its replicas gives out nothing, but is not empty.
		if head, err := c.Read(ctx, stream, streamproto.First(), 1); err != nil || len(head) == 0 && !stats.AwaitsReplicas() {
			return nil, err
		}
		if tail, err := c.Read(ctx, stream, streamproto.AtOffset(stats.Committed), 1); err != nil || len(tail) > 0 {
			return tail, err
		}
	}
	return nil, errors.Join(ctx.Err(), errors.New("its last messages are not replicated; check that most of its replicas are up"))
}
