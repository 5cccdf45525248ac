package proxy

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	readSize = 64 << 10
	// The most bytes that one direction buffers. Without a delay it is small, so that a sender
	// blocks about as soon as it would with no proxy.
	plainBufferSize   = 2 * readSize
	delayedBufferSize = 32 << 20
)

// A link joins a client's connection to the broker's.
type link struct {
	client, broker *net.TCPConn
	delay          *atomic.Int64
	methods        *methods
	denier         *denier     // nil without Deny
	late           *lateCloser // nil without DelayChannelClose
	done           chan struct{}

	toBroker, toClient *half
	readers            sync.WaitGroup

	mu        sync.Mutex
	changed   sync.Cond
	stalled   Direction
	clientCut bool // the client's side was cut, and the broker must not learn of it
	ended     bool
}

// A half is one direction of a link. Its queue is guarded by the link's mutex.
type half struct {
	dir      Direction
	src, dst *net.TCPConn
	queue    []chunk
	buffered int
}

// A chunk is the result of one read. The end of the stream is queued like data,
// so that it too is delayed and stalled.
type chunk struct {
	data []byte
	end  error
	due  time.Time
}

func newLink(client, broker *net.TCPConn, stalled Direction, delay *atomic.Int64, m *methods) *link {
	l := &link{client: client, broker: broker, stalled: stalled, delay: delay, methods: m, done: make(chan struct{})}
	l.toBroker, l.toClient = &half{dir: ToBroker, src: client, dst: broker}, &half{dir: ToClient, src: broker, dst: client}
	l.changed.L = &l.mu
	return l
}

// run forwards until both directions have ended.
func (l *link) run() {
	var writers sync.WaitGroup
	for _, h := range []*half{l.toBroker, l.toClient} {
		spawn(&l.readers, func() { l.read(h) })
		spawn(&writers, func() { l.write(h) })
	}
	writers.Wait()
	l.end()
	_ = l.client.Close()
	_ = l.broker.Close()
	l.readers.Wait()
}

func (l *link) read(h *half) {
	frames := scanner{started: h.dir == ToClient} // only a client sends the protocol header
	buf := make([]byte, readSize)
	for {
		n, err := h.src.Read(buf)
		if l.methods.traffic.add(h.dir, &frames, buf[:n]); h.dir == ToBroker {
			if fired := l.methods.observe(&frames, buf[:n]); fired != nil {
				l.cut()
				close(fired)
				return
			}
		}
		if !l.push(h, chunk{data: l.late.filter(h.dir, l.denier.filter(h.dir, buf[:n])), end: err}) || err != nil {
			return
		}
	}
}

func (l *link) write(h *half) {
	for {
		c, ok := l.pop(h)
		if !ok {
			return
		}
		if len(c.data) > 0 {
			// After CutClientSide, keep reading from the broker, or it would notice the cut.
			if _, err := h.dst.Write(c.data); err != nil && !l.isClientCut() {
				return
			}
		}
		switch {
		case errors.Is(c.end, io.EOF):
			_ = h.dst.CloseWrite()
			return
		case c.end != nil:
			l.cut()
			return
		}
	}
}

// push queues c once there is room. It reports false if the link ended first.
func (l *link) push(h *half, c chunk) bool {
	limit := plainBufferSize
	if delay := time.Duration(l.delay.Load()); delay > 0 {
		limit, c.due = delayedBufferSize, time.Now().Add(delay)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for h.buffered >= limit && !l.ended {
		l.changed.Wait()
	}
	h.queue = append(h.queue, c)
	h.buffered += len(c.data)
	l.changed.Broadcast()
	return !l.ended
}

// pop waits for a chunk that is due and not stalled. It reports false once this
// direction is to carry nothing more.
func (l *link) pop(h *half) (chunk, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.ended && (!l.clientCut || h.dir == ToClient) {
		if len(h.queue) == 0 || l.stalled&h.dir != 0 {
			l.changed.Wait()
			continue
		}
		c := h.queue[0]
		if wait := time.Until(c.due); wait > 0 {
			l.mu.Unlock()
			l.sleep(wait)
			l.mu.Lock()
			continue
		}
		h.queue[0] = chunk{}
		h.queue = h.queue[1:]
		h.buffered -= len(c.data)
		l.changed.Broadcast()
		return c, true
	}
	return chunk{}, false
}

func (l *link) sleep(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-l.done:
	}
}

func (l *link) cut() {
	// Set before the link ends, or run could close both sides gracefully first.
	_ = l.client.SetLinger(0)
	_ = l.broker.SetLinger(0)
	l.end()
	_ = l.client.Close()
	_ = l.broker.Close()
}

func (l *link) cutClient() {
	l.change(func() { l.clientCut = true })
	reset(l.client)
}

func (l *link) isClientCut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clientCut
}

func (l *link) end() {
	l.change(func() {
		if !l.ended {
			l.ended = true
			close(l.done)
		}
	})
}

// change applies f under the lock and wakes whoever waits on the link's state.
func (l *link) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	l.changed.Broadcast()
}

// reset closes c with an RST instead of a FIN.
func reset(c *net.TCPConn) {
	_ = c.SetLinger(0)
	_ = c.Close()
}
