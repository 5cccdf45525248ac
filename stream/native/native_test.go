package native

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// listen returns the address of a server that passes each connection to serve.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serve(conn)
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
		}
	}()
	return listener.Addr().String()
}

func refuseLikeTLS(c net.Conn) {
	_, _ = c.Read(make([]byte, 1000))
	_, _ = c.Write([]byte{21, 3, 3, 0, 2, 2, 10})
	_ = c.Close()
}

func TestDialNamesTheCauseAndNoPassword(t *testing.T) {
	const login, enable = "rabbitmq-stream://u:s3cret@", "rabbitmq-plugins enable rabbitmq_stream"
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("connection refused") }
	for name, tc := range map[string]struct {
		dialer Dialer
		urls   []string
		want   string
	}{
		"a closed port":            {Dialer{NetDial: refuse}, []string{login + "mq"}, "mq:5552: connection refused; check that the node is up, that the plugin is on (" + enable},
		"a proxy to a closed port": {Dialer{}, []string{login + listen(t, func(c net.Conn) { _ = c.Close() })}, enable},
		"a web server":             {Dialer{}, []string{login + listen(t, func(c net.Conn) { _, _ = c.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n")) })}, "check the port"},
		"a TLS port":               {Dialer{}, []string{login + listen(t, refuseLikeTLS)}, "5551 for TLS"},
		"no URL":                   {Dialer{}, nil, "no URL"},
		"AMQP's URL":               {Dialer{NetDial: refuse}, []string{"amqp://u:s3cret@mq"}, "the scheme must be"},
		"an unescaped password":    {Dialer{NetDial: refuse}, []string{"rabbitmq-stream://u:s3cret/x@mq"}, "percent-encoded"},
		"TLS with a plain URL":     {Dialer{NetDial: refuse, TLS: new(tls.Config)}, []string{login + "mq"}, "not encrypted"},
		"two vhosts":               {Dialer{NetDial: refuse}, []string{login + "mq1/a", login + "mq2/b"}, "different vhosts"},
		"a short timeout":          {Dialer{NetDial: refuse, Timeout: time.Second}, []string{login + "mq"}, "Dialer.Timeout is 1s"},
		"a list as it is typed":    {Dialer{NetDial: refuse}, []string{"\ufeff \"" + login + "mq1:7000, mq2:7000\"\r\n"}, "at mq2:7000"},
		"credentials that panic": {
			Dialer{NetDial: refuse, Credentials: func(context.Context) (string, string, error) { panic("boom") }}, []string{login + "mq"}, "panicked: boom",
		},
	} {
		if _, err := tc.dialer.Dial(t.Context(), tc.urls...); err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestDialReturnsWhenItsContextEnds(t *testing.T) {
	for _, scheme := range []string{"rabbitmq-stream://", "rabbitmq-stream+tls://"} {
		ctx, cancel := context.WithCancel(t.Context())
		silent := listen(t, func(c net.Conn) { _, _ = c.Read(make([]byte, 1)); cancel() })
		if _, err := (Dialer{Timeout: time.Hour}).Dial(ctx, scheme+silent); !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), silent) {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
}
