// Package proxy is a loopback TCP proxy that cuts, stalls and delays the links
// between a client and a broker. It is for tests and benchmarks.
package proxy

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const dialTimeout = 5 * time.Second

// Direction selects one or both halves of a link.
type Direction uint8

// The directions in which a link can be stalled.
const (
	ToBroker Direction = 1 << iota
	ToClient
	Both = ToBroker | ToClient
)

// Proxy forwards each connection that it accepts to a target. Such a pair of
// connections is a link. All methods are safe from many goroutines.
type Proxy struct {
	listener net.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup
	delay    atomic.Int64
	methods  methods

	mu         sync.Mutex
	target     string
	links      map[*link]struct{}
	stallNew   Direction
	rule       func(Request) *Denial
	closeDelay time.Duration
	refusing   bool
	closed     bool
	accepted   int
	refused    int
}

// New starts a proxy to target, a host:port, on a free loopback port.
func New(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{listener: listener, cancel: cancel, target: target, links: map[*link]struct{}{}}
	p.spawn(func() { p.accept(ctx) })
	return p, nil
}

// Addr returns the host:port that clients dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close stops listening, resets every link and waits for the proxy's
// goroutines. It may be called more than once.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.cancel()
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

// Cut resets both sides of every link. Bytes still inside the proxy are lost.
func (p *Proxy) Cut() { p.eachLink((*link).cut) }

// CutClientSide resets every link so that only the client sees it. The broker's
// side stays open and silent until Cut or Close, or until the broker gives up.
func (p *Proxy) CutClientSide() { p.eachLink((*link).cutClient) }

// Stall holds back whatever travels in direction d on the present links, a close
// or a reset included, until Resume. Senders block once the buffers are full.
// Later links are not affected: see StallNew.
func (p *Proxy) Stall(d Direction) {
	p.eachLink(func(l *link) { l.change(func() { l.stalled |= d }) })
}

// StallNew makes the links accepted from now until Resume start out stalled.
// Call it before Stall to leave no gap between the two.
func (p *Proxy) StallNew(d Direction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stallNew |= d
}

// Resume ends every stall and delivers what was held back.
func (p *Proxy) Resume() {
	p.mu.Lock()
	p.stallNew = 0
	p.mu.Unlock()
	p.eachLink(func(l *link) { l.change(func() { l.stalled = 0 }) })
}

// Refuse sets whether new connections are reset at once. The port stays bound,
// so that nothing else can take it. Present links are not affected.
func (p *Proxy) Refuse(refuse bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = refuse
}

// SetDelay adds a one-way latency to each direction of every link, so a round
// trip grows by twice d. Delayed bytes are pipelined, up to 32 MiB of them in
// each direction.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// SetTarget sends later links to another host:port.
func (p *Proxy) SetTarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Open returns the number of links that still have a side open.
func (p *Proxy) Open() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Accepted returns the number of links made so far.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Refused returns the number of connections refused so far, because of
// Refuse or because the target could not be reached.
func (p *Proxy) Refused() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refused
}

// CutOn resets both sides of the one plain link on which a client next sends
// this AMQP method, which never reaches the broker. It fires once, and then
// closes the channel that it returned.
func (p *Proxy) CutOn(class, method uint16) <-chan struct{} {
	return p.methods.addCut(methodID{class, method})
}

// CutAfter is CutOn for whichever method follows the next n, on any plain link.
// It replaces an earlier call that has not fired.
func (p *Proxy) CutAfter(n int) <-chan struct{} { return p.methods.cutAfter(n) }

// Sent returns how often clients have sent this AMQP method on plain links,
// whether or not it went on to reach the broker.
func (p *Proxy) Sent(class, method uint16) int {
	return p.methods.count(methodID{class, method})
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.spawn(func() { p.serve(ctx, client.(*net.TCPConn)) })
	}
}

func (p *Proxy) serve(ctx context.Context, client *net.TCPConn) {
	l := p.admit(client, p.dial(ctx))
	if l == nil {
		reset(client)
		return
	}
	l.run()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

// dial returns nil when the client is to be refused.
func (p *Proxy) dial(ctx context.Context) *net.TCPConn {
	p.mu.Lock()
	target, refusing := p.target, p.refusing
	p.mu.Unlock()
	if refusing {
		return nil
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	broker, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		return nil
	}
	return broker.(*net.TCPConn)
}

func (p *Proxy) admit(client, broker *net.TCPConn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Checked again because a Refuse and a Cut may both have come during the dial.
	if broker == nil || p.refusing || p.closed {
		if broker != nil {
			reset(broker)
		}
		p.refused++
		return nil
	}
	l := newLink(client, broker, p.stallNew, &p.delay, &p.methods)
	l.denier, l.late = newDenier(p.rule), newLateCloser(l, p.closeDelay)
	p.links[l] = struct{}{}
	p.accepted++
	return l
}

func (p *Proxy) eachLink(f func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		f(l)
	}
}

func (p *Proxy) spawn(f func()) { spawn(&p.running, f) }

func spawn(wg *sync.WaitGroup, f func()) {
	wg.Add(1)
	go func() {
		defer wg.Done()
		f()
	}()
}
