package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
)

const (
	replyQueuePrefix = "ackq.reply."

	// closeTimeout is how long Close waits for the broker to delete the reply queue.
	closeTimeout = 2 * time.Second
)

// replies keeps a Client subscribed to one reply queue after another, and gives each reply to its call.
//
// It is not a Consumer, which would declare the same name again after a reconnect. The broker can
// keep that name locked until it notices the loss, and calls would not learn that replies were lost.
type replies struct {
	conn *link.Conn
	ctx  context.Context // ends when the Client or its Conn is closed
	stop context.CancelCauseFunc
	done chan struct{} // closed when run has ended
	late atomic.Int64

	mu      sync.Mutex
	queue   *replyQueue   // the latest, or nil
	err     error         // why the latest try to make one failed
	changed chan struct{} // closed and replaced when queue or err is set
	calls   map[string]*pendingCall
}

// A replyQueue lasts as long as its subscription.
type replyQueue struct {
	name string
	ctx  context.Context // its cause is the error for the calls that wait
}

type pendingCall struct {
	reply   *envelope.Message
	arrived func()
}

// startReplies returns once there is a reply queue, or the broker has refused one.
func startReplies(ctx context.Context, conn *link.Conn) (*replies, error) {
	reserved, err := conn.Reserve(ctx, link.Need{Consume: 1})
	if err != nil {
		return nil, err
	}
	r := &replies{conn: conn, done: make(chan struct{}), changed: make(chan struct{}), calls: map[string]*pendingCall{}}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	unwatch := context.AfterFunc(conn.Context(), func() { r.stop(fmt.Errorf("%w: %w", ErrClosed, link.ErrClosed)) })
	go func() {
		defer close(r.done)
		defer reserved.Release()
		defer unwatch()
		r.run()
	}()
	for {
		queue, changed, err := r.state()
		if queue != nil {
			return r, nil
		}
		if err == nil {
			err = r.wait(ctx, changed)
		}
		if err != nil {
			r.close(ctx)
			return nil, fmt.Errorf("make the reply queue: %w", err)
		}
	}
}

func (r *replies) run() {
	for pauses := link.NewBackOff(); ; {
		began := time.Now()
		s, err := r.conn.Consume.Session(r.ctx)
		if err != nil { // the Client or its Conn is closed
			<-r.ctx.Done()
			return
		}
		if err = r.subscribe(s); r.ctx.Err() != nil {
			return
		}
		if time.Since(began) > link.BackOffResetAfter {
			pauses.Reset()
		}
		if s.Lost() { // the link logs that, and has its own backoff
			continue
		}
		r.setState(nil, err)
		r.conn.Log.Warn("there is no reply queue; trying again", "error", err)
		if !link.SleepBackOff(r.ctx, pauses) {
			return
		}
	}
}

// subscribe makes a reply queue, and takes its replies until it is lost or the Client is closed.
func (r *replies) subscribe(s *link.Session) error {
	ch, err := s.ReservedChannel()
	if err != nil {
		return err
	}
	defer func() { _ = ch.Close() }() // the queue is auto-delete, so this deletes it
	name := replyQueuePrefix + uuid.NewString()
	deliveries, err := consumeReplies(ch, name)
	if link.Code(err) == amqp.AccessRefused {
		return fmt.Errorf("%w; give the user configure and read permission on names that start with %q", err, replyQueuePrefix)
	} else if err != nil {
		return err
	}
	ctx, lose := context.WithCancelCause(r.ctx)
	r.setState(&replyQueue{name: name, ctx: ctx}, nil)
	for {
		select {
		case d, ok := <-deliveries:
			if ok {
				r.deliver(&d)
				continue
			}
			if r.conn.Context().Err() != nil {
				<-r.ctx.Done() // so that the cause is ErrClosed
			}
		case <-r.ctx.Done():
		}
		lose(ErrInterrupted)
		return errors.New("the reply queue was deleted, or its channel was closed")
	}
}

func consumeReplies(ch *amqp.Channel, name string) (<-chan amqp.Delivery, error) {
	// The type is given because the vhost's default may be one that cannot be exclusive.
	if _, err := ch.QueueDeclare(name, false, true, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic}); err != nil {
		return nil, err
	}
	return ch.Consume(name, "", true, false, false, false, nil)
}

func (r *replies) state() (_ *replyQueue, changed <-chan struct{}, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.queue, r.changed, r.err
}

func (r *replies) setState(queue *replyQueue, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.queue, r.err, r.changed = queue, err, make(chan struct{})
}

// wait returns nil once changed is closed, or else why it has stopped waiting.
func (r *replies) wait(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	case <-ctx.Done():
		return r.conn.Consume.ContextErr(ctx)
	}
}

// await returns the reply queue, and waits for one if there is none.
func (r *replies) await(ctx context.Context) (*replyQueue, error) {
	for {
		queue, changed, why := r.state()
		if queue != nil && queue.ctx.Err() == nil {
			return queue, nil
		}
		switch err := r.wait(ctx, changed); {
		case errors.Is(err, ErrClosed):
			return nil, err
		case err != nil:
			return nil, fmt.Errorf("rpc: the request was not sent, since there is no reply queue: %w", errors.Join(err, why))
		}
	}
}

// expect keeps the first reply with that correlation ID, until take, and calls arrived when it comes.
func (r *replies) expect(id string, arrived func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[id] = &pendingCall{arrived: arrived}
}

// take ends what expect began, and returns the reply or nil.
func (r *replies) take(id string) *envelope.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.calls, id)
	return r.calls[id].reply
}

func (r *replies) deliver(d *amqp.Delivery) {
	var e envelope.Envelope
	header.FillEnvelope(&e, d, d.RoutingKey)
	r.mu.Lock()
	call := r.calls[d.CorrelationId]
	if call != nil && call.reply == nil {
		call.reply = &e.Message
		call.arrived()
	} else {
		r.late.Add(1)
	}
	r.mu.Unlock()
	if d.CorrelationId == "" {
		r.conn.Log.Warn("a reply has no correlation ID, so it is dropped; have the server copy correlation_id from the request")
	}
}

// close fails the calls that wait, and gives the broker a short time to delete the queue.
func (r *replies) close(ctx context.Context) {
	r.stop(ErrClosed)
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	select {
	case <-r.done:
	case <-ctx.Done():
	}
}
