package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"
	streamclient "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/offset/offsettest"
)

func trackedStream(t *testing.T) string {
	t.Helper()
	mq.StreamURL(t)
	name := mq.Queue(t)
	mq.Declare(t, name, "stream", nil)
	return name
}

func dialBrokerStore(t *testing.T, timeout time.Duration, urls ...string) *brokerstore.Store {
	t.Helper()
	store, err := brokerstore.Dialer{Timeout: timeout}.Dial(t.Context(), urls...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return store
}

func streamPortProxy(t *testing.T) (*proxy.Proxy, string) {
	t.Helper()
	u, err := url.Parse(mq.StreamURL(t))
	if err != nil {
		t.Fatal(err)
	}
	p, err := proxy.New(u.Host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	u.Host = p.Addr()
	return p, u.String()
}

func roundTripPosition(t *testing.T, store offset.Store, group, stream string, position int64) {
	t.Helper()
	if err := store.Save(t.Context(), group, map[string]int64{stream: position}); err != nil {
		t.Fatal(err)
	}
	if got, found, err := store.Load(t.Context(), group, stream); got != position || !found || err != nil {
		t.Fatalf("Load = %d, %t, %v; want %d", got, found, err, position)
	}
}

func TestBrokerStoreKeepsTheContract(t *testing.T) {
	t.Parallel()
	offsettest.TestStore(t, func(t *testing.T) offset.Store {
		return dialBrokerStore(t, 0, mq.StreamURL(t))
	}, trackedStream(t), trackedStream(t))
}

func TestBrokerStoreAgreesWithTheOfficialClient(t *testing.T) {
	t.Parallel()
	stream, store := trackedStream(t), dialBrokerStore(t, 0, mq.StreamURL(t))
	env, err := streamclient.NewEnvironment(streamclient.NewEnvironmentOptions().SetUri(mq.StreamURL(t)))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = env.Close() }()
	for _, group := range []string{"billing", strings.Repeat("g", 255)} {
		for _, position := range []int64{41, -1, 0} {
			roundTripPosition(t, store, group, stream, position)
			if got, err := env.QueryOffset(group, stream); got != position || err != nil {
				t.Errorf("QueryOffset = %d, %v; want %d", got, err, position)
			}
		}
	}
}

func TestBrokerStoreExplainsWhatItRefuses(t *testing.T) {
	t.Parallel()
	stream, store := trackedStream(t), dialBrokerStore(t, 0, mq.StreamURL(t))
	for _, c := range []struct {
		group, stream, want string
		permanent           bool
	}{
		{"g", mq.Queue(t), "declare it first", false},
		{"", stream, "set a group", true},
		{strings.Repeat("g", 256), stream, "shorten it", true},
	} {
		_, _, loadErr := store.Load(t.Context(), c.group, c.stream)
		for _, err := range []error{loadErr, store.Save(t.Context(), c.group, map[string]int64{c.stream: 1})} {
			if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, &backoff.PermanentError{}) != c.permanent || errors.Is(err, broker.ErrUnavailable) {
				t.Errorf("got %v; want %q, permanent %t", err, c.want, c.permanent)
			}
		}
	}
	err := store.Save(t.Context(), "g", map[string]int64{"a-missing-" + stream: 1, stream: 5})
	if got, _, _ := store.Load(t.Context(), "g", stream); err == nil || got != 5 {
		t.Errorf("beside a missing stream: position %d, error %v; want 5 and an error", got, err)
	}
}

func TestBrokerStoreFailsOver(t *testing.T) {
	t.Parallel()
	stream := trackedStream(t)
	first, firstURL := streamPortProxy(t)
	second, secondURL := streamPortProxy(t)
	store := dialBrokerStore(t, 0, firstURL, secondURL)
	roundTripPosition(t, store, "g", stream, 1)

	first.Stall(proxy.Both)
	roundTripPosition(t, store, "g", stream, 2)
	roundTripPosition(t, store, "g", stream, 3)
	first.Resume()
	rig.Eventually(t, "the stalled link to drain", func() bool { return first.Open() == 0 })
	if got, _, err := store.Load(t.Context(), "g", stream); got != 3 || err != nil {
		t.Fatalf("Load = %d, %v; want 3, with nothing from the stalled link on top", got, err)
	}

	second.Close()
	roundTripPosition(t, store, "g", stream, 4)
}

