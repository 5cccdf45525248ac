package native

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/internal/amqp10"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/streamproto"
)

const (
	// batchBytes is how much a writer puts into one write, unless one message is larger.
	batchBytes = 128 << 10

	// maxUnconfirmed bounds the chunks that the broker makes of a writer's messages. Readers must hold those whole.
	// Only what a message has beyond smallMessage counts, since a chunk has some thousands of messages at most.
	maxUnconfirmed = 4 << 20
	smallMessage   = 512

	// While the broker has busyInFlight messages to confirm, a writer waits for fullWrite more or for
	// a confirm. They would wait in the broker anyway, and fewer writes cost both sides less.
	busyInFlight = 1024
	fullWrite    = 256
)

// A publishing is one connection of a writer. The writer's goroutine writes, and another reads the confirms.
type publishing struct {
	*writer
	conn  *streamproto.Conn
	batch streamproto.Batch

	confirming   sync.Mutex
	inFlight     []outgoing // written, oldest first
	unconfirmed  int        // the sum of their excess
	waitingSince time.Time  // the latest confirm, or the write that ended a time with nothing in flight
}

// publishOn publishes until conn fails or the Pipe stops. What has no confirm then goes back to the queue.
func (w *writer) publishOn(conn *streamproto.Conn) error {
	p := &publishing{writer: w, conn: conn}
	w.hadConfirm = false
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var reading sync.WaitGroup
	reading.Go(func() { fail(p.readConfirms()); conn.Close() })
	fail(p.write(ctx))
	conn.Close()
	reading.Wait()
	w.queue = slices.Concat(p.inFlight, w.queue)
	return context.Cause(ctx)
}

// write writes messages as they come, until that fails or ctx ends.
func (p *publishing) write(ctx context.Context) error {
	ticks := time.NewTicker(p.client.heartbeat() / 2)
	defer ticks.Stop()
	for {
		if err := p.writeQueue(); err != nil {
			return err
		}
		select {
		case <-p.wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks.C:
			if err := cmp.Or(p.checkConfirms(), p.conn.Send(streamproto.Heartbeat())); err != nil {
				return err
			}
		}
	}
}

// writeQueue writes the messages that wait, as far as there is room. A confirm that makes room wakes the writer.
func (p *publishing) writeQueue() (err error) {
	if len(p.queue)+p.incomingCount() < fullWrite && p.brokerIsBusy() {
		return nil
	}
	p.takeIncoming()
	done := 0
	for n := 0; err == nil && done < len(p.queue) && p.hasRoom(); done += n {
		n, err = p.writeBatch(p.queue[done:])
	}
	clear(p.queue[:done])
	if done == len(p.queue) {
		p.queue = p.queue[:0]
	} else {
		p.queue = p.queue[done:]
	}
	return err
}

func (o outgoing) excess() int { return max(len(o.item.Message.Body)-smallMessage, 0) }

func (p *publishing) brokerIsBusy() bool {
	p.confirming.Lock()
	defer p.confirming.Unlock()
	return len(p.inFlight) >= busyInFlight
}

func (p *publishing) hasRoom() bool {
	p.confirming.Lock()
	defer p.confirming.Unlock()
	return p.unconfirmed < maxUnconfirmed
}

// writeBatch writes the first of these messages together, and returns how many it has taken.
func (p *publishing) writeBatch(next []outgoing) (n int, err error) {
	frameMax := cmp.Or(p.conn.FrameMax, math.MaxInt32)
	p.batch.Reset()
	excess := 0
	for ; n < len(next); n++ {
		o := next[n]
		filterValue, _ := o.item.Message.Headers[amqp10.FilterHeader].(string)
		size := streamproto.PublishSize(filterValue, o.item.Message.Body)
		refusal := refusalOf(o.item, size, frameMax)
		if n > 0 && (refusal != nil || p.batch.Len()+size > min(batchBytes, frameMax)) {
			break
		} else if refusal != nil {
			p.Pipe.Resolve(refusal, o.item)
			return 1, nil
		}
		p.batch.Add(o.publisher, o.sequence, filterValue, o.item.Message.Body)
		excess += o.excess()
	}

	p.confirming.Lock()
	wasIdle := len(p.inFlight) == 0
	p.inFlight, p.unconfirmed = append(p.inFlight, next[:n]...), p.unconfirmed+excess
	p.confirming.Unlock()
	err = p.conn.Publish(&p.batch)
	if wasIdle {
		p.confirming.Lock()
		defer p.confirming.Unlock()
		p.waitingSince = time.Now()
	}
	return n, err
}

// refusalOf returns the result of a message that must not be written, or nil.
func refusalOf(it *pipe.Item, size, frameMax int) error {
	switch {
	case it.Abandoned():
		return pipe.ErrUnconfirmed
	case size > frameMax:
		return fmt.Errorf("%w: it takes %d bytes, and the stream protocol allows %d; raise stream.frame_max on the broker, or publish with no Transport",
			pipe.ErrRefused, size, frameMax)
	}
	return nil
}

// checkConfirms fails if confirms have stopped, as they do on a leader that has lost its replicas.
func (p *publishing) checkConfirms() error {
	p.confirming.Lock()
	defer p.confirming.Unlock()
	if len(p.inFlight) > 0 && time.Since(p.waitingSince) > p.client.timeout {
		return fmt.Errorf("nothing was confirmed for %v; check that most replicas of the stream are up, and the broker for a disk alarm", p.client.timeout)
	}
	return nil
}

// readConfirms resolves messages until the connection fails.
func (p *publishing) readConfirms() error {
	var sequences []uint64
	var confirmed []*pipe.Item
	for {
		f, err := p.conn.Next()
		if err != nil {
			return err
		}
		switch f.Key {
		case streamproto.KeyPublishError: // the broker has dropped the publisher
			return fmt.Errorf("the broker did not take a message: %w", f.PublishError())
		case streamproto.KeyConfirm:
			var publisher uint8
			if publisher, sequences = f.Confirms(sequences[:0]); f.Err() != nil {
				return f.Err()
			}
			confirmed = p.takeConfirmed(confirmed[:0], publisher, sequences)
			p.Pipe.Resolve(nil, confirmed...)
			clear(confirmed)
			if !p.hadConfirm {
				p.hadConfirm = true
				p.err.Store(new(error))
			}
		}
	}
}

// takeConfirmed removes messages from those in flight. Confirms come in order, except that
// those for repeats can come early or late. So each search begins where the last has ended.
func (p *publishing) takeConfirmed(items []*pipe.Item, publisher uint8, sequences []uint64) []*pipe.Item {
	p.confirming.Lock()
	defer p.confirming.Unlock()
	if p.unconfirmed >= maxUnconfirmed || len(p.inFlight) >= busyInFlight {
		chans.Signal(p.wake)
	}
	all, at := p.inFlight, 0
	for _, sequence := range sequences {
		for range all {
			o := &all[at]
			if at++; at == len(all) {
				at = 0
			}
			if o.item != nil && o.publisher == publisher && o.sequence == sequence {
				p.unconfirmed -= o.excess()
				items, o.item = append(items, o.item), nil
				break
			}
		}
	}
	taken := func(o outgoing) bool { return o.item == nil }
	if n := len(items); !slices.ContainsFunc(all[:n], func(o outgoing) bool { return !taken(o) }) {
		p.inFlight = all[n:]
	} else {
		p.inFlight = slices.DeleteFunc(all, taken)
	}
	p.waitingSince = time.Now()
	return items
}
