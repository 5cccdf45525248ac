package sendnow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// window is the largest prefetch count of AMQP.
	window = math.MaxUint16

	// maxBytes bounds the retries in memory. One that is larger is held alone.
	maxBytes = 16 << 20

	// nearlyFull is a number of messages from which a subscription may fill its window at any moment.
	nearlyFull = window - 5000

	// acksAtOnce is few, since for each ack the broker steps over all the messages that stay ahead of it.
	acksAtOnce = 128

	// ackPause is the time that the queue gets for the last acks, if it cannot be asked whether it has them.
	ackPause = time.Second

	// idleInterval is how long a subscription waits for a message before it counts the queue.
	idleInterval = 250 * time.Millisecond
)

var errWindowFull = errors.New("the subscription holds as many messages as it can")

// A retry is a message to send.
type retry struct {
	delay.SentRetry
	tag     uint64
	message amqp.Publishing
}

func (r *retry) size() int64 {
	const overhead = 1024 // the structs and the map
	return int64(overhead + len(r.message.Body) + field.Size(r.message.Headers))
}

// A subscription holds the messages of one delay queue.
//
// The broker gives it all of them in one step, and takes back those that are not acked in one
// step, in order, however the channel ends. A nack, a cancel or a second subscription
// would return some apart from the rest, so there is none of those.
type subscription struct {
	queue   string
	session *link.Session
	ch      *amqp.Channel
	closes  chan *amqp.Error
	limit   int64 // it ignores the messages after this many
	acked   bool

	// receive writes these.
	retries    chan *retry
	arrived    atomic.Int64  // all messages
	seen, kept atomic.Int64  // those up to limit, and those of them that stay
	bytes      atomic.Int64  // of the retries that are not acked yet
	skipped    atomic.Bool   // a retry stays because of maxBytes
	complete   chan struct{} // closed when it has seen limit messages, or can take no more
	ended      chan struct{}
}

// subscribe starts to read the first n messages of queue. It calls pick and alive for each, on another goroutine.
func subscribe(s *link.Session, queue string, n int, pick func(*amqp.Delivery) *retry, alive func()) (*subscription, error) {
	ch, err := s.Channel()
	if err != nil {
		return nil, err
	}
	sub := &subscription{
		queue: queue, session: s, ch: ch, closes: ch.NotifyClose(make(chan *amqp.Error, 1)), limit: int64(n),
		retries: make(chan *retry, min(n, window)), complete: make(chan struct{}), ended: make(chan struct{}),
	}
	var deliveries <-chan amqp.Delivery
	if err = ch.Qos(window, 0, false); err == nil {
		deliveries, err = ch.Consume(queue, "ackq-send-now", false, false, false, false, nil)
	}
	if err != nil {
		close(sub.ended)
		return nil, sub.close(err)
	}
	go sub.receive(deliveries, pick, alive)
	return sub, nil
}

// receive never waits, since amqp091-go would keep every body that arrives meanwhile.
func (s *subscription) receive(deliveries <-chan amqp.Delivery, pick func(*amqp.Delivery) *retry, alive func()) {
	defer close(s.ended)
	for d := range deliveries {
		if s.arrived.Add(1); s.isComplete() {
			continue
		}
		alive()
		if r := pick(&d); r == nil {
			s.kept.Add(1)
		} else if held := s.bytes.Load(); held > 0 && held+r.size() > maxBytes {
			s.skipped.Store(true)
			s.kept.Add(1)
		} else {
			s.bytes.Add(r.size())
			s.retries <- r
		}
		if s.seen.Add(1) == s.limit || s.kept.Load() == window {
			close(s.complete)
		}
	}
}

func (s *subscription) isComplete() bool {
	return chans.IsClosed(s.complete)
}

// next returns up to n retries, or none when there are no more.
func (s *subscription) next(ctx context.Context, n int) ([]*retry, error) {
	idle := time.NewTicker(idleInterval)
	defer idle.Stop()
	for seen, empty := s.seen.Load(), 0; ctx.Err() == nil; {
		select {
		case r := <-s.retries:
			return s.batch(r, n)
		case <-s.complete:
			if len(s.retries) > 0 {
				continue
			} else if s.seen.Load() < s.limit {
				return nil, errWindowFull
			}
			return nil, nil
		case <-idle.C:
			// Fewer than limit arrive if some have expired since they were counted. The count is on this
			// channel, so that the reply to the second one comes after what the queue had sent by the first.
			if now := s.seen.Load(); now != seen {
				seen, empty = now, 0
			} else if empty == 2 && len(s.retries) == 0 {
				return nil, nil
			} else if q, err := topology.Count(s.ch, s.queue); err != nil {
				return nil, err
			} else if q.Messages == 0 {
				empty++
			}
			idle.Reset(idleInterval / 2)
		case <-s.ended:
			return nil, amqp.ErrClosed
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// batch returns first and the retries that wait behind it.
func (s *subscription) batch(first *retry, n int) ([]*retry, error) {
	if s.ch.IsClosed() { // the queue has them back, so a copy would be a duplicate
		return nil, amqp.ErrClosed
	}
	batch := []*retry{first}
	for len(batch) < n && len(s.retries) > 0 {
		batch = append(batch, <-s.retries)
	}
	return batch, nil
}

// ack removes retries from the delay queue. It calls alive each time that the broker has taken some.
func (s *subscription) ack(retries []*retry, alive func()) (err error) {
	s.acked = true
	for some := range slices.Chunk(retries, acksAtOnce) {
		s.session.Batch(func() {
			for _, r := range some {
				err = cmp.Or(err, s.ch.Ack(r.tag, false))
				s.bytes.Add(-r.size())
			}
		})
		if err = cmp.Or(err, s.ch.Qos(window, 0, false)); err != nil { // an ack has no reply of its own
			return err
		}
		alive()
	}
	return nil
}

// flushAcks keeps the close from losing acks, which a channel holds back while a quorum queue is over
// 32 behind. The reply to a basic.get shows that the queue has caught up. That takes no message
// while the window has room, since the subscription has them all.
func (s *subscription) flushAcks() error {
	q, err := topology.Count(s.ch, s.queue)
	if err != nil {
		return err
	}
	if q.Messages > 0 || max(s.limit, s.arrived.Load()) >= nearlyFull {
		time.Sleep(ackPause)
		return nil
	}
	_, _, err = s.ch.Get(s.queue, false)
	return err
}

// close puts back what is not acked. It returns err, or the cause if err only says that the channel is closed.
func (s *subscription) close(err error) error {
	if s.acked {
		err = cmp.Or(err, s.flushAcks())
	}
	lost := s.session.Lost()
	_ = s.ch.Close() // if this fails, the channel has ended in another way
	<-s.ended
	if !errors.Is(err, amqp.ErrClosed) && (err == nil || !lost) {
		return err
	}
	if reason := <-s.closes; reason != nil {
		err = reason
	}
	return fmt.Errorf("reading %q was interrupted; run this again: %w", s.queue, err)
}
