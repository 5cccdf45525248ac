package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/publisher"
)

var (
	// ErrInterrupted means that the reply queue was lost, as with its connection, while a
	// call waited. The request may have run, or may still run. Later calls use a new queue.
	ErrInterrupted = errors.New("rpc: the reply queue was lost while the call waited")

	// ErrClosed means that the Client or Server, or its Conn, has been closed.
	ErrClosed = errors.New("rpc: closed")

	errNilConn = errors.New("rpc: conn is nil; get one from broker.Dial")
)

const defaultTimeout = 30 * time.Second

// ClientConfig holds a Client's options. The zero value sends requests straight to queues.
type ClientConfig struct {
	// Exchange is where requests go. Empty is the default exchange, where the
	// key is a queue's name.
	Exchange string

	// Timeout limits a call whose context has no deadline. Zero means 30 s.
	Timeout time.Duration
}

// A Client makes calls. It is safe for concurrent use, and all its calls share one reply queue.
type Client struct {
	timeout   time.Duration
	publisher *publisher.Publisher
	replies   *replies

	mu      sync.Mutex
	calls   int // in progress
	closing bool
	idle    chan struct{} // closed once Close has begun and no call is in progress
}

// ClientStats is a snapshot of a Client.
type ClientStats struct {
	// Waiting is the number of calls in progress.
	Waiting int

	// Late counts the replies that were dropped because no call waited for them: the
	// call had ended, had a reply already, or had another correlation ID.
	Late int64
}

// NewClient returns a Client once its reply queue exists. That is an exclusive queue named
// "ackq.reply.<uuid>". After NewClient returns, ctx has no effect on the Client. It reserves
// a channel on each of conn's sockets until Close.
func NewClient(ctx context.Context, conn *broker.Conn, cfg ClientConfig) (*Client, error) {
	if conn == nil {
		return nil, errNilConn
	}
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("rpc: ClientConfig.Timeout is %v; use a positive time, or 0 for the default", cfg.Timeout)
	}
	pub, err := publisher.New(ctx, conn, publisher.Config{Exchange: cfg.Exchange})
	if err != nil {
		return nil, fmt.Errorf("rpc: %w", err)
	}
	replies, err := startReplies(ctx, handle.Link(conn))
	if err != nil {
		_ = pub.Close(ctx) // it has sent nothing
		return nil, fmt.Errorf("rpc: %w", err)
	}
	return &Client{timeout: cmp.Or(cfg.Timeout, defaultTimeout), publisher: pub, replies: replies, idle: make(chan struct{})}, nil
}

// Call sends a request with a routing key, and returns the reply. It sets the request's
// ReplyTo, CorrelationID and TTL, so leave those empty.
//
// The deadline of ctx travels with the request, which is not run after it. A cancellation
// does not travel: it only ends the wait.
//
// The error is one of these:
//
//   - a [*RemoteError], if the handler has failed for the last time
//   - the error of ctx, wrapped
//   - [publisher.ErrUnroutable], [publisher.ErrRefused] or [publisher.ErrInvalid], at once
//   - [publisher.ErrUnconfirmed], if the broker closes the connection each time it gets the request
//   - [ErrInterrupted] or [ErrClosed]
func (c *Client) Call(ctx context.Context, key string, request envelope.Message) (envelope.Message, error) {
	if request.ReplyTo != "" || request.CorrelationID != "" || request.TTL != 0 {
		return envelope.Message{}, fmt.Errorf("rpc: %w: Call sets ReplyTo, CorrelationID and TTL; leave them empty, "+
			"and use ID to identify the request and the context to limit its time", publisher.ErrInvalid)
	}
	if !c.begin() {
		return envelope.Message{}, ErrClosed
	}
	defer c.end()
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	reply, err := c.call(ctx, key, request)
	if err == nil {
		err = remoteError(&reply)
	}
	if err != nil {
		return envelope.Message{}, err
	}
	return reply, nil
}

// call sends a request and waits for any reply. ctx has a deadline.
func (c *Client) call(ctx context.Context, key string, request envelope.Message) (envelope.Message, error) {
	queue, err := c.replies.await(ctx)
	if err != nil {
		return envelope.Message{}, err
	}
	request.ReplyTo, request.CorrelationID = queue.name, uuid.NewString()
	deadline, _ := ctx.Deadline()
	setDeadline(&request, deadline)

	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	defer context.AfterFunc(queue.ctx, stopWaiting)()
	c.replies.expect(request.CorrelationID, stopWaiting) // first, since the reply can overtake the confirm
	if err = c.publisher.Publish(waiting, key, request); err == nil {
		<-waiting.Done()
	}
	switch reply := c.replies.take(request.CorrelationID); {
	case reply != nil:
		return *reply, nil
	case err == nil && ctx.Err() != nil:
		return envelope.Message{}, fmt.Errorf("rpc: no reply to the request for %q: %w", key, ctx.Err())
	case ctx.Err() == nil && queue.ctx.Err() != nil:
		return envelope.Message{}, context.Cause(queue.ctx)
	case errors.Is(err, broker.ErrClosed): // the Publisher has noticed before the reply queue
		return envelope.Message{}, fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return envelope.Message{}, fmt.Errorf("rpc: send the request: %w", err)
}

// begin counts a call, unless Close has begun.
func (c *Client) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		c.calls++
	}
	return !c.closing
}

func (c *Client) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls--; c.closing && c.calls == 0 {
		close(c.idle)
	}
}

// Stats returns the Client's counters.
func (c *Client) Stats() ClientStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return ClientStats{Waiting: c.calls, Late: c.replies.late.Load()}
}

// Close refuses new calls, waits for those in progress, and deletes the reply queue. If ctx
// ends first, those calls fail with [ErrClosed], and Close says how many there were. It
// leaves the Conn open, and is safe to call again.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	if !c.closing && c.calls == 0 {
		close(c.idle)
	}
	c.closing = true
	c.mu.Unlock()

	select {
	case <-c.idle:
	case <-ctx.Done():
	}
	waiting := c.Stats().Waiting
	c.replies.close(ctx)
	_ = c.publisher.Close(ctx) // each call reports what became of its own request
	if waiting > 0 {
		return fmt.Errorf("rpc: calls with no reply at Close: %d: %w", waiting, ctx.Err())
	}
	return nil
}
