package queues

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/link"
)

// sharedDelays counts what waits in the shared delay queues, for all queues at once.
type sharedDelays struct {
	job job[delaysResult]

	// Only the job uses these.
	count   *pollingCounter
	refused failure
}

type delaysResult struct {
	waiting map[string]*delay.Waiting
	err     error
}

// delayRestFactor is restFactor for this count. It is higher, since the count holds a lock that others wait for.
const delayRestFactor = 10

func (d *sharedDelays) start(ctx context.Context, b *batch, r round, queues []string) {
	if last, _ := d.job.result(); r.fresh || time.Since(last.ended) >= delayRestFactor*last.ended.Sub(last.started) {
		d.job.start(ctx, b, func(ctx context.Context) (result delaysResult) {
			result.waiting, result.err = d.read(ctx, r, queues)
			return result
		})
	}
}

func (d *sharedDelays) read(ctx context.Context, r round, queues []string) (map[string]*delay.Waiting, error) {
	d.count.round = r
	var withNotes []string
	for _, q := range delay.CountQueues() {
		switch info, err := d.count.queue(ctx, q.Name); {
		case err != nil && !errors.Is(err, broker.ErrNotFound):
			return nil, err
		case info.Ready > 0 || info.Consumers > 0: // a consumer is another process that counts, and holds the notes
			withNotes = append(withNotes, q.Name)
		}
	}
	if !d.refused.due(r, false) {
		return nil, d.refused.err
	}
	waiting, err := lookup(ctx, d.count.conn, func(s *link.Session) (map[string]*delay.Waiting, error) {
		return delay.CountIn(ctx, s, withNotes, queues)
	})
	if ctx.Err() == nil {
		d.refused.record(err)
	}
	return waiting, err
}

// total returns how many messages wait for queues in the shared delay queues, if that is known.
func (r delaysResult) total(queues []string) (retries, scheduled int, ok bool) {
	for _, queue := range queues {
		w := r.waiting[queue]
		if w == nil {
			return 0, 0, false
		}
		retries, scheduled = retries+w.Retries, scheduled+w.Scheduled
	}
	return retries, scheduled, true
}