// It counts goroutines, so it is not parallel.
func TestBrokerStoreSitsOutAnOutage(t *testing.T) {
	stream := trackedStream(t)
	before := goleak.IgnoreCurrent()
	p, through := streamPortProxy(t)
	store := dialBrokerStore(t, 0, through)
	goroutines := runtime.NumGoroutine()

	p.StallNew(proxy.Both)
	p.Stall(proxy.Both)
	for range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		err := store.Save(ctx, "g", map[string]int64{stream: 1})
		cancel()
		if err == nil {
			t.Fatal("Save succeeded on a stalled link")
		}
	}
	if grown := runtime.NumGoroutine() - goroutines; grown > 50 {
		t.Errorf("100 calls left %d more goroutines", grown)
	}
	p.Resume()
	roundTripPosition(t, store, "g", stream, 2)

	// The client would redial for ever here, if it were allowed to.
	p.Close()
	for range 2 {
		if _, _, err := store.Load(t.Context(), "g", stream); !errors.Is(err, broker.ErrUnavailable) {
			t.Fatalf("Load with no broker: %v; want ErrUnavailable, for which a service waits", err)
		}
	}
	if err := store.Close(); err != nil {
		t.Error(err)
	}
	if _, _, err := store.Load(t.Context(), "g", stream); !errors.Is(err, &backoff.PermanentError{}) {
		t.Errorf("Load after Close: %v; want a permanent error", err)
	}
	goleak.VerifyNone(t, before)
}

func TestBrokerStoreWithReservedCharactersAndFewPermissions(t *testing.T) {
	t.Parallel()
	u, err := url.Parse(mq.StreamURL(t))
	if err != nil {
		t.Fatal(err)
	}
	const password = "s3cret:/?#@%+ &"
	vhost := mq.Exchange(t) + "/a+b %41?#@"
	mq.AddVhost(t, vhost)
	user := mq.AddUser(t, password)
	mq.SetPermissions(t, vhost, user, ".*", "^open$", ".*")
	conn, err := amqp.Dial(mq.URLFor(t, user, password, vhost))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	if err != nil {
		t.Fatal(err)
	}
	for _, stream := range []string{"open", "read-only"} {
		if _, err := ch.QueueDeclare(stream, true, false, false, false, amqp.Table{"x-queue-type": "stream"}); err != nil {
			t.Fatal(err)
		}
	}
	at := func(password string) string {
		return u.Scheme + "://" + url.UserPassword(user, password).String() + "@" + u.Host + "/" + strings.ReplaceAll(url.QueryEscape(vhost), "+", "%20")
	}
	store := dialBrokerStore(t, 0, at(password))
	roundTripPosition(t, store, "g", "open", 7)
	// Some versions store for a user that may only read, and others silently do not.
	err = store.Save(t.Context(), "g", map[string]int64{"read-only": 7})
	if _, found, _ := store.Load(t.Context(), "g", "read-only"); found != (err == nil) {
		t.Errorf("without write permission: stored %t, but Save returned %v", found, err)
	}
	t.Logf("Save without write permission: %v", err)
	_, err = brokerstore.Dial(t.Context(), at(password+"x"))
	if err == nil || !strings.Contains(err.Error(), "check the user") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("Dial with a wrong password: %v", err)
	}
}

// lossyTLSRelay puts TLS in front of the stream port, and drops the frames that
// store an offset while drop is set.
func lossyTLSRelay(t *testing.T, drop *atomic.Bool) (string, *tls.Config) {
	t.Helper()
	u, err := url.Parse(mq.StreamURL(t))
	if err != nil {
		t.Fatal(err)
	}
	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	roots := x509.NewCertPool()
	roots.AddCert(certified.Certificate())
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates})
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); wg.Wait() })
	target := u.Host
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		defer context.AfterFunc(t.Context(), func() { _ = client.Close() })()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer func() { _ = server.Close() }()
		wg.Go(func() { _, _ = io.Copy(client, server) })
		const storeOffset = 10
		for {
			var size uint32
			if binary.Read(client, binary.BigEndian, &size) != nil {
				return
			}
			frame := append(binary.BigEndian.AppendUint32(nil, size), make([]byte, size)...)
			if _, err := io.ReadFull(client, frame[4:]); err != nil {
				return
			}
			// In one piece: RabbitMQ 3.13 may not answer a handshake frame that arrives in two.
			if binary.BigEndian.Uint16(frame[4:]) != storeOffset || !drop.Load() {
				_, _ = server.Write(frame)
			}
		}
	}
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { relay(client) })
		}
	})
	u.Scheme, u.Host = "rabbitmq-stream+tls", listener.Addr().String()
	return u.String(), &tls.Config{RootCAs: roots}
}

func TestBrokerStoreOverTLSNoticesALostPosition(t *testing.T) {
	t.Parallel()
	stream := trackedStream(t)
	var drop atomic.Bool
	through, config := lossyTLSRelay(t, &drop)
	store, err := brokerstore.Dialer{TLS: config}.Dial(t.Context(), through)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	roundTripPosition(t, store, "g", stream, 1)
	drop.Store(true)
	if err := store.Save(t.Context(), "g", map[string]int64{stream: 2}); err == nil || !strings.Contains(err.Error(), "did not show") {
		t.Errorf("Save of a position that never arrived: %v", err)
	}
}
