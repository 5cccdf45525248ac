package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/permanent"
	"github.com/ackq/ackq/publisher"
)

// The limits on the wait for a reply's confirm. Between the first two, it ends at the caller's deadline.
const (
	minSendTime = 5 * time.Second
	maxSendTime = time.Minute

	// stopSendTime applies once the consumer has ended the handler's context. It is
	// within the 1 s in which a drain that has run out of time still accepts an ack.
	stopSendTime = 500 * time.Millisecond
)

var (
	errNoVerdict = errors.New("the handler returned nil without a verdict; end it with return rpc.Reply(ctx, e, reply)")
	errGoexit    = errors.New("the handler ended its goroutine")
)

// A request is one run of a wrapped handler.
type request struct {
	server   *Server
	original *envelope.Envelope
	deadline deadline
	auto     bool
	consumer context.Context // the handler's context, without the caller's deadline

	deciding sync.Mutex // held across a verdict, so that the first one wins; it comes before mu

	mu           sync.Mutex
	reply        *envelope.Message
	ackHeld      bool  // the handler has acked, and the reply goes first
	returned     bool  // the handler has returned
	refusedCause error // of a verdict that Auto mode does not allow

	sending sync.Mutex // held across replyAndAck
	sent    bool       // replyAndAck has given the verdict
	sendErr error
}

// run calls h with a copy of the Envelope, and then answers the caller.
func (r *request) run(ctx context.Context, h envelope.Handler) (err error) {
	r.consumer = ctx
	e := *r.original
	hook.Attach[envelope.Verdict](&e, r)
	ctx = context.WithValue(ctx, requestKey{}, r)
	if !r.deadline.at.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, r.deadline.at)
		defer cancel()
		if limiter, ok := hook.Attached[envelope.Verdict](r.original).(hook.RetryLimiter); ok {
			limiter.RetryUntil(r.deadline.at)
		}
	}
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{value}
			r.server.log.Error("a handler panicked", "queue", r.original.Queue, "id", r.original.ID, "error", err, "stack", string(debug.Stack()))
		}
		err = r.finish(err)
	}()
	err = errGoexit // unless h returns
	return h(ctx, &e)
}

// finish follows a handler that returned err. Its result is for the consumer.
func (r *request) finish(err error) error {
	r.deciding.Lock()
	r.mu.Lock()
	r.returned = true
	held, refused, reply := r.ackHeld, r.refusedCause, r.reply
	r.mu.Unlock()
	r.deciding.Unlock()

	switch e := r.original; {
	case held:
		return cmp.Or(r.replyAndAck(context.WithoutCancel(r.consumer)), err)
	case reply != nil && e.Verdict().Outcome == envelope.Acked: // the ack came before Reply
		return cmp.Or(r.send(context.WithoutCancel(r.consumer), *reply, &r.server.replied), err)
	case r.auto && refused == nil && err == nil:
		return nil
	case !r.auto && e.Verdict().Outcome != envelope.Undecided:
	case r.timedOut(err):
		r.server.expired.Add(1)
		r.server.log.Warn("a request expired while it ran", "queue", e.Queue, "id", e.ID, "error", err)
		return e.Ack()
	case r.auto:
		r.fail(cmp.Or(refused, err))
		return err
	default: // the consumer would do this too, but too late to tell the caller
		if err == nil {
			err = errNoVerdict
			r.server.log.Error("a handler gave no verdict, so its message is retried", "queue", e.Queue, "id", e.ID, "error", err)
		}
		if e.Retry(err) == nil {
			err = nil
		}
	}
	r.reportVerdict()
	return err
}

// timedOut reports whether err may come from the caller's deadline alone.
func (r *request) timedOut(err error) bool {
	var panicked *panicError
	return err != nil && r.deadline.passed() && !permanent.Is(err) && !errors.As(err, &panicked)
}

// reportVerdict tells the caller if the verdict means that the request will not run again.
func (r *request) reportVerdict() {
	switch v := r.original.Verdict(); {
	case v.Outcome == envelope.DeadLettered:
		r.fail(v.Cause)
	case v.Outcome == envelope.Retried && r.deadline.estimated:
		r.server.estimates.keep(r.original, r.deadline.at)
	}
}

// replyAndAck sends the reply and then gives the verdict, unless an earlier call has done so.
func (r *request) replyAndAck(ctx context.Context) error {
	r.sending.Lock()
	defer r.sending.Unlock()
	if r.sent {
		return r.sendErr
	}
	e, err := r.original, r.send(ctx, *r.reply, &r.server.replied)
	switch {
	case err != nil && ctx.Err() != nil: // Commit has stopped waiting, so finish sends it again
		return err
	case err == nil, r.deadline.passed(): // after the deadline nobody needs the reply
		err = e.Ack()
	case r.stopped() || r.server.sender.closed():
		_ = e.Requeue() // if the Envelope is stale, it has gone back already
	default:
		_ = e.DeadLetter(err)
		if !errors.Is(err, publisher.ErrUnconfirmed) { // otherwise the failure would not get through either
			r.fail(err)
		}
	}
	r.sent, r.sendErr = true, err
	return err
}

// fail tells the caller that the request has failed. The verdict stands, whether or not that works.
func (r *request) fail(cause error) {
	text := noCause
	if cause != nil {
		text = r.server.cfg.ErrorText(cause)
	}
	_ = r.send(context.WithoutCancel(r.consumer), failureReply(text), &r.server.failed) // send has logged it
}

// send publishes m to the caller, if there is one, and adds to confirmed or to another counter.
func (r *request) send(ctx context.Context, m envelope.Message, confirmed *atomic.Int64) error {
	s, e := r.server, r.original
	if e.ReplyTo == "" {
		return nil
	}
	ctx, cancel := r.sendContext(ctx)
	defer cancel()
	m.CorrelationID = cmp.Or(e.CorrelationID, e.ID)
	switch gone, err := s.sender.send(ctx, e.ReplyTo, m); {
	case err != nil:
		s.unsent.Add(1)
		s.log.Error("a reply could not be sent", "queue", e.Queue, "id", e.ID, "reply_to", e.ReplyTo, "error", err)
		return fmt.Errorf("rpc: the handler has run, but its reply could not be sent: %w", err)
	case gone:
		s.gone.Add(1)
		s.log.Info("a reply was dropped, because its caller has gone", "queue", e.Queue, "id", e.ID, "reply_to", e.ReplyTo)
	default:
		confirmed.Add(1)
	}
	return nil
}

// sendContext limits the wait for a reply's confirm. The handler's timeout does not apply: a
// handler that has used it up must still be able to report that.
func (r *request) sendContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := maxSendTime
	if !r.deadline.at.IsZero() {
		limit = min(max(time.Until(r.deadline.at), minSendTime), maxSendTime)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	unwatch := context.AfterFunc(r.consumer, func() {
		if r.stopped() && link.Sleep(ctx, stopSendTime) {
			cancel()
		}
	})
	return ctx, func() { unwatch(); cancel() }
}

// stopped reports that the consumer has lost its channel, or that its drain has run out of time.
func (r *request) stopped() bool { return errors.Is(r.consumer.Err(), context.Canceled) }
