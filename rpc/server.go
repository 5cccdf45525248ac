package rpc

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/hook"
	"github.com/ackq/ackq/internal/quiet"
)

// ServerConfig holds a Server's options. The zero value is ready to use.
type ServerConfig struct {
	// ClockSkew is how far a caller's clock may be behind this machine's. It is added to
	// each deadline, so a request can run for that long after its caller has gone.
	// Zero trusts the clocks.
	ClockSkew time.Duration

	// ErrorText returns what a caller is told about a final failure. It is cut to 1,024
	// bytes. Nil means the error's own text, without the passwords in URLs and without
	// the value of a panic. The dead letter always has the error's own text.
	ErrorText func(cause error) string
}

// A Server sends the replies of the handlers that it wraps. It consumes nothing itself. It is
// safe for concurrent use, and one serves any number of consumers.
type Server struct {
	cfg       ServerConfig
	log       *quiet.Logger
	sender    *sender
	estimates estimates

	replied, failed, expired, gone, unsent atomic.Int64
}

// ServerStats holds a Server's counters.
type ServerStats struct {
	// Replied counts the replies that the broker has confirmed, and Failed the final
	// failures that were reported in the same way.
	Replied, Failed int64

	// Expired counts the requests that were acked with no reply, because their deadline passed
	// before the handler started or before it failed. Those that the broker expires are not counted.
	Expired int64

	// Gone counts the replies and failures that were dropped because the reply queue no longer
	// exists. The broker does not report that for direct reply-to.
	Gone int64

	// Unsent counts the replies and failures that the broker refused or did not confirm in time.
	Unsent int64
}

// NewServer returns a Server once conn's publishing socket is connected. After it returns, ctx has
// no effect on the Server. It reserves one of that socket's channels until it or conn is closed.
func NewServer(ctx context.Context, conn *broker.Conn, cfg ServerConfig) (*Server, error) {
	if conn == nil {
		return nil, errNilConn
	}
	if cfg.ClockSkew < 0 {
		return nil, fmt.Errorf("rpc: ServerConfig.ClockSkew is %v; use a positive time, or 0 to trust the clocks", cfg.ClockSkew)
	}
	if cfg.ErrorText == nil {
		cfg.ErrorText = defaultErrorText
	}
	c := handle.Link(conn)
	sender, err := newSender(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("rpc: %w", err)
	}
	return &Server{cfg: cfg, log: c.Log, sender: sender}, nil
}

// Wrap returns a handler that runs h for each request whose caller still waits. It is an
// [envelope.Middleware]. Make it the outermost: it cannot see a verdict that is given around
// it, and it gives the verdict for an error itself. A Wrap directly inside another does nothing.
//
//   - A request whose deadline has passed is acked and not run. The context of h ends at the
//     deadline. An error that h returns after it is no failure, unless it is permanent or a panic.
//   - h answers with [Reply]. If the caller has gone, the reply is dropped and the request is acked.
//   - A retry is not reported to the caller. A dead letter is, as a [*RemoteError]. So is an error
//     in Auto mode. A failure whose retry would come after the deadline is dead-lettered at once.
//   - A request whose reply the broker will not take is dead-lettered, so that it does not run again.
//
// Replies go through the default exchange to the queue that the sender names in ReplyTo. So whoever
// can send a request can have its reply put in any queue of the vhost.
func (s *Server) Wrap(h envelope.Handler) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		if _, wrapped := hook.Attached[envelope.Verdict](e).(*request); wrapped {
			return h(ctx, e)
		}
		r := &request{server: s, original: e, deadline: s.deadlineOf(e), auto: hook.OriginOf(e).Auto}
		switch {
		case r.deadline.passed():
			s.expired.Add(1)
			s.log.Warn("a request has expired, so it is not run; if its caller was still waiting, check the clocks or set ServerConfig.ClockSkew",
				"queue", e.Queue, "id", e.ID, "late", time.Since(r.deadline.at).Round(time.Millisecond))
			return e.Ack()
		case s.sender.closed():
			s.log.Error("a request cannot be answered, so it is not run; close consumers before their rpc.Server", "queue", e.Queue, "id", e.ID)
			return e.Requeue()
		}
		return r.run(ctx, h)
	}
}

func (s *Server) deadlineOf(e *envelope.Envelope) deadline {
	d := deadlineOf(&e.Message, hook.OriginOf(e).Age, s.cfg.ClockSkew)
	if !d.at.IsZero() && e.Attempt > 1 {
		if at, ok := s.estimates.take(e); ok && at.Before(d.at) {
			d = deadline{at: at, estimated: true}
		}
	}
	return d
}

// Stats returns the Server's counters.
func (s *Server) Stats() ServerStats {
	return ServerStats{Replied: s.replied.Load(), Failed: s.failed.Load(), Expired: s.expired.Load(), Gone: s.gone.Load(), Unsent: s.unsent.Load()}
}

// Close waits for the replies in flight, until ctx ends, and frees the Server's channel. Close its
// consumers first: from now on their requests are requeued. It leaves the Conn open, and is safe
// to call again. A Server needs no Close if its Conn is closed.
func (s *Server) Close(ctx context.Context) error {
	if err := s.sender.close(ctx); err != nil {
		return fmt.Errorf("rpc: %w", err)
	}
	return nil
}
