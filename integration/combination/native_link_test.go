package combination_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"time"

	"github.com/ackq/ackq/integration/internal/streamfront"
	"github.com/ackq/ackq/stream/native"
)

// transport connects to the stream protocol over the link.
func (l *link) transport(ctx context.Context) (*native.Transport, error) {
	return native.Dialer{NetDial: l.dialStream, Timeout: l.world.nativeTimeout}.Dial(ctx, streamfront.URL)
}

func (l *link) dialStream(_ context.Context, _, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down || l.world.outages.on() || l.world.streamOutages.on() {
		return nil, errors.New("connection refused")
	}
	conn, err := l.world.front.Connect(address)
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: conn, stream: conn, latency: l.world.latency}
	if l.sockets = append(l.sockets, s); l.world.streamStalls.on() {
		l.resumes = append(l.resumes, conn.Stall())
	}
	if l.losesConfirms != nil {
		return confirmLoser{s, l}, nil
	}
	return timedReader{s, l.world}, nil
}

// A timedReader adds to rule 3 that a client gives up a silent socket in time, even with no message to miss.
type timedReader struct {
	*socket
	world *world
}

func (r timedReader) Read(p []byte) (int, error) {
	began := time.Now()
	n, err := r.socket.Read(p)
	if took := time.Since(began); took > r.world.longestSilence() {
		r.world.history.failf("rule 3: a client has waited %v on a silent socket", took)
	}
	return n, err
}

// stallStreams sets whether the link's sockets for the stream protocol are stalled.
func (l *link) stallStreams(on bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if on {
		l.resumes = append(l.resumes, l.stallEach()...)
		return
	}
	for _, resume := range l.resumes {
		resume()
	}
	l.resumes = nil
}

// silenceStreams stalls those sockets for good, as a firewall does that has forgotten them. New ones work.
func (l *link) silenceStreams() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stallEach()
}

func (l *link) stallEach() (resumes []func()) {
	for _, s := range l.sockets {
		if s.stream != nil {
			resumes = append(resumes, s.stream.Stall())
		}
	}
	return resumes
}

// A confirmLoser is cut now and then after it has published, before the confirms arrive.
type confirmLoser struct {
	*socket
	link *link
}

func (c confirmLoser) Write(p []byte) (int, error) {
	const keyPublish = 2
	c.link.mu.Lock()
	loses := binary.BigEndian.Uint16(p[4:]) == keyPublish && c.link.losesConfirms.percent(30)
	c.link.mu.Unlock()
	if loses {
		resume := c.stream.Stall()
		defer resume() // once it is closed, so only the broker gets anything
		defer func() { _ = c.Close() }()
	}
	return c.socket.Write(p)
}

// streamLinks returns the links of the present processes, and that of the producer.
func (w *world) streamLinks() []*link {
	links := []*link{w.producerLink}
	for _, m := range w.members {
		links = append(links, m.process().link)
	}
	return links
}

func refuseStreams(w *world, _ *member, lasts time.Duration) {
	w.during(&w.streamOutages, lasts, func(on bool) {
		for _, l := range w.streamLinks() {
			if on {
				l.cut(streamSockets)
			}
		}
	})
}

func stallStreams(w *world, _ *member, lasts time.Duration) {
	w.silencings.Add(1)
	w.during(&w.streamStalls, lasts, func(on bool) {
		for _, l := range w.streamLinks() {
			l.stallStreams(on)
		}
	})
}

func silenceStreams(w *world, m *member, _ time.Duration) {
	w.silencings.Add(1)
	m.process().link.silenceStreams()
	w.producerLink.silenceStreams()
	_ = sleep(w.ctx, w.longestSilence()+time.Second)
}
