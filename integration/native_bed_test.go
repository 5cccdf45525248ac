package integration_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

// pickTransport gives c a Transport if its test has "Native" in its name.
func (c *creek) pickTransport() {
	if top, _, _ := strings.Cut(c.t.Name(), "/"); strings.Contains(top, "Native") {
		var through string
		c.streamProxy, through = c.proxyToPlugin()
		c.cfg.Transport = c.dialNative(native.Dialer{Timeout: rig.Timeout}, through)
	}
}

// proxyToPlugin returns a proxy to the stream plugin, and the URL through it.
func (b *bed) proxyToPlugin() (*proxy.Proxy, string) {
	b.t.Helper()
	u, err := url.Parse(mq.StreamURL(b.t))
	b.must(err)
	p, err := proxy.New(u.Host)
	b.must(err)
	b.t.Cleanup(p.Close)
	u.Host = p.Addr()
	return p, u.String()
}

func (b *bed) dialNative(d native.Dialer, urls ...string) *native.Transport {
	b.t.Helper()
	fast, err := d.Dial(b.ctx, urls...)
	b.must(err)
	b.t.Cleanup(func() { _ = fast.Close() })
	return fast
}

// publisher makes a Publisher with the stream, options and Transport of c.cfg, and that producer name.
func (c *creek) publisher(producer string) *stream.Publisher {
	c.t.Helper()
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Stream: c.queue, Options: c.cfg.Options, Transport: c.cfg.Transport, Producer: producer})
	c.must(err)
	return pub
}

// newNativeCreek skips before it waits for its turn, on a broker with no stream plugin.
func newNativeCreek(t *testing.T, opts stream.Options) *creek {
	t.Helper()
	mq.StreamURL(t)
	return newCreek(t, opts)
}
