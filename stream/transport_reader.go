package stream

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

// maxPush is how many messages go to the Scheduler at once.
const maxPush = 128

// errSubscribeAgain ends a chunkReader with no failure.
var errSubscribeAgain = errors.New("subscribe again")

// A chunkReader passes the messages of one subscription of a Transport to a pass.
// While the pass has no room it releases no chunk, so the broker gets no credit.
type chunkReader struct {
	cursor
	from   transport.Subscription
	closes <-chan *amqp.Error // of a channel that only shows when the Session is lost
	window windowSizer

	reached atomic.Int64 // the stream is known to have the offsets below it

	room    room
	decoded amqp.Delivery // the latest message
	taken   []*delivery   // since the last push
	tasks   []*engine.Task
}

// readChunks is subscribeAndRead with a Transport.
func readChunks(c cursor, ch *amqp.Channel) error {
	p, r := c.p, c.p.r
	cr := &chunkReader{cursor: c, closes: ch.NotifyClose(make(chan *amqp.Error, 1))}
	cr.window = windowSizer{windowSize: p.window, limits: r.window} // only this goroutine writes p.window
	// Ask for the latest message again. Its arrival shows that the stream has it.
	request := transport.Request{Stream: p.name, From: max(c.last, 0), Bytes: r.window.bytes, Timeouts: &p.timeouts, OnEnd: cr.onEnd}
	if r.matcher != nil {
		request.Filter = streamproto.Filter{Values: r.matcher.Values, Unfiltered: r.matcher.Unfiltered}
	}
	ctx, cancel := withCancelOn(c.ctx, c.lock)
	defer cancel()
	var err error
	if cr.from, err = r.transport.Subscribe(ctx, request); err == nil {
		defer cr.from.Close()
		p.setState(health.Subscribed, nil)
		err = cr.serve()
	}
	switch {
	case c.lock.Err() != nil:
		return errLockLost
	case c.ctx.Err() != nil, errors.Is(err, errSubscribeAgain):
		return nil
	case r.transport.Context().Err() != nil: // so the Reader is closing
		<-ctx.Done()
		return nil
	}
	return err
}

// onEnd is called on a goroutine of the Transport.
func (cr *chunkReader) onEnd(end, reached int64) {
	cr.setEnd(end)
	cr.reached.Store(max(end, reached))
}

// serve reads chunks until the subscription ends, which is always with an error.
func (cr *chunkReader) serve() (err error) {
	ticks := time.NewTicker(checkInterval)
	defer ticks.Stop()
	for err == nil {
		select {
		case chunk, ok := <-cr.from.Chunks():
			if !ok {
				return errSubscribeAgain
			}
			err = cr.read(chunk)
			chunk.Release()
		case <-ticks.C:
			if !cr.positionExists && cr.last >= cr.reached.Load() {
				err = cr.checkRecreated()
			}
		case err = <-cr.from.Failed():
		case reason := <-cr.closes:
			err = link.CloseError(reason)
		}
	}
	return err
}

// read passes on those messages of a chunk that the pass does not have yet.
func (cr *chunkReader) read(chunk transport.Chunk) error {
	span, matcher := chunk.Span(), cr.p.r.matcher
	if err := cr.ctx.Err(); err != nil || span.Next <= cr.last {
		return err
	}
	if !cr.positionExists {
		cr.reachedPosition()
	}
	if err := cr.checkHole(chunk); err != nil {
		return err
	}
	defer cr.push()
	needsValue := matcher != nil && !matcher.Unfiltered && span.Next > max(span.First, cr.last+1)
	for m := range chunk.Messages(cr.last + 1) {
		if cr.room.messages <= 0 || cr.room.bytes <= 0 || len(cr.taken) == maxPush {
			if err := cr.awaitRoom(); err != nil {
				return err
			}
		}
		d, picked := cr.open(m), true
		if matcher != nil {
			var hasValue bool
			picked, hasValue = matcher.match(d)
			needsValue = needsValue && !hasValue
		}
		if picked {
			cr.take(d)
		}
	}
	if needsValue && !cr.hasFilterValue(chunk) {
		return errNoFilterValues
	}
	cr.push()
	if cr.last < span.Next-1 {
		cr.last = span.Next - 1
		cr.skipTo(cr.last)
	}
	return nil
}

// hasFilterValue looks at all messages of a chunk, also those before the position.
func (cr *chunkReader) hasFilterValue(chunk transport.Chunk) bool {
	for m := range chunk.Messages(0) {
		if _, hasValue := cr.p.r.matcher.match(cr.open(m)); hasValue {
			return true
		}
	}
	return false
}

// checkHole reports a gap if retention has removed the offsets before a chunk. Stored positions and a filter leave such holes too.
func (cr *chunkReader) checkHole(chunk transport.Chunk) error {
	next := chunk.Span().First
	if next <= cr.last+1 {
		return nil
	}
	oldest, err := chunk.Oldest(cr.ctx)
	if err != nil {
		return <-cr.from.Failed() // which has the cause
	} else if oldest <= cr.last+1 {
		return nil
	}
	if cr.p.r.matcher != nil {
		next = min(next, oldest)
	}
	if !cr.reportGap(GapError{Position: cr.last, Next: next}) {
		return errSubscribeAgain
	}
	cr.last = next - 1 // so that the next subscription does not report it again
	cr.skipTo(cr.last)
	return nil
}

// awaitRoom pushes what has been taken, and waits until the pass has room for more.
func (cr *chunkReader) awaitRoom() error {
	for cr.push(); ; {
		if cr.room = cr.roomLeft(cr.window.count); cr.room.messages > 0 {
			return cr.ctx.Err()
		}
		select {
		case <-cr.roomFreed:
		case err := <-cr.from.Failed():
			return err
		case reason := <-cr.closes:
			return link.CloseError(reason)
		}
	}
}

// open returns the delivery of m. Until take, its raw is cr.decoded.
func (cr *chunkReader) open(m transport.Message) *delivery {
	// A copy, so that an Envelope that is kept does not keep its whole chunk.
	d := &delivery{pass: cr.pass, offset: m.Offset, raw: &cr.decoded, stored: bytes.Clone(m.Stored), size: int32(len(m.Stored))}
	if cr.decode(d.raw, d.stored); m.Err != nil {
		field.MarkUnreadable(d.raw, m.Err)
	}
	return d
}

func (cr *chunkReader) take(d *delivery) {
	if field.Unreadable(d.raw.Headers) != nil {
		raw := cr.decoded
		d.raw = &raw
	} else {
		cr.epoch.Open(&d.task, d)
		d.raw, cr.tasks = nil, append(cr.tasks, &d.task)
	}
	cr.taken, cr.last = append(cr.taken, d), d.offset
	cr.room.messages, cr.room.bytes = cr.room.messages-1, cr.room.bytes-int(d.size)
	if cr.window.add(int(d.size)); cr.window.resize(false) {
		cr.room = room{}
		cr.p.mu.Lock()
		defer cr.p.mu.Unlock()
		cr.p.window = cr.window.windowSize
	}
}

// push hands what has been taken to the Scheduler.
func (cr *chunkReader) push() {
	if len(cr.taken) == 0 {
		return
	}
	cr.track(cr.taken...)
	for _, d := range cr.taken {
		if d.raw != nil {
			d.settleIfUnreadable()
		}
	}
	cr.epoch.PushOpened(cr.tasks)
	clear(cr.taken)
	clear(cr.tasks)
	cr.taken, cr.tasks = cr.taken[:0], cr.tasks[:0]
}
