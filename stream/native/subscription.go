package native

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
	"github.com/ackq/ackq/internal/transport"
)

// The subscriptions on a reader's connection.
const (
	readingID = 0
	lastID    = 1 // asks for the last chunk, to learn where the stream ends
)

// maxChunk is the largest chunk that is read. It is twice the largest message that RabbitMQ can be set to take.
const maxChunk = 1 << 30

// A subscription reads one stream, on a connection of its own.
type subscription struct {
	transport.Request
	conn    *streamproto.Conn
	timeout time.Duration

	ctx      context.Context // ends when it fails or is closed
	cancel   context.CancelFunc
	running  sync.WaitGroup
	chunks   chan transport.Chunk
	failed   chan error
	failOnce sync.Once

	wasCaughtUp atomic.Bool // at the latest look

	calling chan struct{} // held during a request
	answers chan answer

	mu      sync.Mutex
	credit  creditWindow
	buffers bufferPool
	next    int64 // the offset after the latest chunk that was passed on
	dropped bool  // a chunk had no room, so no later one is passed on
	oldest  oldestOffset
}

func (c *client) Subscribe(ctx context.Context, r transport.Request) (transport.Subscription, error) {
	s := &subscription{
		Request: r, timeout: c.timeout, credit: creditWindow{budget: r.Bytes},
		chunks: make(chan transport.Chunk, maxChunks+1), failed: make(chan error, 1), calling: make(chan struct{}, 1), answers: make(chan answer, 1),
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	stop := context.AfterFunc(c.ctx, s.cancel)
	context.AfterFunc(s.ctx, func() { stop() })
	opts := c.options(s.ctx, "ackq (reading "+r.Stream+")")
	opts.Heartbeat = 0 // the broker hears none while it sends a large chunk or passes over many, and would close the connection
	var err error
	s.conn, err = c.findReplica(s.ctx, opts, r.Stream, func(conn *streamproto.Conn) error {
		return conn.Call(streamproto.Subscribe(readingID, r.Stream, streamproto.AtOffset(r.From), 0, r.Filter), nil)
	})
	if err != nil {
		s.cancel()
		return nil, err
	}
	s.conn.SetTimeout(s.patience())
	s.withCredit(func() {})
	s.running.Go(func() { s.fail(s.receive()) })
	s.running.Go(func() { s.fail(s.watchEnd()) })
	return s, nil
}

func (s *subscription) Chunks() <-chan transport.Chunk { return s.chunks }
func (s *subscription) Failed() <-chan error           { return s.failed }
func (s *subscription) filtered() bool                 { return len(s.Filter.Values) > 0 }

func (s *subscription) Close() {
	s.cancel()
	s.running.Wait()
}

// fail reports the first error. The others follow from it.
func (s *subscription) fail(err error) {
	s.failOnce.Do(func() {
		s.countTimeout(err)
		s.failed <- err
		s.cancel()
	})
}

// withCredit runs f with mu held, and then sends any credit that is due.
func (s *subscription) withCredit(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f(); s.dropped {
		return
	}
	if n := s.credit.grant(); n > 0 {
		if err := s.conn.Send(streamproto.Credit(readingID, uint16(n))); err != nil {
			s.fail(err)
		}
	}
}

// receive reads frames until the connection fails. It never waits for the reader, so that the broker does not wait for it.
func (s *subscription) receive() error {
	for last := (streamproto.ChunkHeader{}); ; {
		f, err := s.conn.Next()
		if err != nil {
			return err
		}
		switch f.Key {
		case streamproto.KeyDeliver:
			if h := f.ChunkHeader(); h.Subscription == lastID {
				last = h
			} else if f.Err() == nil {
				err = s.receiveChunk(f, h)
			}
		case streamproto.KeyStats + streamproto.Response:
			if err = f.Refusal(); err == nil {
				err = s.deliver(answer{stats: f.Stats()}, f)
			}
		case streamproto.KeyUnsubscribe + streamproto.Response:
			if err = f.Refusal(); err == nil {
				err, last = s.deliver(answer{last: last}, f), streamproto.ChunkHeader{}
			}
		case streamproto.KeySubscribe + streamproto.Response:
			err = f.Refusal()
		case streamproto.KeyCredit + streamproto.Response: // only a refusal is answered
			err = streamproto.ErrMoved
		}
		if err = errors.Join(err, f.Err()); err != nil {
			return err
		}
	}
}

func (s *subscription) receiveChunk(f *streamproto.Frame, h streamproto.ChunkHeader) error {
	if h.Size > maxChunk {
		return fmt.Errorf("the chunk at offset %d has %d MiB, over the limit of %d MiB; read this stream without a Transport, or publish smaller messages",
			h.First, h.Size>>20, maxChunk>>20)
	}
	c := &chunk{sub: s, span: chunks.Span{First: h.First, Next: h.Next}}
	s.withCredit(func() {
		switch admitted := s.credit.admit(bufferSize(h.Size)); {
		case s.dropped:
		case admitted:
			c.buffer = s.buffers.get(h.Size)
		default:
			s.dropped = true
			close(s.chunks)
		}
	})
	if c.buffer == nil {
		return nil
	}
	if f.Fill(c.buffer); f.Err() != nil {
		return nil
	}
	if crc32.ChecksumIEEE(c.buffer) != h.Checksum || countMessages(c.buffer) != h.Next-h.First {
		return fmt.Errorf("the chunk at offset %d is damaged; if that repeats, check the disk of %s", h.First, s.conn.Advertised)
	}
	if h.Next > s.From+1 {
		s.Timeouts.Store(0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.passOn(c)
	return nil
}

// passOn never blocks, since the credit leaves room. Call it with mu held.
func (s *subscription) passOn(c *chunk) {
	c.arrivedAt, s.next = time.Now(), c.span.Next
	s.chunks <- c
}
