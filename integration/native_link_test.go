package integration_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

func (c *creek) says(err error, text string) {
	c.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "s3cret") {
		c.t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestNativeLinkThatIsLostRepeatsNothing(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.fill(3)
	r := c.reader()
	held := c.take(r, 3)
	c.streamProxy.Refuse(true)
	c.streamProxy.Cut()
	c.waitsFor(r, health.Subscribing, "broker", "broker")
	c.logged("rabbitmq-plugins enable rabbitmq_stream")
	c.fill(2)
	c.must(held[0].Commit(c.ctx))
	c.storedIs(0)
	c.streamProxy.Refuse(false)
	c.expect(r, 3, 4)
	c.ack(held[1:]...)
	c.storedBecomes(4)
}

func TestNativeLinkThatIsSilentIsReplaced(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	var through string
	c.streamProxy, through = c.proxyToPlugin()
	c.cfg.Transport = c.dialUntilInTime(native.Dialer{Timeout: 4 * time.Second}, through)
	pub, r := c.publisher(""), c.reader()
	c.send(pub, 1)
	c.expect(r, 0)
	c.must(pub.Flush(c.ctx))
	c.streamProxy.Stall(proxy.Both)
	c.send(pub, 2)
	c.must(pub.Flush(c.ctx))
	c.expect(r, 1, 2)
	c.logged("does not answer")
	c.streamProxy.Resume() // what was held back arrives after all
	c.contains(3)
}

func TestNativeReadsAChunkThatTakesLongerThanTheTimeout(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.fill(1)
	var slow atomic.Bool
	dialer := native.Dialer{Timeout: 2 * time.Second, NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return slowConn{conn, &slow}, conn.(*net.TCPConn).SetReadBuffer(256 << 10)
	}}
	c.cfg.Transport = c.dialUntilInTime(dialer, mq.StreamURL(t))
	r := c.reader()
	c.expect(r, 0)
	slow.Store(true)
	c.append(c.queue, 1, 15<<20)
	c.expect(r, 1)
	c.fill(1) // a new subscription would begin with the large chunk again
	c.expect(r, 2)
}

// A slowConn reads 2 MiB a second while slow is set.
type slowConn struct {
	net.Conn
	slow *atomic.Bool
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.slow.Load() {
		time.Sleep(time.Duration(n) * time.Second / (2 << 20))
	}
	return n, err
}

// dialUntilInTime is for a Dialer whose timeout or token is too short for a busy broker.
func (b *bed) dialUntilInTime(d native.Dialer, url string) (fast *native.Transport) {
	b.t.Helper()
	rig.Eventually(b.t, "the broker has answered in time", func() bool {
		fast, _ = d.Dial(b.ctx, url)
		return fast != nil
	})
	b.t.Cleanup(func() { _ = fast.Close() })
	return fast
}

func TestNativeOverTLS(t *testing.T) {
	listener := mq.TLS(t)
	c := newNativeCreek(t, stream.Options{})
	c.cfg.Transport = c.dialNative(native.Dialer{TLS: listener.Config, Timeout: rig.Timeout}, listener.StreamURL)
	pub, r := c.publisher(""), c.reader()
	for id := range 20 {
		c.must(pub.Publish(c.ctx, "", envelope.Message{ID: strconv.Itoa(id), Body: make([]byte, id*10_000)}))
		c.expect(r, id)
	}
	_, err := native.Dialer{TLS: &tls.Config{Certificates: listener.Config.Certificates}}.Dial(c.ctx, listener.StreamURL)
	c.says(err, "certificate")
	_, err = native.Dial(c.ctx, strings.Replace(listener.StreamURL, "+tls", "", 1))
	c.says(err, "TLS")
}

func TestNativeDialSaysWhatIsWrong(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	amqpURL, err := url.Parse(mq.URL(t))
	c.must(err)
	var dials sync.WaitGroup // the broker takes some seconds to refuse
	defer dials.Wait()
	for want, edit := range map[string]func(*url.URL){
		"check the port": func(u *url.URL) { u.Host = amqpURL.Host },
		"the password":   func(u *url.URL) { u.User = url.UserPassword("nobody", "s3cret") },
		"vhost":          func(u *url.URL) { u.Path = "/missing" },
		"5551 for TLS":   func(u *url.URL) { u.Scheme += "+tls" },
	} {
		u, err := url.Parse(mq.StreamURL(t))
		c.must(err)
		edit(u)
		dials.Go(func() {
			_, err := native.Dialer{Timeout: rig.Timeout}.Dial(c.ctx, u.String())
			c.says(err, want)
		})
	}
}

func TestNativeTransportInAnotherVhostIsRefused(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	_, elsewhere := mq.OwnVhost(t)
	conn := c.dial(elsewhere)
	_, err := stream.New(c.ctx, conn, c.cfg)
	c.says(err, "give both URLs the same")
	_, err = stream.NewPublisher(c.ctx, conn, stream.PublisherConfig{Stream: c.queue, Transport: c.cfg.Transport})
	c.says(err, "give both URLs the same")
}

func TestNativeOutlastsItsTokens(t *testing.T) {
	issuer := mq.Issuer(t)
	c := newNativeCreek(t, stream.Options{})
	var logins atomic.Int32
	dialer := native.Dialer{Timeout: rig.Timeout, Credentials: func(context.Context) (string, string, error) {
		logins.Add(1)
		return "", issuer.Token(time.Now().Add(5 * time.Second)), nil
	}}
	c.cfg.Transport = c.dialUntilInTime(dialer, mq.StreamURL(t))
	pub, r := c.publisher(""), c.reader()
	flow := func() {
		c.send(pub, 1)
		c.expect(r, c.sent-1)
	}
	flow()
	before := logins.Load()
	rig.Eventually(t, "the reader has logged in again", func() bool { return logins.Load() > before })
	flow()
	c.must(pub.Close(c.ctx))
}

// A service waits at its start for that error.
func TestNativeNewSaysThatThePluginIsUnavailable(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.must(stream.Declare(c.ctx, c.conn, c.queue, stream.Options{}))
	c.cfg.Transport = c.dialNative(native.Dialer{NetDial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, c.streamProxy.Addr()) // also for the address that the node advertises
	}}, mq.StreamURL(t))
	c.streamProxy.Refuse(true)
	c.streamProxy.Cut()
	if _, err := stream.New(c.ctx, c.conn, c.cfg); !errors.Is(err, broker.ErrUnavailable) {
		t.Errorf("New returned %v", err)
	}
}
