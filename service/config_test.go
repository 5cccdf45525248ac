package service_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/observe"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/telemetry/exporter"
)

// dialing returns the address that New tries first, with no network, and New's error.
func dialing(t *testing.T, cfg service.Config) (addr string, _ error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tried := make(chan string, 100)
	cfg.Environ, cfg.Dialer.Logger = append([]string{}, cfg.Environ...), slog.New(slog.DiscardHandler)
	cfg.Dialer.NetDial = func(_ context.Context, _, addr string) (net.Conn, error) {
		tried <- addr
		cancel()
		return nil, errors.New("no network")
	}
	_, err := service.New(ctx, cfg)
	if len(tried) > 0 {
		addr = <-tried
	}
	return addr, err
}

func TestTheURLComesFromCodeThenTheEnvironmentThenLocalhost(t *testing.T) {
	env := []string{"ACKQ_URL=amqp://user:secret@from-env.invalid"}
	for want, cfg := range map[string]service.Config{
		"from-code.invalid:5672": {URLs: []string{"amqp://from-code.invalid"}, Environ: env},
		"from-env.invalid:5672":  {Environ: env},
		"localhost:5672":         {},
	} {
		got, err := dialing(t, cfg)
		if got != want || strings.Contains(err.Error(), "secret") || strings.Contains(err.Error(), "ACKQ_URL") != strings.Contains(want, "env") {
			t.Errorf("it dialed %q, want %q, and returned %v", got, want, err)
		}
	}
}

func TestNewRefusesBadSettingsBeforeItDials(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { check(taken.Close()) }()
	for says, cfg := range map[string]service.Config{
		"Config.Workers is -1": {Workers: -1},
		"Config.Drain":         {Drain: -1},
		"Config.Addr":          {Addr: taken.Addr().String()},
		"ACKQ_LISTEN":          {Addr: "127.0.0.1:0", Environ: []string{"ACKQ_LISTEN=" + taken.Addr().String()}},
		"ACKQ_WORKRES":         {Environ: []string{"ACKQ_WORKRES=4"}},
		"ACKQ_TLS_":            {Environ: []string{"ACKQ_TLS_SERVER_NAME=mq"}},
		"Dialer.Hooks":         {Telemetry: exporter.New(), Dialer: broker.Dialer{Hooks: observe.Hooks{Reconnect: func() {}}}},
	} {
		addr, err := dialing(t, cfg)
		if wantError(t, err, says); addr != "" {
			t.Errorf("with a bad %s it dialed", says)
		}
	}
}

func TestTheEnvironmentOverridesTheCode(t *testing.T) {
	env := []string{"ACKQ_WORKERS=5", "ACKQ_DRAIN=3s", "ACKQ_QUEUE_A_WORKERS=2"}
	virtually(t, service.Config{Workers: 50, Drain: time.Minute, Environ: env}, func(w *world) {
		w.Handle(consumer.Config{Queue: "a", Workers: 20}, taking(time.Hour))
		w.Handle(consumer.Config{Queue: "b"}, taking(time.Hour))
		w.start()
		w.send("a", 20)
		w.send("b", 20)
		time.Sleep(time.Minute)
		if s := w.Statuses(); s[0].Active != 2 || s[1].Active != 3 {
			t.Errorf("%d and %d are running", s[0].Active, s[1].Active)
		}
		if took, _ := w.drain(); took != 4*time.Second {
			t.Errorf("the drain took %v", took)
		}
	})
}

// addressLog passes on the address that a Service logs.
type addressLog chan string

func (l addressLog) Write(line []byte) (int, error) {
	if _, addr, found := strings.Cut(string(line), `probes" address=`); found {
		l <- strings.TrimSpace(addr)
	}
	return len(line), nil
}

func TestProbesAndMetricsAreServedWhileTheBrokerIsDown(t *testing.T) {
	mq, addresses := ackqtest.NewInMemoryBroker(), make(addressLog, 1)
	defer mq.Close()
	mq.RefuseConnections(true)
	made := make(chan *service.Service)
	go func() {
		made <- must(service.New(t.Context(), service.Config{
			URLs: []string{mq.URL}, Addr: "127.0.0.1:0", Telemetry: exporter.New(), Environ: []string{},
			Dialer: broker.Dialer{NetDial: mq.NetDial, Logger: slog.New(slog.NewTextHandler(addresses, nil))},
		}))
	}()
	addr := <-addresses
	for path, want := range map[string]string{"/livez": "200 OK", "/readyz": "503 Service Unavailable", "/metrics": "200 OK"} {
		response := must(http.Get("http://" + addr + path))
		body := string(must(io.ReadAll(response.Body)))
		if check(response.Body.Close()); response.Status != want || !strings.Contains(body, "reconnect") {
			t.Errorf("%s is %s: %s", path, response.Status, body)
		}
	}
	mq.RefuseConnections(false)
	svc := <-made
	if check(svc.Close()); svc.Addr().String() != addr || svc.Conn().Status().Connected {
		t.Errorf("after Close the address is %v, and the connection %+v", svc.Addr(), svc.Conn().Status())
	}
}

func TestAPoolFromTheEnvironmentLeavesASerialQueueSerial(t *testing.T) {
	virtually(t, service.Config{Environ: []string{"ACKQ_WORKERS=5"}}, func(w *world) {
		w.Handle(consumer.Config{Queue: "a"}, taking(time.Hour))
		w.Handle(consumer.Config{Queue: "b", Workers: 20}, taking(time.Hour))
		w.start()
		w.send("a", 20)
		w.send("b", 20)
		time.Sleep(time.Minute)
		if s := w.Statuses(); s[0].Active != 1 || s[1].Active != 4 {
			t.Errorf("%d and %d are running", s[0].Active, s[1].Active)
		}
	})
}
