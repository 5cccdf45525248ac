package stream

import (
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/internal/link"
)

// recreatedAfterChecks is how many checks in a row must find a position beyond the end before the
// stream counts as made again. A replica can be behind, and the leader's count is refreshed every 5 s.
const recreatedAfterChecks = 6

// A cursor is where one subscription is in its pass, whichever way its messages arrive.
type cursor struct {
	*pass
	session *link.Session
	lock    context.Context // ends when the group's lock is lost
	last    int64           // the latest offset that the pass has

	beyondEndCount int  // checks in a row that found the position beyond the end
	positionExists bool // the stream is known to reach the position
}

// subscribeAndRead runs one subscription. It returns nil if ps has ended, or needs another subscription.
func (p *partition) subscribeAndRead(lock context.Context, s *link.Session, ps *pass) error {
	missing, err := p.r.layout.ensure(s, p.number)
	if missing {
		p.gaps.missingAt = ps.lastOffset()
	}
	if err != nil {
		return err
	}
	ch, err := s.ReservedChannel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }()
	if ps.frameMax == 0 {
		if ps.frameMax = s.FrameMax(); p.r.transport != nil {
			ps.decoder = p.r.transport.Decoder(s)
		}
	}
	c := cursor{pass: ps, session: s, lock: lock, last: ps.lastOffset()}
	missingAt := p.gaps.missingAt
	if p.gaps.missingAt = -1; missingAt >= 0 && missingAt == c.last {
		c.restartFromBeginning()
		return nil
	}
	if p.r.transport != nil {
		return readChunks(c, ch)
	}
	return readOverAMQP(c, ch)
}

// reachedPosition records that a message at or after the position has arrived.
func (c *cursor) reachedPosition() {
	if c.beyondEndCount > 0 {
		c.p.r.log.Warn("the stream ended before the position, and has now reached it; if it was deleted and made again, rewind to its first message",
			"partition", c.p.name, "position", c.last)
	}
	c.beyondEndCount, c.positionExists = 0, true
}

// checkRecreated finds out whether the stream was deleted and made again, when the message at the
// position has not arrived. Otherwise nothing would be read until the new stream had grown that far.
func (c *cursor) checkRecreated() error {
	seen, err := c.p.r.prober.bounds(c.ctx, c.session, c.p.name, time.Time{})
	switch {
	case errors.Is(err, errCompressedCrash):
		c.positionExists = true // assumed, since it cannot be checked
	case err != nil:
		return err
	case seen.last >= c.last:
		c.beyondEndCount, c.positionExists = 0, true
	case max(seen.first, 0)+seen.count > c.last, seen.last < 0 && seen.compressedTail:
		c.beyondEndCount = 0
	case c.beyondEndCount+1 < recreatedAfterChecks:
		c.beyondEndCount++
	default:
		c.restartFromBeginning()
	}
	return nil
}

// restartFromBeginning reads a new stream of the same name from its beginning.
func (c *cursor) restartFromBeginning() {
	if p := c.p; c.reportGap(GapError{Position: c.last}) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.pass == c.pass && !p.leaving {
			p.beginPass(-1)
		}
	}
}

// reportGap logs a gap and calls Config.OnGap. If that returns an error, it closes
// the Reader, waits for the end of the pass, and reports false.
func (c *cursor) reportGap(gap GapError) bool {
	r := c.p.r
	gap.Stream = c.p.name
	r.stats.NoteLoss(&gap)
	message := "messages are gone from the stream"
	if gap.Compressed {
		message = "messages in the stream cannot be read"
	}
	r.log.Error(message, "error", &gap)
	if r.cfg.OnGap == nil {
		return true
	}
	err := r.cfg.OnGap(&gap)
	if err != nil {
		r.runner.Stop(err)
		<-c.ctx.Done()
	}
	return err == nil
}
