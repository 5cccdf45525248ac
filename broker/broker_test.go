package broker_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestDialChecksItsOptionsFirst(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dial := func(d broker.Dialer, urls ...string) error {
		d.NetDial = func(context.Context, string, string) (net.Conn, error) {
			cancel()
			return nil, errors.New("it dialed")
		}
		_, err := d.Dial(ctx, urls...)
		return err
	}
	for want, d := range map[string]broker.Dialer{
		"Dialer.Heartbeat is -1ns": {Heartbeat: -1},
		"Dialer.Heartbeat is 19h":  {Heartbeat: 19 * time.Hour},
		"Dialer.Timeout":           {Timeout: -1},
		"Dialer.Name":              {Name: strings.Repeat("n", 1025)},
		"Dialer.BackOff":           {BackOff: func() backoff.BackOff { return nil }},
		"use amqps://":             {TLS: new(tls.Config)},
	} {
		wantError(t, dial(d, "amqp://host"), want)
	}
	wantError(t, dial(broker.Dialer{}), "needs a URL")
	wantError(t, dial(broker.Dialer{}, "amqp://host", "host"), "URL 2")
}

func TestDialSaysWhyEachURLFailed(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var calls atomic.Int32 // Dial does not wait for a call once its context has ended
	_, err := broker.Dialer{
		Logger: slog.New(slog.NewTextHandler(io.Discard, nil)),
		Credentials: func(context.Context) (string, string, error) {
			n := calls.Add(1)
			if n == 3 { // the second round
				cancel()
			}
			if n%2 == 1 {
				return "", "", errors.New("sealed")
			}
			return "user", "hunter", nil
		},
		NetDial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("down") },
	}.Dial(ctx, "amqp://a", "amqp://user:hunter@b")
	wantError(t, err, "a:5672: Dialer.Credentials: sealed")
	wantError(t, err, "b:5672: down")
	if !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "hunter") {
		t.Errorf("%v lacks the context's error, or shows the password", err)
	}
}

func TestDeclareChecksItsOptionsFirst(t *testing.T) {
	ctx, conn := context.Background(), new(broker.Conn) // it would panic if used
	for want, opts := range map[string]broker.ExchangeOptions{
		"unknown exchange Type": {Type: "Topic"},
		`Args["a"] is NaN`:      {Args: map[string]any{"a": math.NaN()}},
		"Bindings[0].Exchange":  {Bindings: []broker.Binding{{Key: "k"}}},
	} {
		wantError(t, conn.DeclareExchange(ctx, "x", opts), want)
	}
	for name, want := range map[string]string{"": "needs a name", "x\n": "line break", "\xff": "not UTF-8"} {
		wantError(t, conn.DeclareExchange(ctx, name, broker.ExchangeOptions{}), want)
		wantError(t, conn.DeclareQueue(ctx, name, broker.QueueOptions{}), want)
	}
}
