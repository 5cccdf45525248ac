package link

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestParseEndpoint(t *testing.T) {
	cfg := Config{Heartbeat: 10 * time.Second, Timeout: time.Minute}
	for raw, edit := range map[string]func(*endpoint){
		"amqp://host":                    func(*endpoint) {},
		"amqp://host/%2F":                func(*endpoint) {},
		"amqp://host/app":                func(e *endpoint) { e.vhost = "app" },
		"amqp://host/%2Fapp":             func(e *endpoint) { e.vhost = "/app" },
		"amqp://[::1]:1":                 func(e *endpoint) { e.addr = "[::1]:1" },
		"amqp://u:%23%3F%2F%25%40@host/": func(e *endpoint) { e.user, e.password = "u", "#?/%@" },
		"amqp://host?heartbeat=0":        func(*endpoint) {},
		"amqp://host?heartbeat=3&connection_timeout=50&channel_max=9&auth_mechanism=external": func(e *endpoint) {
			e.heartbeat, e.timeout, e.channelMax, e.mechanism = 3*time.Second, 50*time.Millisecond, 9, "EXTERNAL"
		},
	} {
		want := endpoint{
			addr: "host:5672", vhost: "/", user: "guest", password: "guest", mechanism: "PLAIN",
			heartbeat: cfg.Heartbeat, timeout: cfg.Timeout,
		}
		edit(&want)
		if got, err := parseEndpoint(raw+"\n", &cfg); err != nil || got != want { // as read from a file
			t.Errorf("%q is %+v (%v), want %+v", raw, got, err, want)
		}
	}
}

func TestARawPasswordNeverShows(t *testing.T) {
	const reserved = "#?/%@: "
	for _, start := range []string{"", "1234", "hunter"} { // digits pass for a port
		for _, a := range reserved {
			for _, b := range reserved {
				password := start + string(a) + "hunter" + string(b) + "hunter"
				e, err := parseEndpoint("amqp://user:"+password+"@host/app", &Config{})
				if err != nil && strings.Contains(err.Error(), "hunter") || err == nil && (e.password != password || e.addr != "host:5672") {
					t.Errorf("%q gives %+v, %v", password, e, err)
				}
			}
		}
	}
}

func TestParseEndpointErrors(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty.pem")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for raw, want := range map[string]string{
		"":                        "not of the form",
		"user:hunter@host":        "not of the form",
		"http://user:hunter@host": "not of the form",
		"amqp://user:hunter":      "not of the form",
		"amqp://host:65536":       "not of the form",
		"amqp://host/%FF":         "not UTF-8",
		"amqp://host/" + strings.Repeat("v", 256):   "256 bytes",
		"amqp://user:hunter@host?heartbeat=x":       "whole numbers",
		"amqp://host?auth_mechanism=x":              "auth_mechanism",
		"amqp://host?cacertfile=" + empty:           "use amqps://",
		"amqps://host?cacertfile=" + empty:          "no PEM certificate",
		"amqps://host?cacertfile=" + empty + ".not": "cacertfile",
		"amqps://host?certfile=" + empty:            "certfile and keyfile",
	} {
		if _, err := parseEndpoint(raw, &Config{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v, want %s", raw, err, want)
		}
	}
}

func TestEachURLGetsItsOwnServerName(t *testing.T) {
	cfg := Config{TLS: &tls.Config{MinVersion: tls.VersionTLS13}}
	for raw, want := range map[string]string{"amqps://a": "a", "amqps://b": "b", "amqps://b?server_name_indication=c": "c"} {
		e, err := parseEndpoint(raw, &cfg)
		if err != nil || e.tls.ServerName != want || e.tls.MinVersion != tls.VersionTLS13 || !strings.HasSuffix(e.addr, ":5671") {
			t.Errorf("%q is %+v (%v), want server name %q", raw, e, err, want)
		}
	}
}
