package brokerstore

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/streamproto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBadURLsAreRefusedWithoutQuotingThem(t *testing.T) {
	for _, raw := range []string{
		"rabbitmq-stream://u:s3cret%zz@host/",
		"rabbitmq-stream://u:s3cret/x@host/",
		"rabbitmq-stream://u:1/s3cret@host/",
		"rabbitmq-stream://u:1?s3cret@host/",
		"rabbitmq-stream://u:1#s3cret@host/",
		"rabbitmq-stream://u:s3cret@/",
		"amqp://u:s3cret@host/",
		"u:s3cret@host",
	} {
		if _, err := streamproto.ParseNodes([]string{raw}, nil, nil); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", raw, err)
		}
	}
	if _, err := streamproto.ParseNodes([]string{"rabbitmq-stream://host"}, &tls.Config{}, nil); err == nil {
		t.Error("a plain URL was accepted beside a TLS configuration")
	}
}

func TestURLDefaults(t *testing.T) {
	nodes, err := streamproto.ParseNodes([]string{"rabbitmq-stream+tls://host"}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	uri, err := clientURI(t.Context(), nodes[0])
	if err != nil || uri != "rabbitmq-stream+tls://guest:guest@host:5551/"+url.PathEscape("%2F") || nodes[0].TLSConfig().ServerName != "host" {
		t.Fatalf("got %s, %v", uri, err)
	}
}

func TestDialReturnsWhenItsContextEnds(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, "rabbitmq-stream+tls://"+silent.Addr().String()); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestDialNamesABadCertificate(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	_, err := Dial(t.Context(), "rabbitmq-stream+tls://u:s3cret@"+server.Listener.Addr().String())
	if err == nil || !strings.Contains(err.Error(), "certificate") || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("got %v", err)
	}
	if errors.Is(err, broker.ErrUnavailable) {
		t.Errorf("a service would wait for this to end: %v", err)
	}
}
