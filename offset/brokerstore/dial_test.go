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
		if _, err := parseNode(raw, nil); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", raw, err)
		}
	}
	if _, err := parseNode("rabbitmq-stream://host", &tls.Config{}); err == nil {
		t.Error("a plain URL was accepted beside a TLS configuration")
	}
}

func TestURLDefaults(t *testing.T) {
	n, err := parseNode("rabbitmq-stream+tls://host", nil)
	if err != nil || n.uri != "rabbitmq-stream+tls://guest:guest@host:5551/"+url.PathEscape("%2F") || n.tls.ServerName != "host" {
		t.Fatalf("got %+v, %v", n, err)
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
}
